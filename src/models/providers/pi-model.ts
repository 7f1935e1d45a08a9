import type {
  Api,
  AssistantMessageEventStream,
  Context,
  Model as PiSpec,
  ProviderResponse,
  SimpleStreamOptions,
} from "@earendil-works/pi-ai";
import type { ProviderSettings } from "../../config/provider-schema.ts";
import { MAX_TIMER_DELAY_MS } from "../../platform/clock.ts";
import { describeError } from "../../platform/error.ts";
import { redactSecrets } from "../../platform/secrets.ts";
import { takeStart } from "../../platform/text.ts";
import { createLocalReply, getContentText, type Usage } from "../../transcript/message.ts";
import type { Sampling } from "../../transcript/setup.ts";
import { restoreExactArguments } from "../../transcript/tool-arguments.ts";
import type { Model, ModelRequest, ModelResponse } from "../model.ts";
import { ReplySizeLimiter } from "../reply-size-limiter.ts";
import { normalizeProviderEvent } from "./provider-events.ts";
import { addSampling, listUnsupportedOptions } from "./sampling.ts";
import type { ServerQueue } from "./server-queue.ts";
import { createSizeLimitedFetch } from "./size-limited-fetch.ts";
import { dropReasoningSummary, resolveThinkingLevel, sanitizeSampling, signForeignCalls } from "./thinking.ts";
import { ToolArgumentCollector } from "./tool-argument-collector.ts";

const MAX_ERROR_LENGTH = 4000;
/** The providers' raw stop reasons for a reply that a safety filter blocked. pi-ai maps each to `error`. */
const SAFETY_STOP_PATTERN = /refusal|sensitive|content_filter|guardrail|safety|prohibited|blocklist|spii|model_armor/i;

export type ModelSpec = PiSpec<Api>;
export type StreamFunction = (
  spec: ModelSpec,
  context: Context,
  options: SimpleStreamOptions,
) => Promise<AssistantMessageEventStream>;

export interface ConnectionOptions extends Pick<ProviderSettings, "apiKey" | "headers" | "timeoutSeconds"> {
  /** Values to redact from errors besides `apiKey`: header values, and keys that pi-ai reads from the environment. */
  secrets: readonly string[];
  stream: StreamFunction;
  queue: ServerQueue;
  /** Receives the `Server` header of each response. */
  onServerHeader?(name: string | undefined): void;
}

/** A model that is called through one of pi-ai's APIs. */
export class PiModel implements Model {
  readonly ref: string;
  readonly provider: string;
  readonly id: string;
  readonly api: string;
  readonly queue: ServerQueue;
  /** `Discovery` updates this with the capabilities that a local server reports. */
  readonly spec: ModelSpec;
  window: number;
  maxTokens: number;
  hasTools = true;
  canTruncatePrompts = false;
  isUnpriced = false;
  prepare?: () => Promise<void>;
  readonly #connection: ConnectionOptions;
  #pricing?: typeof import("@earendil-works/pi-ai/models");

  constructor(ref: string, spec: ModelSpec, connection: ConnectionOptions) {
    this.ref = ref;
    this.provider = spec.provider;
    this.id = spec.id;
    this.api = spec.api;
    this.queue = connection.queue;
    this.spec = spec;
    this.window = spec.contextWindow;
    this.maxTokens = spec.maxTokens;
    this.#connection = connection;
  }

  get reasoning(): boolean {
    return this.spec.reasoning;
  }

  listUnsupportedOptions(sampling: Sampling): string[] {
    return listUnsupportedOptions(this.api, sampling);
  }

  calculateCost(usage: Usage): Usage["cost"] | undefined {
    return this.#pricing?.calculateCost(this.spec, usage);
  }

