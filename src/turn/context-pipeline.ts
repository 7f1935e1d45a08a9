import type { TurnWriter } from "../compaction/background/commit-compaction.ts";
import { isTranscriptFull } from "../compaction/background/compaction-policy.ts";
import type { MeasuredContext } from "../context/measured-context.ts";
import { planPruning } from "../context/pruning.ts";
import { createTrimEntry } from "../context/trim.ts";
import type { MemoryInjector } from "../memory/memory-injection.ts";
import type { Model } from "../models/model.ts";
import { type ClassifiedInput, getClientPolicy } from "../sessions/input-policy.ts";
import type { SessionLifecycle } from "../sessions/lifecycle/session-lifecycle.ts";
import { buildNoticeEntries } from "../sessions/notices.ts";
import type { Session } from "../sessions/session.ts";
import type { RecordStore } from "../storage/storage.ts";
import type { Tool } from "../tools/tool.ts";
import type { EntryDraft } from "../transcript/entry.ts";
import type { ContextFitter, ContextFitterDependencies } from "./context-fitter.ts";

interface ContextPipelineDependencies extends Omit<ContextFitterDependencies, "log"> {
  storage: RecordStore;
  lifecycle: SessionLifecycle;
  memory: MemoryInjector;
  contextFitter: ContextFitter;
}

/**
 * The ordered steps that prepare a context, for turns and for external loops.
 *
 * 1. `prepareSession`, before new messages are stored: start or reset the session, inject memory, inject notices.
 * 2. `prepareRequest`, before each model request: commit a ready compaction, prune, fit, schedule a compaction.
 */
export class ContextPipeline {
  readonly #dependencies: ContextPipelineDependencies;

  constructor(dependencies: ContextPipelineDependencies) {
    this.#dependencies = dependencies;
  }

  /** Returns the entries to store before the new messages. Only an `input` can reset the session. */
  async prepareSession(
    session: Session,
    input?: ClassifiedInput,
    notify?: (text?: string) => void,
  ): Promise<EntryDraft[]> {
    const { lifecycle, memory, storage } = this.#dependencies;
    if (input) await lifecycle.startIsolatedSession(session, input);
    const resetNotice = input && (await lifecycle.resetIfExpired(session, input));
    notify?.(resetNotice);
    const transcriptNotice = await lifecycle.ensureWritable(session);
    notify?.(transcriptNotice);
    // No entry may separate a tool call from its result.
    const startsWithToolResult = input?.program?.messages?.[0]?.message.role === "toolResult";
    if (startsWithToolResult || !getClientPolicy(session.snapshot).runsAgent) return [];
    return [
      ...(await memory.buildUpdateEntries(session.snapshot)),
      ...(await buildNoticeEntries(storage.records, session.snapshot)),
    ];
  }

  /** `runId` is the run that receives the notice of a compaction scheduled here. */
  async prepareRequest(
    writer: TurnWriter,
    model: Model,
    { runId, isMidTurn }: { runId: string; isMidTurn: boolean },
  ): Promise<MeasuredContext<Tool>> {
    const { contextBuilder, contextFitter, compactions } = this.#dependencies;
    const { session } = writer;
    const shouldCheckBudget = !isMidTurn || session.snapshot.agent.compaction.midTurnPrecheck.enabled;
    await compactions.commitIfReady(session, writer);
    let context = await this.#pruneContext(writer, await contextBuilder.measure(session.snapshot, model));
    if (shouldCheckBudget && context.tokens > context.budget.limit)
      context = await contextFitter.fitContext(writer, model);
    // Otherwise a compaction is scheduled when the turn ends.
    if (isMidTurn ? shouldCheckBudget : isTranscriptFull(session.snapshot))
      await compactions.scheduleIfDue(session.snapshot, runId, context);
    return context;
  }

  async #pruneContext(writer: TurnWriter, context: MeasuredContext<Tool>): Promise<MeasuredContext<Tool>> {
    const { contextBuilder, clock } = this.#dependencies;
    const pressure = { size: context.size, window: context.budget.window / context.ratio, now: clock.now() };
    const trims = planPruning(context.view.items, writer.session.snapshot.agent.contextPruning, pressure);
    if (!trims) return context;
    await writer.commit({ entries: [createTrimEntry(trims)] });
    return contextBuilder.measure(writer.session.snapshot, context.model);
  }
}
