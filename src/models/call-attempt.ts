import { raceWithAbort } from "../platform/abortable.ts";
import { type AssistantMessage, getContentText, isIncompleteReply, type Usage } from "../transcript/message.ts";
import { classifyFailure } from "./failure.ts";
import type { Model, ModelRequest, ModelResponse } from "./model.ts";
import { hasOnlyUnnamedCalls, normalizeReply } from "./output/normalize-reply.ts";
import { TextNormalizer } from "./output/text-normalizer.ts";
import { estimateUsage, sanitizeUsage } from "./usage.ts";

export interface AttemptResult extends ModelResponse {
  /** The reply is unusable, but a retry may succeed. */
  isMalformed?: boolean;
}

/**
 * Sends one request and normalizes its stream and its reply. `onDiscardedUsage` receives the usage of an attempt that
 * the provider may bill although it returns no reply.
 */
export async function runAttempt(
  model: Model,
  request: ModelRequest,
  onDiscardedUsage?: (usage: Usage) => void,
): Promise<AttemptResult> {
  const { signal, promptTokens } = request;
  signal.throwIfAborted();
  const normalizer = new TextNormalizer(model, model.id);
  let rawText = "";
  let emittedText = "";
  let emittedReasoningLength = 0;
  let reasoningBytes = 0;
  let characterCount = 0;
  const emitUpdate = ({ text, reasoning }: { text: string; reasoning: string }): void => {
    if (reasoning.length > emittedReasoningLength) request.onThinking?.(reasoning.slice(emittedReasoningLength));
    emittedReasoningLength = Math.max(emittedReasoningLength, reasoning.length);
    if (text !== emittedText) request.onText?.(text);
    emittedText = text;
  };
  // Tool call arguments are counted by `onProgress` only.
  const countOutputBytes = (): number => Math.max(characterCount, Buffer.byteLength(rawText) + reasoningBytes);
  const pendingResponse = model.call({
    ...request,
    onText(text) {
      rawText = text;
      const partialText = request.onText && normalizer.normalizePartial(text);
      if (partialText) emitUpdate(partialText);
    },
    onThinking(delta) {
      reasoningBytes += Buffer.byteLength(delta);
      normalizer.markNativeReasoning();
      request.onThinking?.(delta);
    },
    onProgress(count) {
      characterCount += count;
      request.onProgress?.(count);
    },
  });
  let response: ModelResponse;
  try {
    response = await raceWithAbort(pendingResponse, signal);
  } catch (error) {
    onDiscardedUsage?.(estimateUsage(model, request, countOutputBytes()));
    throw error;
  }
  const usage = sanitizeUsage(response.message.usage, model, promptTokens);
  const isMalformed = !isIncompleteReply(response.message) && hasOnlyUnnamedCalls(response.message);
  if (isMalformed || isIncompleteReply(response.message)) {
    if (isMalformed || countOutputBytes() > 0 || usage.totalTokens > 0 || wasInterrupted(model, request, response))
      onDiscardedUsage?.(estimateUsage(model, request, countOutputBytes(), usage));
    return { ...response, isMalformed };
  }
  const message = normalizeReply({ ...response.message, usage }, normalizer);
  if (rawText)
    emitUpdate({ text: getContentText(message.content), reasoning: getInlineReasoning(message, response.message) });
  return { ...response, message };
}

/** Distinguishes a stream that failed before its first token from a request that the provider rejected. */
function wasInterrupted(model: Model, request: ModelRequest, { wasAccepted, message }: ModelResponse): boolean {
  if (!wasAccepted) return false;
  const failure = classifyFailure({ message: message.errorMessage ?? "" }, { ...request, window: model.window });
  return failure.class === "transient";
}

function getInlineReasoning(normalizedReply: AssistantMessage, originalReply: AssistantMessage): string {
  const blocks = normalizedReply.content.filter((block) => block.type === "thinking");
  return blocks.find((block) => !originalReply.content.includes(block))?.thinking ?? "";
}
