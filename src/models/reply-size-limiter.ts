import type { AssistantMessage, AssistantMessageEvent } from "@earendil-works/pi-ai";
import { describeError } from "../platform/error.ts";
import { checkStorable } from "../platform/json-limits.ts";
import { LIMITS, MB } from "../platform/limits.ts";

/** Measures the response to one model call, and throws when it exceeds one of `LIMITS`. */
export class ReplySizeLimiter {
  /** Stored because the SDKs wrap or swallow errors that are thrown from their callbacks. */
  errorMessage?: string;
  #characterCount = 0;
  #bytesSinceEvent = 0;

  readonly countBytes = (byteCount: number): void => {
    this.#bytesSinceEvent += byteCount;
    if (this.#bytesSinceEvent > LIMITS.providerEventBytes)
      this.#throwLimitError(`${LIMITS.providerEventBytes / MB} MB without a stream event`);
  };

  countEvent(event: AssistantMessageEvent): void {
    this.#bytesSinceEvent = 0;
    // An empty delta counts as one character, so that an infinite stream of them reaches the limit.
    this.#characterCount += ("delta" in event && event.delta.length) || 1;
    if (this.#characterCount > LIMITS.replyCharacters)
      this.#throwLimitError(`${LIMITS.replyCharacters} characters in one reply`);
    if ("partial" in event && event.partial.content.length > LIMITS.replyBlocks)
      this.#throwLimitError(`${LIMITS.replyBlocks} tool calls or other blocks in one reply`);
  }

  validateReply(reply: AssistantMessage): void {
    try {
      checkStorable("The provider's reply", reply);
    } catch (error) {
      this.errorMessage = describeError(error);
      throw error;
    }
  }

  #throwLimitError(limitDescription: string): never {
    this.errorMessage ??= `The call was aborted because the provider sent more than ${limitDescription}.`;
    throw new Error(this.errorMessage);
  }
}
