import { existsSync, mkdtempSync, readFileSync, realpathSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, dirname, join } from "node:path";
import type { Config } from "../config/config.ts";
import { readConfig } from "../config/read-config.ts";
import { getConfigPath } from "../config/state-dir.ts";
import { createInputError, describeError, TidemarkError } from "../platform/error.ts";
import { decodeUtf8 } from "../platform/text.ts";
import { checkFormat } from "../storage/files/format.ts";
import { checkStore, parseStore } from "../storage/files/store/parse-store.ts";
import { readOwner } from "../storage/shared/owner.ts";

/** Returns the config and directory with which to open the `--store` file under the policies of `config`. */
export function resolveExternalStore(config: Config, storePath: string): { config: Config; sessionsDir?: string } {
  if (!existsSync(storePath) || basename(storePath) !== "sessions.json")
    throw createInputError(`--store: ${storePath} is not an existing sessions.json.`);
  const path = realpathSync(storePath);
  const [, rootDirectory, pathAgentId] =
    /^(.*)[\\/]agents[\\/]([a-z0-9_-]+)[\\/]sessions[\\/]sessions\.json$/.exec(path) ?? [];
  const owner = rootDirectory ? readOwner(rootDirectory) : undefined;
  if (owner) {
    const ownerDescription = owner.url ? `the gateway at ${owner.url}` : "another command";
    throw new TidemarkError(
      "unavailable",
      `${path} is in use by ${ownerDescription} (process ${owner.pid}). Omit --store, or stop that process.`,
    );
  }
  const isTidemarkStore = rootDirectory !== undefined && existsSync(join(rootDirectory, "journal.sqlite"));
  if (isTidemarkStore) checkFormat(rootDirectory);
  const agentId = (isTidemarkStore ? pathAgentId : readForeignAgentId(path)) ?? pathAgentId ?? "main";
  const agent = { ...config.defaultAgent, id: agentId };
  const singleAgentConfig = { ...config, agents: new Map([[agentId, agent]]), defaultAgent: agent };
  if (isTidemarkStore)
    return {
      config: {
        ...singleAgentConfig,
        stateDir: rootDirectory,
        session: buildSessionConfig(config, getConfigPath(rootDirectory)),
      },
    };
  // Use a temporary state directory, so that no file is added to another program's directory and its jobs are ignored.
  const stateDir = mkdtempSync(join(tmpdir(), "tidemark-store-"));
  process.once("exit", () => rmSync(stateDir, { recursive: true, force: true }));
  const session = rootDirectory ? buildSessionConfig(config, join(rootDirectory, "openclaw.json")) : config.session;
  return {
    config: { ...singleAgentConfig, stateDir, session, cron: { ...config.cron, sessionRetention: false } },
    sessionsDir: dirname(path),
  };
}

/**
 * Throws unless every row is readable. Otherwise opening the store would repair it and treat the transcripts of the
 * lost rows as orphans.
 */
function readForeignAgentId(path: string): string | undefined {
  try {
    const store = parseStore(decodeUtf8(readFileSync(path)));
    const agentId = Object.keys(store)
      .map((key) => /^agent:([a-z0-9_-]+):/.exec(key)?.[1])
      .find(Boolean);
    for (const { problems } of checkStore(store, agentId ?? "main", () => ({ updatedAt: 0 })))
      if (problems.length > 0) throw new Error(problems[0]);
    return agentId;
  } catch (error) {
    throw createInputError(`--store: ${path} cannot be read completely, and was not modified. ${describeError(error)}`);
  }
}

function buildSessionConfig({ session }: Config, configPath: string): Config["session"] {
  const storeSettings = readConfig(configPath, {}).settings as { session?: { mainKey?: unknown } } | null;
  return { ...session, mainKey: String(storeSettings?.session?.mainKey ?? "main").toLowerCase() };
}
