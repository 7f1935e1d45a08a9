import { estimateTextTokens } from "../context/estimate.ts";
import { toExcerpt } from "../platform/text.ts";
import { formatPassages, truncateMiddle } from "./passages.ts";
import type { CompactionPlan } from "./plan.ts";

/** Builds excerpts of the latest messages without a model, for a turn that cannot wait for a summary. */
export function buildDigest({ span }: CompactionPlan, maxTokens: number): string {
  const heading = "[Digest: no summary of the latest part could be made yet. It ended like this:]";
  const lines: string[] = [];
  let remainingTokens = maxTokens - estimateTextTokens(heading);
  for (const passage of formatPassages(span).reverse()) {
    const line = toExcerpt(passage, 240);
    remainingTokens -= estimateTextTokens(line) + 1;
    if (remainingTokens < 0) break;
    lines.unshift(line);
  }
  return [heading, ...lines].join("\n");
}

/** Removes the middle of `text` if it exceeds `maxTokens`. */
export function truncateToTokens(text: string, maxTokens: number): string {
  const tokenCount = estimateTextTokens(text);
  return tokenCount <= maxTokens
    ? text
    : truncateMiddle(text, Math.floor((text.length * maxTokens * 0.9) / tokenCount));
}
