import { SSEClientTransport, StreamableHTTPClientTransport, type Transport } from "@modelcontextprotocol/client";
import { getDefaultEnvironment, StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { resolvePath } from "../../config/config.ts";
import type { McpServerSettings } from "../../config/mcp-schema.ts";
import type { Env } from "../../config/state-dir.ts";
import { DEFAULT_FETCH_TIMEOUT_MS, fetchWithIdleTimeout } from "../../platform/fetch-timeout.ts";
import { pick } from "../../platform/record.ts";
import { ChildTransport } from "./child-transport.ts";

export interface TransportOptions {
  settings: McpServerSettings;
  stateDir: string;
  env: Env;
}

/** Inherited in addition to the SDK's defaults, such as `PATH` and `HOME`. Must not include keys or tokens. */
const INHERITED_ENV_NAMES = ["LANG", "LC_ALL", "TZ", "TMPDIR"];

export function createTransport({ settings, stateDir, env: parentEnv }: TransportOptions): Transport {
  const { url, headers, transport, command = "", args = [], cwd = "." } = settings;
  if (url) {
    const HttpTransport = transport === "sse" ? SSEClientTransport : StreamableHTTPClientTransport;
    // A GET stream may be idle for days. A POST needs a timeout, since a server never answers a cancelled call.
    const idleTimeoutMs = 2 * Math.max(settings.requestTimeoutMs, settings.connectionTimeoutMs);
    return new HttpTransport(new URL(url), {
      requestInit: { headers },
      fetch: (input, init) =>
        fetchWithIdleTimeout(
          input,
          init,
          init?.method === "POST" ? Math.max(idleTimeoutMs, DEFAULT_FETCH_TIMEOUT_MS) : 0,
        ),
    });
  }
  const env = { ...getDefaultEnvironment(), ...pick(parentEnv, INHERITED_ENV_NAMES), ...settings.env } as Record<
    string,
    string
  >;
  const spawnOptions = { command, args, env, cwd: resolvePath(cwd, stateDir) };
  // Windows has no process groups, and needs the SDK's command resolution for `npx.cmd`.
  return process.platform === "win32"
    ? new StdioClientTransport({ ...spawnOptions, stderr: "ignore" })
    : new ChildTransport(spawnOptions);
}
