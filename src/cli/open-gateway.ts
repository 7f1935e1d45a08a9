import { setTimeout as sleep } from "node:timers/promises";
import { readConfig } from "../config/read-config.ts";
import { getConfigPath, resolveStateDir } from "../config/state-dir.ts";
import type { Connection } from "../gateway/client.ts";
import { findToken } from "../gateway/transport/token.ts";
import { getErrorCode } from "../platform/error.ts";
import { readOwner } from "../storage/shared/owner.ts";
import { createUsageError, EXIT_CODES, ExitError, isConnectionLost } from "./exit.ts";

export interface GatewayOptions {
  url?: string;
  token?: string;
  /** A `sessions.json` to open in this process instead of connecting to a gateway. */
  store?: string;
  /** Suppresses config warnings, for a caller that reports them itself. */
  isQuiet?: boolean;
}

type AccessMode = "read" | "write";

/** The state directory's owner may be a gateway that is not listening yet, or a command that is about to exit. */
const OWNER_WAIT_TIMEOUT_MS = 10_000;

/** Connects to the gateway at `--url` or to the state directory's owner. If there is none, embeds an engine. */
export async function openGateway(
  options: GatewayOptions,
  access: AccessMode = "read",
): Promise<Connection & AsyncDisposable> {
  return makeDisposable(await connectOrEmbed(options, access));
}

async function connectOrEmbed(options: GatewayOptions, access: AccessMode): Promise<Connection> {
  if (options.url) return connectToAddress(options.url, options.token);
  if (options.store) return (await import("./embed-engine.ts")).embedEngine(access, options);
  const deadline = performance.now() + OWNER_WAIT_TIMEOUT_MS;
  for (;;) {
    const url = readOwner(resolveStateDir(process.env))?.url;
    try {
      if (url) return await openConnection(url, options.token ?? findLocalToken());
    } catch (error) {
      // A killed gateway's owner file can contain a process id that has been reused.
      if (!(await isConnectionLost(error))) throw error;
    }
    try {
      return await (await import("./embed-engine.ts")).embedEngine(access, options);
    } catch (error) {
      if (getErrorCode(error) !== "state_in_use" || performance.now() > deadline) throw error;
      await sleep(100);
    }
  }
}

/** Like `openGateway`, but throws instead of embedding an engine. */
export async function connectToRunningGateway(options: GatewayOptions): Promise<Connection & AsyncDisposable> {
  if (options.url) return makeDisposable(await connectToAddress(options.url, options.token));
  const url = readOwner(resolveStateDir(process.env))?.url;
  if (!url) throw new ExitError(EXIT_CODES.unreachable, "No gateway is running. Start one with: tidemark gateway");
  return makeDisposable(await openConnection(url, options.token ?? findLocalToken()));
}

function makeDisposable(connection: Connection): Connection & AsyncDisposable {
  return { ...connection, [Symbol.asyncDispose]: () => connection.close() };
}

function connectToAddress(address: string, token: string | undefined): Promise<Connection> {
  const url = URL.parse(address.includes("://") ? address : `ws://${address}`);
  if (!url || !/^(ws|http)s?:$/.test(url.protocol))
    throw createUsageError("--url should look like ws://127.0.0.1:18700.");
  // Never send the local token to a remote host.
  const isLocal = ["localhost", "127.0.0.1", "[::1]"].includes(url.hostname);
  return openConnection(
    url.href.replace(/\/$/, ""),
    token ?? (isLocal ? findLocalToken() : process.env.TIDEMARK_GATEWAY_TOKEN),
  );
}

async function openConnection(url: string, token: string | undefined): Promise<Connection> {
  return (await import("../gateway/client.ts")).connect(url, token);
}

/** Does not validate the config, which may reference environment variables that only the gateway has. */
function findLocalToken(): string | undefined {
  const stateDir = resolveStateDir(process.env);
  const settings = readConfig(getConfigPath(stateDir), process.env).settings as {
    gateway?: { auth?: { token?: unknown } };
  } | null;
  const configuredToken = settings?.gateway?.auth?.token;
  return findToken(stateDir, process.env, typeof configuredToken === "string" ? configuredToken : undefined);
}
