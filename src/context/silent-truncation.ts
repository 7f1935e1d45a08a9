import type { Model } from "../models/model.ts";
import { sum } from "../platform/record.ts";
import { getContentText } from "../transcript/message.ts";
import { listUsageReports } from "./calibrate-tokens.ts";
import type { ContextItem, ContextView } from "./context-view.ts";
import { estimateTextTokens } from "./estimate.ts";

/** A lower count is a placeholder, or excludes the tokens that the server had cached. */
const MIN_REPORTED_TOKENS = 1024;
/** This much added text increases the count of any tokenizer. */
const MIN_GROWTH_TOKENS = 200;

/**
 * Returns the server's actual window if `reportedTokens` shows that the server silently truncated the prompt: the count
 * is lower than any tokenizer could produce, or no higher than the count of a shorter prompt.
 */
export function detectTruncationWindow(
  reportedTokens: number,
  { view, model, fixedSize, ratio }: { view: ContextView; model: Model; fixedSize: number; ratio: number },
): number | undefined {
  if (reportedTokens < MIN_REPORTED_TOKENS) return undefined;
  const { items } = view;
  const reports = listUsageReports(view, model).filter(({ epoch }) => epoch === view.epoch);
  const stallIndex = reports.find(({ promptTokens }) => promptTokens >= reportedTokens)?.index;
  // Fast path: this function runs for every reply, so the common case does not scan the text.
  if (stallIndex === undefined && reportedTokens > (fixedSize + sum(items, (item) => item.size)) * 0.6)
    return undefined;

  // Only text is counted: chat templates drop reasoning, and image token counts vary too much.
  const texts = items.map(({ message }) => getContentText(message.content));
  const size = fixedSize + sum(texts, estimateTextTokens);
  const isImpossible = reportedTokens < Math.min(size, fixedSize + sum(texts, (text) => text.length) / 4) * 0.6;
  const growth =
    stallIndex === undefined
      ? 0
      : sum(texts.slice(stallIndex), estimateTextTokens) - estimateLastTurnReasoning(items.slice(0, stallIndex));
  const hasStalled = growth >= MIN_GROWTH_TOKENS && reportedTokens < size * ratio * 0.95;
  return isImpossible || hasStalled
    ? Math.max(reportedTokens, ...reports.map(({ promptTokens }) => promptTokens))
    : undefined;
}

/** The reasoning of the last turn in `items` was part of that turn's prompts, but later prompts may omit it. */
function estimateLastTurnReasoning(items: readonly ContextItem[]): number {
  const turnItems = items.slice(items.findLastIndex(({ message }) => message.role === "user") + 1);
  const blocks = turnItems.flatMap(({ message }) => (message.role === "assistant" ? message.content : []));
  return sum(blocks, (block) => (block.type === "thinking" ? estimateTextTokens(block.thinking) * 2 : 0));
}
