import { setTimeout as sleep } from "node:timers/promises";
import {
  type CallToolResult,
  Client,
  type Tool as ListedTool,
  ProtocolError,
  ProtocolErrorCode,
  SdkError,
  SdkErrorCode,
  SdkHttpError,
  StreamableHTTPClientTransport,
  type Transport,
  type VersionNegotiationOptions,
} from "@modelcontextprotocol/client";
import type { McpServerSettings } from "../../config/mcp-schema.ts";
import { raceWithAbort } from "../../platform/abortable.ts";
import { describeError, getErrorCode } from "../../platform/error.ts";
import { takeEnd, toExcerpt } from "../../platform/text.ts";
import { manifest } from "../../platform/version.ts";
import { waitWithTimeout } from "../../platform/wait-with-timeout.ts";
import { ChildTransport } from "./child-transport.ts";
import { redactSettings } from "./secrets.ts";
import { createTransport, type TransportOptions } from "./transport.ts";

interface ConnectionListeners {
  onTools(tools: ListedTool[]): void;
  /** Called once, even if the connection never opened. `reason` is for the operator's log. */
  onLost(reason: string): void;
}

const MAX_PAGES = 1000;
const TERMINATE_TIMEOUT_MS = 500;
/** A stdio server that has not answered `server/discover` after this time is sent `initialize`. */
const STDIO_PROBE_TIMEOUT_MS = 3000;
const RESUBSCRIBE_DELAY_MS = 1000;
const UNKNOWN_OUTCOME_MESSAGE = "The call may or may not have taken effect.";

/** One session with a server, from the handshake until the connection is lost. Its errors have secrets redacted. */
export class McpConnection {
  wasOpen = false;
  readonly #settings: McpServerSettings;
  readonly #transportOptions: TransportOptions;
  readonly #listeners: ConnectionListeners;
  readonly #lossController = new AbortController();
  #client: Client;
  #transport: Transport;
  #pendingListing: Promise<void> = Promise.resolve();
  #isChecking = false;
  #closePromise?: Promise<void>;

  constructor(transportOptions: TransportOptions, listeners: ConnectionListeners) {
    this.#settings = transportOptions.settings;
    this.#transportOptions = transportOptions;
    this.#listeners = listeners;
    this.#transport = createTransport(transportOptions);
    this.#client = this.#createClient();
  }

