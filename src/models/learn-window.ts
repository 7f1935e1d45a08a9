import type { Failure } from "./failure.ts";
import type { Model } from "./model.ts";

/** No chat model has a smaller window, so a lower number in an error refers to another limit. */
export const MIN_WINDOW = 2048;

const firstRejectedTokens = new WeakMap<Model, number>();
const maxAcceptedTokens = new WeakMap<Model, number>();

export function recordAcceptedPrompt(model: Model, promptTokens: number): void {
  maxAcceptedTokens.set(model, Math.max(promptTokens, maxAcceptedTokens.get(model) ?? 0));
}

/**
 * Lowers `model.window` after an overflow. A stated `limit` applies immediately. Without one, two rejections are
 * required, because the window is shared by all sessions and one spurious error must not shrink it.
 */
export function learnWindow(model: Model, { limit }: Pick<Failure, "limit">, rejectedTokens: number): void {
  // A prompt this large was accepted before, so the cause is external, such as other users of a shared KV cache.
  if (!limit && rejectedTokens <= (maxAcceptedTokens.get(model) ?? 0)) return;
  const previousTokens = firstRejectedTokens.get(model);
  const inferredWindow = limit ?? (previousTokens && Math.floor(Math.max(previousTokens, rejectedTokens) * 0.9));
  if (inferredWindow) firstRejectedTokens.delete(model);
  else firstRejectedTokens.set(model, rejectedTokens);
  if (inferredWindow && inferredWindow >= MIN_WINDOW) model.window = Math.min(model.window, inferredWindow);
}
