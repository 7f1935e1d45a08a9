import { isDeepStrictEqual } from "node:util";
import type { CallToolResult, Tool as ListedTool } from "@modelcontextprotocol/client";
import { isAllowed } from "../../config/wildcard.ts";
import { raceWithAbort } from "../../platform/abortable.ts";
import type { Clock } from "../../platform/clock.ts";
import { describeError, TidemarkError } from "../../platform/error.ts";
import type { Log } from "../../platform/log.ts";
import { getContentText } from "../../transcript/message.ts";
import type { Tool } from "../tool.ts";
import type { McpConnection } from "./connection.ts";
import { toResultContent } from "./result.ts";
import { redactCredentials, redactSettings } from "./secrets.ts";
import { toToolSpec } from "./spec.ts";
import type { TransportOptions } from "./transport.ts";

interface McpServerOptions extends TransportOptions {
  name: string;
  log: Log;
  clock: Clock;
}

const INITIAL_RETRY_DELAY_MS = 1000;
const MAX_RETRY_DELAY_MS = 300_000;
/** A connection that lasted this long was not part of a crash loop. */
const MIN_HEALTHY_UPTIME_MS = 60_000;

/** Keeps one server connected. Its tools stay listed while it is down, and calling one reconnects immediately. */
export class McpServer {
  tools: readonly Tool[] = [];
  readonly #options: McpServerOptions;
  #toolsByName = new Map<string, { definition: ListedTool; tool: Tool }>();
  /** Includes closed connections whose process has not exited yet. */
  readonly #connections = new Set<McpConnection>();
  #activeConnection?: Promise<McpConnection>;
  #failureCount = 0;
  #lastFailureReason?: string;
  #cancelRetry?: () => void;
  #isClosed = false;

  constructor(options: McpServerOptions) {
    this.#options = options;
  }

  /** Never rejects. A failure is logged and retried with backoff. */
  async start(): Promise<void> {
    await this.#connect().catch(() => {});
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    this.#cancelRetry?.();
    await Promise.all(this.#connections.values().map((connection) => connection.close()));
  }

  #connect(): Promise<McpConnection> {
    this.#activeConnection ??= this.#openConnection();
    return this.#activeConnection;
  }

  async #openConnection(): Promise<McpConnection> {
    const { clock } = this.#options;
    this.#cancelRetry?.();
    const { McpConnection } = await import("./connection.ts");
    if (this.#isClosed) throw new Error("Tidemark is shutting down.");
    const startedAt = clock.now();
    const connection: McpConnection = new McpConnection(this.#options, {
      onTools: (tools) => this.#updateTools(tools),
      onLost: (reason) => {
        this.#activeConnection = undefined;
        if (connection.wasOpen && clock.now() - startedAt >= MIN_HEALTHY_UPTIME_MS) this.#failureCount = 0;
        void connection.close().then(() => this.#connections.delete(connection));
        if (!this.#isClosed) this.#scheduleRetry(reason);
      },
    });
    this.#connections.add(connection);
    await connection.open();
    return connection;
  }

  #scheduleRetry(reason: string): void {
    const { name, log, clock } = this.#options;
    if (this.#failureCount === 0 || reason !== this.#lastFailureReason)
      log.warn({ server: name }, `The MCP server "${name}" is down, and will be tried again: ${reason}`);
    this.#lastFailureReason = reason;
    const delayMs = Math.min(INITIAL_RETRY_DELAY_MS * 2 ** this.#failureCount++, MAX_RETRY_DELAY_MS);
    this.#cancelRetry = clock.startTimer(delayMs, () => void this.start());
  }

  #updateTools(definitions: ListedTool[]): void {
    const { include: allow, exclude: deny } = this.#options.settings.toolFilter;
    if (this.#toolsByName.size === 0)
      this.#warnAboutUnknownTools(definitions, [...deny, ...this.#options.settings.elevated]);
    // A tool that requires task execution would reject every direct call.
    const allowedDefinitions = definitions.filter(
      ({ name, execution }) => isAllowed(name, { allow, deny }) && execution?.taskSupport !== "required",
    );
    this.#toolsByName = new Map(
      allowedDefinitions.map((definition) => {
        const cachedTool = this.#toolsByName.get(definition.name);
        return [
          definition.name,
          cachedTool && isDeepStrictEqual(cachedTool.definition, definition)
            ? cachedTool
            : this.#createTool(definition),
        ];
      }),
    );
    this.tools = Array.from(this.#toolsByName.values(), ({ tool }) => tool).sort((a, b) => (a.name < b.name ? -1 : 1));
  }

  /** A misspelt restriction would leave its tool unrestricted. */
  #warnAboutUnknownTools(definitions: ListedTool[], restrictions: string[]): void {
    const { name: server, log } = this.#options;
    for (const pattern of restrictions) {
      if (pattern === "*" || definitions.some(({ name }) => isAllowed(name, { allow: [pattern], deny: [] }))) continue;
      const names = definitions.map(({ name }) => name).join(", ");
      log.warn({ server }, `The MCP server "${server}" has no tool "${pattern}" to restrict. It has: ${names}.`);
    }
  }

  #createTool(definition: ListedTool): { definition: ListedTool; tool: Tool } {
    const { name, settings } = this.#options;
    const tool: Tool = {
      ...toToolSpec(name, definition),
      server: name,
      openTo: settings.openTo,
      elevated: isAllowed(definition.name, { allow: settings.elevated, deny: [] }),
      run: async (args, context) => {
        const result = await this.#callTool(definition, args, context.signal);
        const redact = result.isError ? redactSettings : redactCredentials;
        const content = toResultContent(result, context.maxChars, (text) => redact(text, settings));
        if (!result.isError) return content;
        throw new Error(getContentText(content));
      },
    };
    return { definition, tool };
  }

  async #callTool(tool: ListedTool, args: unknown, signal: AbortSignal): Promise<CallToolResult> {
    const attemptCall = async (): Promise<CallToolResult | "expired"> =>
      (await raceWithAbort(this.#connect(), signal)).callTool(tool, args, signal);
    try {
      // A call in an expired session did not run, so this is the only failure that is safe to retry.
      const firstResult = await attemptCall();
      const result = firstResult === "expired" ? await attemptCall() : firstResult;
      if (result === "expired") throw new Error("it refused the call in a new session too");
      return result;
    } catch (error) {
      throw new TidemarkError("unavailable", `The MCP server "${this.#options.name}" failed: ${describeError(error)}`);
    }
  }
}