  async open(): Promise<void> {
    const timeout = this.#settings.connectionTimeoutMs;
    using _timer = setTimeout(
      () => this.#markLost(`it did not start within ${timeout} ms (connectionTimeoutMs)`),
      timeout,
    );
    const startup = this.#negotiate(timeout).then(() => this.#subscribeAndList());
    this.#pendingListing = startup.catch((error) => this.#markLost(this.#formatError(error)));
    await raceWithAbort(this.#pendingListing, this.#lossController.signal);
    this.wasOpen = true;
  }

  /** Returns `"expired"` if the server no longer has this session, in which case the tool did not run. */
  async callTool(tool: ListedTool, args: unknown, signal: AbortSignal): Promise<CallToolResult | "expired"> {
    const { requestTimeoutMs: timeout, connectionTimeoutMs } = this.#settings;
    // `toolDefinition` supplies the `x-mcp-header` declarations. Without `outputSchema`, the client does not fail a
    // call that has already taken effect because its result deviates from the schema.
    const toolDefinition = { ...tool, outputSchema: undefined };
    try {
      const result = await this.#client.callTool(
        { name: tool.name, arguments: args as Record<string, unknown> },
        { signal, timeout, toolDefinition, resetTimeoutOnProgress: true, onprogress: () => {} },
      );
      // If the call changed the tools, the model's next step has to see them.
      await waitWithTimeout(connectionTimeoutMs, this.#pendingListing).catch(() => {});
      return result;
    } catch (error) {
      signal.throwIfAborted();
      // The specification says 404. Servers that follow the SDK's examples say 400.
      if (this.#transport.sessionId && hasStatus(error, 400, 404)) {
        this.#markLost("it has forgotten the session");
        return "expired";
      }
      if (this.#lossController.signal.aborted)
        throw new Error(`${describeError(this.#lossController.signal.reason)}. ${UNKNOWN_OUTCOME_MESSAGE}`);
      // `fetch` throws a TypeError when the connection fails.
      if (error instanceof TypeError || hasSdkCode(error, SdkErrorCode.ConnectionClosed))
        throw new Error(`${this.#formatError(error)}. ${UNKNOWN_OUTCOME_MESSAGE}`);
      if (!isTimeout(error)) throw new Error(this.#formatError(error));
      void this.#checkHealth();
      throw new Error(`no result within ${timeout} ms (requestTimeoutMs). ${UNKNOWN_OUTCOME_MESSAGE}`);
    }
  }

  /** Resolves when the server's process, if any, has exited. */
  close(): Promise<void> {
    this.#closePromise ??= this.#close();
    return this.#closePromise;
  }

  async #close(): Promise<void> {
    const transport = this.#transport;
    if (transport instanceof StreamableHTTPClientTransport)
      await waitWithTimeout(TERMINATE_TIMEOUT_MS, transport.terminateSession()).catch(() => {});
    await transport.close();
  }

  /** Creates the client for the current `#transport`. A client cannot be reused after a failed handshake. */
  #createClient(): Client {
    const transport = this.#transport;
    const client = new Client({ name: "tidemark", version: manifest.version });
    client.onclose = () => {
      const exitReason = transport instanceof ChildTransport ? transport.exitReason : undefined;
      // After a failed handshake the SDK closes first, and throws the cause second.
      if (transport === this.#transport && (exitReason || this.wasOpen))
        this.#markLost(exitReason ?? "the connection was closed");
    };
    // An HTTP transport does not close when the server dies. A stream error is the only indication.
    if (this.#settings.url) client.onerror = () => void this.#checkHealth();
    client.setNotificationHandler("notifications/tools/list_changed", () =>
      this.#enqueueListing(() => this.#listTools()),
    );
    return client;
  }

  /** Connects with revision 2026-07-28 if the server answers `server/discover`, and otherwise with `initialize`. */
  async #negotiate(timeout: number): Promise<void> {
    const { url, transport } = this.#settings;
    const connect = (negotiation: VersionNegotiationOptions): Promise<void> => {
      this.#client.setVersionNegotiation(negotiation);
      return this.#client.connect(this.#transport, { timeout });
    };
    const timeoutMs = url ? timeout : Math.min(STDIO_PROBE_TIMEOUT_MS, timeout / 2);
    try {
      await connect(transport === "sse" ? { mode: "legacy" } : { mode: "auto", probe: { timeoutMs } });
    } catch (error) {
      if (url && !transport && hasStatus(error, 400, 404, 405)) {
        // A server on the HTTP+SSE transport rejects the first POST.
        await this.#replaceTransport({ ...this.#settings, transport: "sse" });
        await connect({ mode: "legacy" }).catch(() => Promise.reject(error));
      } else if (!url && hasSdkCode(error, SdkErrorCode.EraNegotiationFailed)) {
        // Some stdio servers exit on any request that precedes `initialize`.
        await this.#replaceTransport(this.#settings);
        await connect({ mode: "legacy" });
      } else if (!url && isUnsupportedVersion(error)) {
        // The server rejects `initialize`, and may have started too slowly to answer the probe within `timeoutMs`.
        await this.#replaceTransport(this.#settings);
        await connect({ mode: "auto" });
      } else throw error;
    }
  }

  async #replaceTransport(settings: McpServerSettings): Promise<void> {
    const previousTransport = this.#transport;
    this.#transport = createTransport({ ...this.#transportOptions, settings });
    this.#client = this.#createClient();
    await previousTransport.close();
    if (this.#closePromise) throw new Error("the connection was closed");
  }

  #enqueueListing(listTools: () => Promise<void>): void {
    this.#pendingListing = this.#pendingListing
      .then(listTools)
      .catch((error) => this.#markLost(this.#formatError(error)));
  }

  /** Revision 2026-07-28 sends `list_changed` only on a subscription, which a server or proxy may end at any time. */
  async #subscribeAndList(): Promise<void> {
    const client = this.#client;
    if (client.getProtocolEra() === "modern" && client.getServerCapabilities()?.tools?.listChanged) {
      const subscription = await client
        .listen({ toolsListChanged: true }, { timeout: this.#settings.connectionTimeoutMs })
        // A server that rejects the subscription can still run its tools.
        .catch((error) => (error instanceof ProtocolError ? undefined : Promise.reject(error)));
      void subscription?.closed.then(async () => {
        await sleep(RESUBSCRIBE_DELAY_MS, undefined, { ref: false });
        if (!this.#closePromise) this.#enqueueListing(() => this.#subscribeAndList());
      });
    }
    await this.#listTools();
  }

  async #listTools(): Promise<void> {
    if (!this.#client.getServerCapabilities()?.tools) return this.#listeners.onTools([]);
    const tools: ListedTool[] = [];
    const seenCursors = new Set<string>();
    let cursor: string | undefined;
    for (let pageCount = 0; pageCount < MAX_PAGES; pageCount++) {
      // `listTools` fails on a server that ends its list with an empty cursor, because it does not detect the cycle.
      const page = await this.#client.request(
        { method: "tools/list", params: { cursor } },
        { timeout: this.#settings.connectionTimeoutMs },
      );
      tools.push(...page.tools);
      cursor = page.nextCursor;
      // An empty cursor is valid. A server that uses it as an end marker restarts its list, which `seenCursors`
      // detects.
      if (cursor === undefined || seenCursors.has(cursor)) return this.#listeners.onTools(tools);
      seenCursors.add(cursor);
    }
    throw new Error(`its list of tools has more than ${MAX_PAGES} pages`);
  }

  /** Distinguishes a slow tool from an unresponsive server. A protocol error also proves that the server is alive. */
  async #checkHealth(): Promise<void> {
    if (this.#isChecking || !this.wasOpen || this.#closePromise) return;
    this.#isChecking = true;
    const options = { timeout: this.#settings.connectionTimeoutMs };
    // Revision 2026-07-28 has no `ping`.
    const response =
      this.#client.getProtocolEra() === "modern" ? this.#client.discover(options) : this.#client.ping(options);
    await response.catch((error) => {
      if (!(error instanceof ProtocolError)) this.#markLost(this.#formatError(error));
    });
    this.#isChecking = false;
  }

  #markLost(reason: string): void {
    if (this.#lossController.signal.aborted) return;
    this.#lossController.abort(new Error(reason));
    // Output after startup could quote a conversation, so it is not logged.
    const stderr = !this.wasOpen && this.#transport instanceof ChildTransport ? this.#transport.stderr : "";
    const { args = [] } = this.#settings;
    const stderrExcerpt = toExcerpt(takeEnd(redactSettings(stderr, this.#settings, args), 1000), 1000);
    this.#listeners.onLost(stderrExcerpt ? `${reason}. It wrote: ${stderrExcerpt}` : reason);
  }

  #formatError(error: unknown): string {
    if (isTimeout(error)) return "it does not answer";
    const isRejectedHandshake =
      !this.wasOpen && hasStatus(error, 400) && /protocol.?version/i.test(describeError(error));
    if (isRejectedHandshake || isUnsupportedVersion(error)) return "it supports no protocol revision up to 2026-07-28";
    // The body may be a whole page, or repeat what was sent.
    if (error instanceof SdkHttpError) return `it answered with HTTP ${error.status}`;
    // Version negotiation wraps the error of `fetch`, whose own cause has the system error code.
    const cause = error instanceof Error && (getErrorCode(Object(error.cause).cause) ?? getErrorCode(error.cause));
    return toExcerpt(redactSettings(describeError(error), this.#settings), 500) + (cause ? ` (${cause})` : "");
  }
}

function hasStatus(error: unknown, ...statuses: number[]): boolean {
  return error instanceof SdkHttpError && statuses.includes(error.status);
}

function hasSdkCode(error: unknown, code: SdkErrorCode): boolean {
  return error instanceof SdkError && error.code === code;
}

function isTimeout(error: unknown): boolean {
  return hasSdkCode(error, SdkErrorCode.RequestTimeout);
}

function isUnsupportedVersion(error: unknown): boolean {
  return error instanceof ProtocolError && error.code === ProtocolErrorCode.UnsupportedProtocolVersion;
}
