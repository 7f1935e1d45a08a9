import { loadConfig } from "../config/load-config.ts";
import { openEngine } from "../engine/open-engine.ts";
import type { Connection } from "../gateway/client.ts";
import { resolveKey } from "../gateway/methods/params.ts";
import { callMethod } from "../gateway/methods/table.ts";
import { onWireEvents } from "../gateway/protocols/openclaw/wire-events.ts";
import { resolveExternalStore } from "./external-store.ts";
import { warningLog } from "./output.ts";

/** Wait for a compaction that the last turn started, or the next command would have to restart it. */
const BACKGROUND_WORK_TIMEOUT_MS = 120_000;

/** Runs an engine in this process, behind the same methods as a gateway. */
export async function embedEngine(
  access: "read" | "write",
  { store, isQuiet }: { store?: string; isQuiet?: boolean },
): Promise<Connection> {
  const localConfig = loadConfig(process.env);
  const { config, sessionsDir } = store ? resolveExternalStore(localConfig, store) : { config: localConfig };
  const engine = await openEngine({ config, sessionsDir, log: warningLog, env: process.env, access });
  for (const warning of isQuiet ? [] : config.warnings) warningLog.warn({}, warning);
  const { ref, credentialName } = engine.catalog.getDefaultModel(config.defaultAgent);
  if (credentialName && access === "write") console.error(`Using ${ref}, as ${credentialName} is set.`);

  // Other sessions' unfinished messages are left for a gateway, which can deliver their replies.
  const resumedKeys = new Set<string>();
  const call = async (methodName: string, params: { sessionKey: string }): Promise<unknown> => {
    const key = methodName === "chat.send" ? resolveKey(engine, params) : undefined;
    if (key && !resumedKeys.has(key)) await engine.resume(key);
    if (key) resumedKeys.add(key);
    return callMethod(engine, methodName, params);
  };
  const closed = Promise.withResolvers<void>();
  return {
    call: call as Connection["call"],
    on: (listener) => onWireEvents(engine, listener),
    closed: closed.promise,
    close: () => engine.close(BACKGROUND_WORK_TIMEOUT_MS).finally(closed.resolve),
  };
}
