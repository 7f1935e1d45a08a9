import { sum } from "../platform/record.ts";
import { type Block, toBlocks } from "../transcript/message.ts";
import { type ContextItem, trimItem } from "./context-view.ts";
import type { Trim, Trims } from "./trim.ts";

export interface TruncationOptions {
  /** The required and the preferred reduction in size. */
  minSavings: number;
  targetSavings: number;
  /** No message is truncated below this size. */
  minSize: number;
  canTruncate(item: ContextItem): boolean;
}

/**
 * Truncates the largest messages to the highest common size that saves `targetSavings`. Returns undefined if less than
 * `minSavings` can be saved.
 */
export function planTruncation(
  items: readonly ContextItem[],
  { minSavings, targetSavings, minSize, canTruncate }: TruncationOptions,
): Trims | undefined {
  const candidates = items.filter(
    (item) => item.size > minSize && item.entry.type !== "compaction" && canTruncate(item),
  );
  const computeSavings = (maxSize: number): number => sum(candidates, (item) => Math.max(0, item.size - maxSize));
  let maxSize = candidates.reduce((largestSize, item) => Math.max(largestSize, item.size), 0);
  while (maxSize > minSize && computeSavings(maxSize) < targetSavings)
    maxSize = Math.max(minSize, Math.floor(maxSize * 0.9));
  const truncations = candidates
    .filter((item) => item.size > maxSize)
    .map((item) => ({ item, trim: computeTrim(item, maxSize) }));
  const savings = sum(truncations, ({ item, trim }) => item.size - trimItem(item, trim).size);
  if (savings < Math.max(1, minSavings)) return undefined;
  return Object.fromEntries(truncations.map(({ item, trim }) => [item.entry.id, trim]));
}

/** Token density varies within a text, so the character count is lowered until the size is at most `maxSize`. */
function computeTrim(item: ContextItem, maxSize: number): Trim {
  const length = sum(toBlocks<Block>(item.message.content), (block) => {
    if (block.type === "toolCall") return JSON.stringify(block.arguments ?? {}).length;
    return block.type === "text" ? block.text.length : 0;
  });
  const nonTextSize = trimItem(item, { ends: [0, 0] }).size;
  const baseTrim: Trim = nonTextSize > maxSize / 2 ? { dropImages: true, dropReasoning: true } : {};
  let characterCount = Math.floor((length * maxSize) / item.size);
  for (;;) {
    const trim: Trim = { ...baseTrim, ends: [Math.ceil(characterCount * 0.6), Math.floor(characterCount * 0.4)] };
    const { size } = trimItem(item, trim);
    if (size <= maxSize || characterCount === 0) return trim;
    characterCount = Math.floor(characterCount * Math.min(0.95, maxSize / size));
  }
}

/** Returns trims that remove all blocks of `type` from `items`, or undefined if there are no such blocks. */
export function planBlockRemoval(items: readonly ContextItem[], type: "image" | "thinking"): Trims | undefined {
  const trim: Trim = type === "image" ? { dropImages: true } : { dropReasoning: true };
  const matchingItems = items.filter(({ message }) =>
    toBlocks<Block>(message.content).some((block) => block.type === type),
  );
  return matchingItems.length > 0 ? Object.fromEntries(matchingItems.map(({ entry }) => [entry.id, trim])) : undefined;
}
