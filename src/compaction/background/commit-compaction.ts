import type { Config } from "../../config/config.ts";
import type { MeasuredContext } from "../../context/measured-context.ts";
import { formatNotes, formatPins } from "../../memory/format-memory.ts";
import type { MemoryInjector } from "../../memory/memory-injection.ts";
import type { Model } from "../../models/model.ts";
import type { Log } from "../../platform/log.ts";
import { formatCount } from "../../platform/text.ts";
import type { EngineEvent } from "../../queue/events.ts";
import type { SessionLifecycle } from "../../sessions/lifecycle/session-lifecycle.ts";
import { addUsageToRow } from "../../sessions/row-changes.ts";
import { canSend } from "../../sessions/send-policy.ts";
import type { Session, SessionWriteDraft, Snapshot } from "../../sessions/session.ts";
import type { SessionLoader } from "../../sessions/session-loader.ts";
import type { CompactionEntry, CompactionReason } from "../../transcript/entry.ts";
import { findLatestCompaction, selectLiveBranch } from "../../transcript/live-branch.ts";
import type { Usage } from "../../transcript/message.ts";
import type { PreservationCandidates } from "../collect-candidates.ts";
import { composeSummary, hasUnsummarisedSpan } from "../compose-summary.ts";
import type { CompactionPlan } from "../plan.ts";

export interface CommitDependencies {
  config: Config;
  sessionLoader: SessionLoader;
  lifecycle: SessionLifecycle;
  memory: MemoryInjector;
  log: Log;
  measureContext(session: Snapshot, model?: Model): Promise<MeasuredContext>;
  emit(event: EngineEvent): void;
}

/** The running turn, through which a compaction is written so that its entry and notice belong to that turn's run. */
export interface TurnWriter {
  readonly session: Session;
  readonly signal: AbortSignal;
  readonly model?: Model;
  commit(batch: SessionWriteDraft): Promise<void>;
  notify(text: string): void;
}

export interface PendingCompaction {
  /** The id of the transcript that `plan` refers to. */
  sessionId: string;
  /** The run that triggered the compaction, and under whose id the notice is sent. */
  runId?: string;
  plan: CompactionPlan;
  reason: CompactionReason;
  /** Undefined for a digest. */
  modelSummary?: string;
  candidates: PreservationCandidates;
  usages: Usage[];
}

interface CompactionSuccess {
  compacted: true;
  summary: string;
  firstKeptEntryId: string;
  tokensBefore: number;
  tokensAfter: number;
}

export type CompactionResult = CompactionSuccess | { compacted: false; reason: string; hasFailed?: true };

export const NO_REDUCTION_RESULT: CompactionResult = {
  compacted: false,
  reason: "It would not have made the context smaller.",
};
export const STALE_COMPACTION_RESULT: CompactionResult = {
  compacted: false,
  reason: "The conversation was reset or changed meanwhile.",
};

/** Appends a compaction under the current leaf, if it still applies and makes the context smaller. */
export async function commitCompaction(
  { config, sessionLoader, lifecycle, memory, log, measureContext, emit }: CommitDependencies,
  session: Session,
  pendingCompaction: PendingCompaction,
  turn?: TurnWriter,
): Promise<CompactionResult> {
  const { plan, reason, modelSummary, candidates, usages } = pendingCompaction;
  const { entries, row, agent, key } = session.snapshot;
  const lastReplacedIndex = entries.findIndex((entry) => entry.id === plan.lastReplacedId);
  const isCurrent =
    row.sessionId === pendingCompaction.sessionId && findLatestCompaction(entries)?.id === plan.previous?.id;
  if (!isCurrent || (plan.lastReplacedId !== undefined && lastReplacedIndex < 0)) return STALE_COMPACTION_RESULT;
  if (reason === "manual" && modelSummary === undefined && plan.span.length === 0) return NO_REDUCTION_RESULT;

  const oldContext = await measureContext(session.snapshot, turn?.model);
  const { budget, ratio } = oldContext;
  const { pins, briefed } = await memory.readState(session.snapshot);
  const notes = formatNotes(await memory.readRecentNotes(session.snapshot, oldContext));
  const {
    text: summary,
    sections,
    preservedContext,
    unsummarisedFrom,
  } = composeSummary({ plan, modelSummary, candidates, notes, pins: formatPins(pins) }, agent.compaction, {
    summary: budget.summary / ratio,
    preserved: budget.preserved / ratio,
  });
  const id = sessionLoader.createEntryId();
  const firstKeptEntryId = entries.slice(lastReplacedIndex + 1).find((entry) => entry.type !== "compaction")?.id ?? id;
  const entryFields = { type: "compaction", id, summary, firstKeptEntryId, tokensBefore: oldContext.tokens } as const;
  const candidateEntry: CompactionEntry = { ...entryFields, parentId: null, timestamp: "" };
  const newContext = await measureContext(
    { ...session.snapshot, entries: selectLiveBranch([...entries, candidateEntry]) },
    oldContext.model,
  );
  // A requested summary may be longer than the digest that it replaces.
  const replacesDigest = reason === "manual" && modelSummary !== undefined && hasUnsummarisedSpan(plan.previous);
  if (newContext.size >= oldContext.size && !(replacesDigest && newContext.tokens <= budget.threshold))
    return NO_REDUCTION_RESULT;

  const tokensAfter = Math.min(newContext.tokens, Math.floor((oldContext.tokens * newContext.size) / oldContext.size));
  const { readFiles, modifiedFiles, ...carried } = preservedContext;
  const compaction = {
    reason,
    tokensAfter,
    sessionId: row.sessionId,
    sessionFile: row.sessionFile,
    carried,
    unsummarisedFrom,
  };
  await (turn ?? session).commit({
    entries: [{ ...entryFields, details: { readFiles, modifiedFiles, tidemark: { compaction, sections, briefed } } }],
    row: (currentRow) => ({
      ...addUsageToRow(currentRow, usages),
      compactionCount: (currentRow.compactionCount ?? 0) + 1,
      totalTokens: tokensAfter,
      totalTokensFresh: false,
    }),
  });
  if (agent.compaction.truncateAfterCompaction) await lifecycle.continueInSuccessor(session);

  const result: CompactionSuccess = {
    compacted: true,
    summary,
    firstKeptEntryId,
    tokensBefore: oldContext.tokens,
    tokensAfter,
  };
  log.info(
    { key, reason, isDigest: modelSummary === undefined, tokensBefore: oldContext.tokens, tokensAfter },
    "Compacted.",
  );
  emit({ type: "session", key, change: "compact" });
  const text = reason !== "manual" && formatNotice(session.snapshot, result, modelSummary === undefined);
  if (text && turn) turn.notify(text);
  else if (text && pendingCompaction.runId && canSend(config.session.sendPolicy, session.snapshot)) {
    emit({ type: "notice", key, runId: pendingCompaction.runId, text });
  }
  return result;
}

/** Undefined unless the session is verbose or `compaction.notifyUser` is set. */
function formatNotice({ row, agent }: Snapshot, result: CompactionSuccess, isDigest: boolean): string | undefined {
  if ((row.verboseLevel ?? agent.verboseDefault) === "off" && !agent.compaction.notifyUser) return undefined;
  const tokenChange = `${formatCount(result.tokensBefore)} → ${formatCount(result.tokensAfter)} tokens`;
  const digestSuffix = isDigest ? ", with a digest until a summary can be made" : "";
  return `🧹 Auto-compaction complete (count ${row.compactionCount}, ${tokenChange}${digestSuffix}).`;
}
