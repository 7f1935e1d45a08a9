import type { MeasuredContext } from "../../context/measured-context.ts";
import { getOverheadWarning } from "../../context/overhead-warning.ts";
import { sum } from "../../platform/record.ts";
import type { Snapshot } from "../../sessions/session.ts";
import { hasUnsummarisedSpan } from "../compose-summary.ts";
import { type CompactionPlan, planCompaction } from "../plan.ts";

/** Returns a plan if the session exceeds its token threshold or its transcript size limit. */
export function planAutoCompaction(session: Snapshot, context: MeasuredContext): CompactionPlan | undefined {
  const isFileFull = isTranscriptFull(session);
  if (!session.agent.compaction.enabled || (context.tokens <= context.budget.threshold && !isFileFull))
    return undefined;
  const historyTokens = context.size - context.fixedSize;
  // The successor transcript must start well below the limit, or it would be full again after one turn.
  const keepRatio = Math.min(0.5, (session.agent.compaction.maxActiveTranscriptBytes ?? 0) / (3 * session.liveBytes));
  const plan = planCompaction(
    context.view,
    Math.min(computeKeepTokens(context), isFileFull ? historyTokens * keepRatio : historyTokens),
  );
  // Summarising little more than the last summary would cost a call after every turn and gain nothing.
  const spanTokens = sum(plan?.span ?? [], (item) => item.size);
  return spanTokens > historyTokens / 10 ? plan : undefined;
}

/** A cheap check for a due flush, compaction or warning, which saves most turns a second context measurement. */
export function isBackgroundCheckDue(session: Snapshot, lastContext: MeasuredContext | undefined): boolean {
  if (lastContext && getOverheadWarning(lastContext) !== session.row.contextWarning) return true;
  return (
    (session.row.totalTokens ?? 0) > (lastContext?.budget.flushThreshold ?? 0) ||
    isBranchOverFlushLimit(session) ||
    isTranscriptFull(session)
  );
}

export function isBranchOverFlushLimit({ agent, liveBytes }: Snapshot): boolean {
  const maxBytes = agent.compaction.memoryFlush.forceFlushTranscriptBytes;
  return maxBytes > 0 && liveBytes >= maxBytes;
}

export function isTranscriptFull({ agent, bytes }: Snapshot): boolean {
  const { truncateAfterCompaction, maxActiveTranscriptBytes: maxBytes } = agent.compaction;
  return truncateAfterCompaction && Boolean(maxBytes) && bytes >= Number(maxBytes);
}

/** `/compact` retains no messages unless `keepRecentTokens` is set. */
export function planManualCompaction({ agent }: Snapshot, context: MeasuredContext): CompactionPlan | undefined {
  const plan = planCompaction(
    context.view,
    agent.compaction.keepRecentTokens === undefined ? "nothing" : computeKeepTokens(context),
  );
  return plan && (shouldSummarise(plan, context) || hasUnsummarisedSpan(plan.previous)) ? plan : undefined;
}

/** Returns false if the plan replaces only a previous summary that is within its budget. */
export function shouldSummarise({ span, replacedTokens }: CompactionPlan, { budget, ratio }: MeasuredContext): boolean {
  return span.length > 0 || replacedTokens * ratio > budget.summary * 2 + budget.preserved + budget.notes;
}

/** Converts `budget.keepRecent` to estimated tokens, using the provider's count if that is higher. */
function computeKeepTokens({ budget, tokens, size, ratio }: MeasuredContext): number {
  return budget.keepRecent / Math.max(ratio, tokens / size);
}
