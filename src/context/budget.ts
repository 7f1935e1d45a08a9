import type { CompactionSettings } from "../config/compaction-schema.ts";

/** The allocation of a context window, in tokens. */
export interface Budget {
  window: number;
  /** A larger request leaves no tokens for a reply. Only then does a turn wait for compaction. */
  limit: number;
  /** The context size above which compaction starts. */
  threshold: number;
  /** The context size above which the memory flush runs. */
  flushThreshold: number;
  keepRecent: number;
  /** The target maximum size of a summary. */
  summary: number;
  /** The total for pins, verbatim user messages and identifiers. */
  preserved: number;
  /** The part of `preserved` for pins. It depends only on `window`, so an accepted pin continues to fit. */
  pins: number;
  /** For `MEMORY.md` and recent notes. */
  notes: number;
  /** False if the overhead is so large that nearly every turn would need a summary or a flush. */
  canSummarize: boolean;
}

/** With fewer tokens between the overhead and the threshold, compaction could not get below the threshold. */
const MIN_HISTORY_TOKENS = 1000;
/** The minimum share of the tokens between the overhead and the limit that lies below a default threshold. */
const MIN_HISTORY_SHARE = 2 / 3;
const MIN_HISTORY_TOKENS_FOR_SUMMARY = 400;

/** The tokens of a request that no compaction can remove. */
export interface Overhead {
  tools: number;
  systemPrompt: number;
  pins: number;
}

export function sumOverhead({ tools, systemPrompt, pins }: Overhead): number {
  return tools + systemPrompt + pins;
}

/** Defaults scale with the window. An explicit setting applies unless it would prevent compaction from progressing. */
export function computeBudget(
  model: { window: number; maxTokens: number },
  settings: CompactionSettings,
  overhead: Overhead,
): Budget {
  const { window } = model;
  const capToQuarterWindow = (tokens: number): number => Math.min(tokens, Math.floor(window / 4));
  const fixedTokens = sumOverhead(overhead);
  // The reply gets at most half of what the overhead leaves, or no compaction could get below the limit.
  const freeTokens = Math.max(0, window - fixedTokens);
  const limit = window - Math.min(model.maxTokens, Math.floor(window / 16), 4096, Math.floor(freeTokens / 2));
  const reserveTokens = Math.max(
    settings.reserveTokens ?? capToQuarterWindow(16_384),
    settings.reserveTokensFloor ?? capToQuarterWindow(20_000),
  );
  const hasHistoryCapacity = window - reserveTokens - fixedTokens >= MIN_HISTORY_TOKENS;
  const isExplicit = (settings.reserveTokens ?? settings.reserveTokensFloor) !== undefined;
  const minThreshold = fixedTokens + Math.floor((limit - fixedTokens) * MIN_HISTORY_SHARE);
  const threshold = Math.min(
    limit,
    isExplicit && hasHistoryCapacity
      ? window - reserveTokens
      : Math.max(window - capToQuarterWindow(reserveTokens), minThreshold),
  );
  const historyTokens = Math.max(0, threshold - fixedTokens);
  const summary = Math.max(128, Math.min(Math.floor(historyTokens / 6), 4000));
  const maxPreserved = Math.min(Math.floor(window / 10), 5000);
  const preserved = Math.min(maxPreserved, Math.floor(historyTokens / 4) + overhead.pins);
  const notes = Math.min(Math.floor(historyTokens / 12), 4000);
  const preferredRecent = Math.min(
    settings.keepRecentTokens ?? Math.min(capToQuarterWindow(20_000), Math.floor(historyTokens * 0.4)),
    window * (settings.maxHistoryShare ?? 1),
  );
  const keepRecent =
    preferredRecent + summary + preserved - overhead.pins + notes < historyTokens * 0.95
      ? preferredRecent
      : Math.floor(historyTokens / 3);
  const flushMargin =
    settings.memoryFlush.softThresholdTokens ?? Math.floor(Math.min(4000, window / 8, historyTokens / 4));
  const flushThreshold = threshold - flushMargin;
  const pins = Math.floor(maxPreserved / 2);
  const canSummarize = historyTokens >= MIN_HISTORY_TOKENS_FOR_SUMMARY;
  return { window, limit, threshold, flushThreshold, keepRecent, summary, preserved, pins, notes, canSummarize };
}

/** The output limit of a request. `promptTokens` can be an underestimate, so 20% of the free tokens stay unused. */
export function computeMaxReplyTokens(model: { window: number; maxTokens: number }, promptTokens: number): number {
  const freeTokens = model.window - promptTokens;
  return Math.max(1, Math.min(model.maxTokens, Math.floor(freeTokens * 0.8)));
}
