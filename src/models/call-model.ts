import { raceWithAbort } from "../platform/abortable.ts";
import type { Clock } from "../platform/clock.ts";
import { type AssistantMessage, isIncompleteReply, type Usage } from "../transcript/message.ts";
import { type AttemptResult, runAttempt } from "./call-attempt.ts";
import type { CallLimiter } from "./call-limiter.ts";
import { classifyFailure, type Failure, type FailureClass } from "./failure.ts";
import { recordAcceptedPrompt } from "./learn-window.ts";
import type { Model, ModelRequest } from "./model.ts";
import { throttleModelCall } from "./model-call-throttle.ts";

/** A model call that failed after all applicable retries. */
export class ModelError extends Error {
  override readonly name = "ModelError";
  readonly failure: Failure;

  constructor(model: Pick<Model, "ref">, failure: Failure) {
    super(`${model.ref}: ${failure.message}`);
    this.failure = failure;
  }
}

export interface CallOptions {
  clock: Clock;
  /** Limits the call to one retry, because a fallback model is available. */
  hasFallback?: boolean;
  /** A permit is acquired for each attempt. None is held during a back-off or by a stalled call. */
  concurrency?: { limiter: CallLimiter; audience: string };
  /** Marks a background call, which yields to turns on a single-slot server until this signal aborts. */
  priorityBoost?: AbortSignal;
  /** Cancels the call by throwing. */
  beforeAttempt?(): void;
  /** Receives the usage, estimated if necessary, of each attempt that was aborted, interrupted or malformed. */
  onDiscardedUsage?(usage: Usage): void;
}

const MAX_RETRIES = 3;
const MAX_MALFORMED_REPLIES = 3;
const INITIAL_DELAY_MS = 500;
const MAX_DELAY_MS = 60_000;
const PROMPT_CACHE_TTL_MS = 300_000;
/** With a lower `maxTokens`, a truncated reply would hide the account's rate limit or billing error. */
export const MIN_REPLY_TOKENS = 1024;

/** Calls `model`, and retries failures that need no change to the prompt. Throws the reason of an abort. */
export async function callModel(
  model: Model,
  initialRequest: ModelRequest,
  options: CallOptions,
): Promise<AssistantMessage> {
  const { clock } = options;
  const { signal } = initialRequest;
  let request = initialRequest;
  let malformedCount = 0;
  await throttleModelCall();
  for (let retryCount = 0; ; retryCount++) {
    signal.throwIfAborted();
    options.beforeAttempt?.();
    const { message, status, isRunaway, isDeclined, ...response } = await runQueuedAttempt(model, request, options);
    if (signal.aborted && !isIncompleteReply(message) && !response.isMalformed)
      options.onDiscardedUsage?.(message.usage);
    signal.throwIfAborted();
    if (response.isMalformed) {
      if (++malformedCount < MAX_MALFORMED_REPLIES) continue;
      const reason = `The model sent a tool call without a name in ${malformedCount} replies.`;
      throw new ModelError(model, { class: "runaway", message: reason });
    }
    if (!isIncompleteReply(message)) {
      if (request.purpose === "turn") recordAcceptedPrompt(model, request.promptTokens);
      return message;
    }
    const error = { status, message: message.errorMessage ?? "The provider returned no error message." };
    if (isRunaway) throw new ModelError(model, { class: "runaway", message: error.message });
    if (isDeclined) {
      const advice = "The provider's safety rules stopped the reply. If they go on doing so, start again with /new.";
      throw new ModelError(model, { class: "declined", message: `${advice} (${error.message})` });
    }
    const failure = classifyFailure(error, { ...request, window: model.window });
    if (failure.class === "no_tools") model.hasTools = false;
    if (failure.class === "output_cap" && retryCount < MAX_RETRIES) {
      request = { ...request, maxTokens: reduceMaxTokens(model, request, failure) };
      continue;
    }
    const { affordableTokens = 0 } = failure;
    if (affordableTokens >= MIN_REPLY_TOKENS && affordableTokens < request.maxTokens && retryCount < MAX_RETRIES) {
      request = { ...request, maxTokens: affordableTokens };
      continue;
    }
    const retryAfterMs = response.retryAfterMs ?? failure.retryAfterMs;
    const delayMs = retryAfterMs ?? INITIAL_DELAY_MS * 2 ** retryCount * (0.75 + Math.random() / 4);
    const isRetryable = failure.class === "transient" || failure.class === "rate_limit";
    if (!isRetryable || retryCount >= (options.hasFallback ? 1 : MAX_RETRIES) || delayMs > MAX_DELAY_MS) {
      throw new ModelError(model, { ...failure, retryAfterMs, class: getFinalFailureClass(failure, request, options) });
    }
    await raceWithAbort(clock.sleep(delayMs, signal), signal);
  }
}

/** Reclassifies a failure that retries did not resolve. */
function getFinalFailureClass(
  { class: kind, limit }: Failure,
  request: ModelRequest,
  options: CallOptions,
): FailureClass {
  if (limit === undefined) return kind;
  // If no lower `maxTokens` fits the window, the prompt itself is too large.
  if (kind === "output_cap") return "overflow";
  // Anthropic and Google report a prompt above the per-minute limit as an ordinary rate limit. Such a request can still
  // succeed after a delay, and the single retry before a fallback does not rule that out.
  if (kind !== "rate_limit" || options.hasFallback) return kind;
  return request.promptTokens - countCachedTokens(request, options.clock) > limit ? "over_rate_cap" : kind;
}

/** The prompt tokens that are still in Anthropic's cache, which do not count toward the rate limit. */
function countCachedTokens({ messages }: ModelRequest, clock: Clock): number {
  const lastReply = messages.findLast((message): message is AssistantMessage => message.role === "assistant");
  const usage =
    lastReply?.api === "anthropic-messages" && clock.now() - lastReply.timestamp < PROMPT_CACHE_TTL_MS
      ? lastReply.usage
      : undefined;
  return (usage?.cacheRead ?? 0) + (usage?.cacheWrite ?? 0);
}

/** The server queue is entered first, so that a call that waits for a slow server holds no limiter permit. */
function runQueuedAttempt(model: Model, request: ModelRequest, options: CallOptions): Promise<AttemptResult> {
  const { concurrency, priorityBoost, onDiscardedUsage } = options;
  const runLimited = (signal: AbortSignal): Promise<AttemptResult> => {
    const send = (onProgress?: ModelRequest["onProgress"]): Promise<AttemptResult> =>
      runAttempt(model, { ...request, signal, onProgress }, onDiscardedUsage);
    return concurrency ? concurrency.limiter.run(concurrency.audience, signal, send) : send();
  };
  return model.queue ? model.queue.run(runLimited, request.signal, priorityBoost) : runLimited(request.signal);
}

function reduceMaxTokens(model: Model, { maxTokens, promptTokens }: ModelRequest, failure: Failure): number {
  const halfMaxTokens = Math.ceil(maxTokens / 2);
  if (failure.limit === undefined) {
    model.maxTokens = failure.outputCap && failure.outputCap < maxTokens ? failure.outputCap : halfMaxTokens;
    return model.maxTokens;
  }
  model.window = Math.min(model.window, failure.limit);
  const freeTokens = Math.floor((failure.limit - Math.max(promptTokens, failure.promptTokens ?? 0)) * 0.9);
  return freeTokens > 0 ? Math.min(halfMaxTokens, freeTokens) : halfMaxTokens;
}