  async call(request: ModelRequest): Promise<ModelResponse> {
    const { credential } = request;
    const apiKey = credential?.provider === this.provider ? credential.apiKey : this.#connection.apiKey;
    const idleTimeoutMs = this.#connection.timeoutSeconds;
    const controller = new AbortController();
    const abort = (): void => controller.abort();
    const idleTimer = idleTimeoutMs > 0 ? setTimeout(abort, Math.min(idleTimeoutMs, MAX_TIMER_DELAY_MS)) : undefined;
    request.signal.addEventListener("abort", abort);
    let errorResponse: ProviderResponse | undefined;
    let wasAccepted = false;
    let usage: Usage | undefined;
    const sizeLimiter = new ReplySizeLimiter();
    const createFailure = (cause: string): ModelResponse => {
      const reason = sizeLimiter.errorMessage ?? cause;
      const errorMessage = takeStart(
        redactSecrets(reason, [apiKey, ...this.#connection.secrets], "[key]"),
        MAX_ERROR_LENGTH,
      );
      const message = createLocalReply(this, {
        stopReason: "error",
        errorMessage,
        timestamp: Date.now(),
        ...(usage && { usage }),
      });
      const retryAfterMs = errorResponse && parseRetryAfter(errorResponse.headers);
      return {
        message,
        status: errorResponse?.status,
        retryAfterMs,
        isRunaway: sizeLimiter.errorMessage !== undefined,
        wasAccepted,
      };
    };
    try {
      this.#pricing ??= await import("@earendil-works/pi-ai/models");
      const events = await this.#openStream(request, {
        apiKey,
        signal: controller.signal,
        // Overrides each SDK's default timeout, which can be as low as one minute.
        timeoutMs: MAX_TIMER_DELAY_MS,
        // Bedrock uses the AWS SDK's HTTP client, and rejects a custom `fetch`.
        fetch: this.api === "bedrock-converse-stream" ? undefined : createSizeLimitedFetch(sizeLimiter.countBytes),
        onResponse: (response) => {
          this.#connection.onServerHeader?.(response.headers.server);
          errorResponse = response.status >= 400 ? response : undefined;
          wasAccepted = !errorResponse;
        },
        onProviderStreamEvent: (event) => normalizeProviderEvent(this.api, event),
      });
      const toolArguments = new ToolArgumentCollector();
      for await (const event of events) {
        toolArguments.addEvent(event);
        idleTimer?.refresh();
        sizeLimiter.countEvent(event);
        if ("delta" in event) request.onProgress?.(event.delta.length);
        if (event.type === "text_delta") request.onText?.(getContentText(event.partial.content));
        if (event.type === "thinking_delta") request.onThinking?.(event.delta);
      }
      const message = await events.result();
      usage = message.usage;
      wasAccepted ||= controller.signal.aborted && !errorResponse;
      if (controller.signal.aborted)
        return createFailure(`The request timed out: no data for ${idleTimeoutMs / 1000} s.`);
      if (message.stopReason === "error") {
        const { errorMessage = "", rawStopReason = "" } = message;
        const isDeclined = SAFETY_STOP_PATTERN.test(rawStopReason) || /^[\w ]+ prompt blocked: /.test(errorMessage);
        return { ...createFailure(errorMessage), isDeclined };
      }
      sizeLimiter.validateReply(message);
      toolArguments.restoreNumbers(message);
      return { message };
    } catch (error) {
      abort();
      return createFailure(describeError(error));
    } finally {
      clearTimeout(idleTimer);
      request.signal.removeEventListener("abort", abort);
    }
  }

  #openStream(request: ModelRequest, options: SimpleStreamOptions): Promise<AssistantMessageEventStream> {
    const { system: systemPrompt, messages, tools, maxTokens, thinking = "off", sessionId } = request;
    // `streamSimple` maps a thinking level to each API. It also reserves 4,096 tokens of the window, which limits
    // replies to one token on a small window. `contextWindow: 0` disables that, so `maxTokens` is sent unchanged.
    const spec = { ...this.spec, contextWindow: 0, maxTokens };
    const reasoning = resolveThinkingLevel(spec, thinking);
    const sampling = request.sampling && sanitizeSampling(spec, reasoning !== undefined, request.sampling);
    // The AWS SDK has its own serialiser, which would write a `JSON.rawJSON` value as an object.
    const exactMessages = this.api === "bedrock-converse-stream" ? messages : messages.map(restoreExactArguments);
    const context = { systemPrompt, messages: exactMessages, tools: [...tools] };
    return this.#connection.stream(spec, context, {
      ...options,
      maxTokens,
      reasoning,
      sessionId,
      headers: this.#connection.headers,
      temperature: sampling?.temperature,
      onPayload: (payload) => {
        if (thinking === "off") dropReasoningSummary(payload as object);
        signForeignCalls(spec, payload as object);
        if (sampling) addSampling(this.api, sampling, payload as Record<string, unknown>);
      },
    });
  }
}

function parseRetryAfter(headers: Record<string, string>): number | undefined {
  const retryAfter = headers["retry-after"] ?? "";
  return [
    Number.parseFloat(headers["retry-after-ms"] ?? ""),
    /^[\d.]+$/.test(retryAfter) ? Number(retryAfter) * 1000 : Math.max(0, Date.parse(retryAfter) - Date.now()),
  ].find(Number.isFinite);
}
