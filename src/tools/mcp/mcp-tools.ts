import type { Config } from "../../config/config.ts";
import type { Env } from "../../config/state-dir.ts";
import { isAllowed } from "../../config/wildcard.ts";
import type { Clock } from "../../platform/clock.ts";
import type { Log } from "../../platform/log.ts";
import { waitWithTimeout } from "../../platform/wait-with-timeout.ts";
import { MAX_TOOLS } from "../select-tools.ts";
import type { Tool } from "../tool.ts";
import { McpServer } from "./mcp-server.ts";

/** How long turns wait for the servers' first start. A slower server's tools are added once it connects. */
const STARTUP_WAIT_TIMEOUT_MS = 5000;
const BUILT_IN_TOOL_COUNT = 10;

/** The tools of every MCP server in the config. Nothing is loaded or started before the first `list`. */
export class McpTools {
  readonly #servers: McpServer[];
  readonly #clock: Clock;
  readonly #log: Log;
  readonly #policy: Config["tools"];
  #hasWarned = false;
  #startup?: Promise<void>;

  constructor({ config, log, clock, env }: { config: Config; log: Log; clock: Clock; env: Env }) {
    this.#clock = clock;
    this.#log = log;
    this.#policy = config.tools;
    this.#servers = Object.entries(config.mcp.servers)
      .filter(([, settings]) => settings.enabled)
      .map(([name, settings]) => new McpServer({ name, settings, stateDir: config.stateDir, env, log, clock }));
  }

  /** Returns the same objects in the same order until a server changes them, which keeps prompt caches valid. */
  async list(): Promise<readonly Tool[]> {
    this.#startup ??= this.#startServers();
    await this.#startup;
    const tools = this.#servers.flatMap((server) => server.tools);
    this.#warnIfTooMany(tools);
    return tools;
  }

  async close(): Promise<void> {
    await Promise.all(this.#servers.map((server) => server.close()));
  }

  #warnIfTooMany(tools: readonly Tool[]): void {
    if (this.#hasWarned || tools.length + BUILT_IN_TOOL_COUNT <= MAX_TOOLS) return;
    const allowedTools = tools.filter(({ name }) => isAllowed(name, this.#policy));
    const firstExcessTool = allowedTools[MAX_TOOLS - BUILT_IN_TOOL_COUNT];
    if (!firstExcessTool) return;
    this.#hasWarned = true;
    const message = `The MCP servers have ${allowedTools.length} tools, and a session gets ${MAX_TOOLS} in all.`;
    this.#log.warn({}, `${message} Those from ${firstExcessTool.name} on may be left out. Choose with toolFilter.`);
  }

  async #startServers(): Promise<void> {
    await waitWithTimeout(
      STARTUP_WAIT_TIMEOUT_MS,
      Promise.all(this.#servers.map((server) => server.start())),
      this.#clock,
    );
  }
}
