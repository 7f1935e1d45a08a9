import { buildContextView, type ContextItem } from "../../context/context-view.ts";
import type { Snapshot } from "../../sessions/session.ts";
import type { HistoryStore } from "../../storage/storage.ts";
import { type CompactionEntry, getEntryMetadata } from "../../transcript/entry.ts";
import { BranchCollector } from "../../transcript/live-branch.ts";
import { getSummaryText, hasOfflineSummary, hasUnsummarisedSpan } from "../compose-summary.ts";

/** Returns the last model-written summary and the later messages that only digests have replaced. */
export async function readUnsummarisedSpan(
  storage: HistoryStore,
  session: Snapshot,
  previousCompaction: CompactionEntry | undefined,
): Promise<{ items: ContextItem[]; previousSummary?: string }> {
  if (!hasUnsummarisedSpan(previousCompaction))
    return { items: [], previousSummary: getSummaryText(previousCompaction) };
  const liveIds = new Set(session.entries.map((entry) => entry.id));
  const collector = new BranchCollector();
  // An offline summary does not record where its span starts, so the walk continues to the compaction before it.
  let baseCompaction = hasOfflineSummary(previousCompaction) ? undefined : previousCompaction;
  let hasReachedLive = false;
  for await (const { entry } of storage.walkBranch(session.key)) {
    if (entry.type === "compaction" && hasReachedLive && !hasOfflineSummary(entry)) baseCompaction ??= entry;
    if (liveIds.has(entry.id)) hasReachedLive = true;
    else if (hasReachedLive && entry.type !== "compaction" && !collector.add(entry)) break;
    if (
      baseCompaction &&
      entry.id === (getEntryMetadata(baseCompaction).compaction?.unsummarisedFrom ?? baseCompaction.firstKeptEntryId)
    )
      break;
  }
  const { items } = buildContextView(collector.getEntries(), session.agent.userTimezone);
  return { items, previousSummary: getSummaryText(baseCompaction) };
}
