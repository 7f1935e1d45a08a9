import { type Clock, DAY_MS } from "../platform/clock.ts";
import type { Log } from "../platform/log.ts";
import { MIN_REPLY_TOKENS } from "./call-model.ts";
import { MIN_WINDOW } from "./learn-window.ts";
import type { Model } from "./model.ts";
import type { ModelSession } from "./model-selection.ts";

// A request cannot exceed the account's tokens-per-minute limit, so that limit acts as a smaller window.

/** Keyed by auth profile, since limits are per API key. Entries expire, because providers raise limits over time. */
const rateLimits = new WeakMap<Model, Map<string | undefined, { window: number; expiresAt: number }>>();

/** Returns the window that leaves tokens for a reply within `tokensPerMinute`, or undefined if below `MIN_WINDOW`. */
export function recordTokenRateLimit(
  { clock, log }: { clock: Clock; log: Log },
  { row }: ModelSession,
  model: Model,
  tokensPerMinute: number,
): number | undefined {
  const window = Math.floor(Math.min(tokensPerMinute * 0.9, tokensPerMinute - 2 * MIN_REPLY_TOKENS));
  if (window < MIN_WINDOW) return undefined;
  const limitsByProfile = rateLimits.getOrInsertComputed(model, () => new Map());
  if (limitsByProfile.get(row.authProfileOverride)?.window !== window)
    log.warn(
      {},
      `${model.ref} has a rate limit of ${tokensPerMinute} tokens a minute, so the context is limited to ${window}.`,
    );
  limitsByProfile.set(row.authProfileOverride, { window, expiresAt: clock.getMonotonicTime() + DAY_MS });
  return window;
}

/**
 * Returns the window implied by the account's rate limit, or infinity if the session cannot be compacted to fit it,
 * such as when `fixedTokens` is too large. The provider's rejection then selects a fallback, and no context is lost.
 */
export function getRateLimitedWindow(
  clock: Clock,
  { agent, row }: ModelSession,
  model: Model,
  fixedTokens = 0,
): number {
  const rateLimit = rateLimits.get(model)?.get(row.authProfileOverride);
  const isApplicable =
    rateLimit &&
    rateLimit.expiresAt > clock.getMonotonicTime() &&
    agent.compaction.enabled &&
    fixedTokens < rateLimit.window / 2;
  return isApplicable ? rateLimit.window : Number.POSITIVE_INFINITY;
}
