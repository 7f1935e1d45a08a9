import type { ContextItem, ContextView } from "../context/context-view.ts";
import { sum } from "../platform/record.ts";
import { type CompactionEntry, getEntryMetadata } from "../transcript/entry.ts";
import { getToolCalls } from "../transcript/message.ts";

/** The span that one compaction replaces. Entries appended after planning are retained. */
export interface CompactionPlan {
  previous?: CompactionEntry;
  /** The messages to summarise, oldest first. */
  span: ContextItem[];
  /** The id of the last replaced entry. Undefined if only the previous summary is replaced. */
  lastReplacedId?: string;
  /** The estimated tokens of `span` and the previous summary. */
  replacedTokens: number;
  /** The cut is inside a turn, so `span` contains the user message that started the turn. */
  isTurnSplit: boolean;
}

/**
 * Chooses a cut that retains about `keepTokens` of the latest messages and all unanswered ones, or none for
 * `"nothing"`. Returns undefined if nothing precedes the cut.
 */
export function planCompaction({ items }: ContextView, keepTokens: number | "nothing"): CompactionPlan | undefined {
  const firstItem = items[0];
  const previous = firstItem?.entry.type === "compaction" ? firstItem.entry : undefined;
  const groups = groupMessages(items.slice(previous ? 1 : 0));
  const cutIndex = keepTokens === "nothing" ? groups.length : findCutIndex(groups, keepTokens);
  const span = groups.slice(0, cutIndex).flat();
  const replacedTokens = sum(span, (item) => item.size) + (previous ? (firstItem?.size ?? 0) : 0);
  if (replacedTokens === 0) return undefined;
  const isTurnSplit = groups[cutIndex]?.[0]?.message.role === "assistant";
  return { previous, span, lastReplacedId: span.at(-1)?.entry.id, replacedTokens, isTurnSplit };
}

/**
 * Groups each message with its tool results and any messages between them. A cut never splits a group. A tool call
 * without a result does not extend its group.
 */
export function groupMessages<T extends Pick<ContextItem, "message">>(items: readonly T[]): T[][] {
  const groups: T[][] = [];
  const groupIndexByCallId = new Map<string, number>();
  for (const item of items) {
    const { message } = item;
    const callGroupIndex =
      message.role === "toolResult" ? (groupIndexByCallId.get(message.toolCallId) ?? groups.length - 1) : -1;
    const mergedItems = callGroupIndex < 0 ? [] : groups.splice(Math.min(callGroupIndex, groups.length - 1)).flat();
    groups.push([...mergedItems, item]);
    for (const call of getToolCalls(message)) groupIndexByCallId.set(call.id, groups.length - 1);
  }
  return groups;
}

/** Returns the index of the first retained group. */
function findCutIndex(groups: readonly ContextItem[][], keepTokens: number): number {
  let cutIndex = groups.length - countUnansweredGroups(groups);
  let retainedTokens = sum(groups.slice(cutIndex).flat(), (item) => item.size);
  let turnStart = groups[cutIndex]?.some(isTurnStart) ? { index: cutIndex, retainedTokens } : undefined;
  for (; cutIndex > 0 && retainedTokens < keepTokens; cutIndex--) {
    const group = groups[cutIndex - 1] ?? [];
    const size = sum(group, (item) => item.size);
    // The group that crosses `keepTokens` is retained, unless it is large enough to defeat the compaction.
    if (retainedTokens + size > keepTokens * 1.25) break;
    retainedTokens += size;
    if (group.some(isTurnStart)) turnStart = { index: cutIndex - 1, retainedTokens };
  }
  // Prefers a turn boundary, if that retains at least half as many tokens.
  return cutIndex > 0 && turnStart && turnStart.retainedTokens >= retainedTokens / 2 ? turnStart.index : cutIndex;
}

function countUnansweredGroups(groups: readonly ContextItem[][]): number {
  const lastItem = groups.at(-1)?.at(-1);
  if (!lastItem || lastItem.message.role === "assistant") return 0;
  // User messages that were batched into one turn count as unanswered together.
  const runIds = getEntryMetadata(lastItem.entry).runs ?? [];
  const isInCurrentTurn = (item: ContextItem): boolean =>
    isTurnStart(item) && runIds.includes(getEntryMetadata(item.entry).runs?.[0] ?? "");
  return Math.max(1, groups.length - 1 - groups.findLastIndex((group) => !group.every(isInCurrentTurn)));
}

export function isTurnStart({ entry }: ContextItem): boolean {
  return entry.type === "message" && entry.message.role === "user";
}
