import type { SendErrorFields } from "../sessions/channel.ts";

export function createDeliveryError(message: string, fields: SendErrorFields = {}): Error & SendErrorFields {
  return Object.assign(new Error(message), fields);
}

/** Validates the fields, because a plugin can throw any value. */
export function getRetryHints(error: unknown): SendErrorFields {
  const { retryAfterMs, isPermanent } = Object(error);
  return { retryAfterMs: retryAfterMs > 0 ? Number(retryAfterMs) : undefined, isPermanent: isPermanent === true };
}

/** Returns the error's `retryAfterMs`, or else an exponential backoff from 1 s to `maxDelayMs`. */
export function computeBackoffMs(error: unknown, failureCount: number, maxDelayMs: number): number {
  return getRetryHints(error).retryAfterMs ?? Math.min(1000 * 2 ** (failureCount - 1), maxDelayMs);
}
