import type { MeasuredContext } from "../../context/measured-context.ts";
import { getOverheadWarning } from "../../context/overhead-warning.ts";
import type { FlushScheduler } from "../../memory/flush-scheduler.ts";
import { raceWithAbort } from "../../platform/abortable.ts";
import type { Clock } from "../../platform/clock.ts";
import { describeError } from "../../platform/error.ts";
import type { RunAbortedError } from "../../queue/run-outcome.ts";
import type { Session, Snapshot } from "../../sessions/session.ts";
import type { RowStore } from "../../storage/storage.ts";
import type { CompactionReason } from "../../transcript/entry.ts";
import type { Usage } from "../../transcript/message.ts";
import { collectCandidates } from "../collect-candidates.ts";
import { type CompactionPlan, planCompaction } from "../plan.ts";
import { BackoffTracker } from "./backoff-tracker.ts";
import {
  type CommitDependencies,
  type CompactionResult,
  commitCompaction,
  NO_REDUCTION_RESULT,
  type PendingCompaction,
  STALE_COMPACTION_RESULT,
  type TurnWriter,
} from "./commit-compaction.ts";
import { planAutoCompaction, planManualCompaction, shouldSummarise } from "./compaction-policy.ts";
import type { SummaryWriter } from "./summary-writer.ts";

export interface CompactionSchedulerDependencies extends CommitDependencies {
  storage: RowStore;
  flushes: FlushScheduler;
  clock: Clock;
  summaries: SummaryWriter;
  /** Runs `task` in the queue of `key`, between turns. */
  runInQueue<T>(key: string, task: (session: Session) => Promise<T>): Promise<T>;
  runWithLease<T>(name: string, signal: AbortSignal, task: () => Promise<T>): Promise<T>;
  /** Makes the other gateways call `discardLocal`. */
  broadcastDiscard(key: string, abortReason?: RunAbortedError): void;
}

interface CompactionRequest {
  plan: CompactionPlan;
  reason: CompactionReason;
  runId?: string;
  instructions?: string;
}

/** One compaction, from its plan to its commit. */
interface CompactionJob extends CompactionRequest {
  controller: AbortController;
  /** Aborts when a user starts waiting for the job, which raises the priority of its model calls. */
  priorityBoost: AbortController;
  pendingCompaction?: PendingCompaction;
  /** Resolves when `pendingCompaction` is set or the job has failed. */
  preparation: Promise<void>;
  result: PromiseWithResolvers<CompactionResult>;
}

/** How long a turn waits for a summary before it commits a digest. */
const SUMMARY_WAIT_TIMEOUT_MS = 90_000;

/** Runs at most one background compaction per session. Only the commit runs in the session queue. */
export class CompactionScheduler {
  readonly #dependencies: CompactionSchedulerDependencies;
  readonly #jobs = new Map<string, CompactionJob>();
  readonly #backoff: BackoffTracker;
  #isClosed = false;

  constructor(dependencies: CompactionSchedulerDependencies) {
    this.#dependencies = dependencies;
    this.#backoff = new BackoffTracker(dependencies.clock);
  }

  /** Starts the memory flush and the compaction if they are due. Never throws. */
  async scheduleIfDue(session: Snapshot, runId: string | undefined, cachedContext?: MeasuredContext): Promise<void> {
    const { key } = session;
    const context = cachedContext ?? (await this.#dependencies.measureContext(session).catch(() => undefined));
    if (!context || this.#isClosed) return;
    const contextWarning = getOverheadWarning(context);
    if (contextWarning !== session.row.contextWarning) await this.#storeWarning(key, contextWarning);
    if (this.#isClosed || this.#jobs.has(key) || !context.budget.canSummarize) return;
    this.#dependencies.flushes.scheduleIfDue(session, context);
    const plan = this.#backoff.isBackingOff(key) ? undefined : planAutoCompaction(session, context);
    if (plan) this.#startJob(session, context, { plan, reason: "auto-threshold", runId });
  }

  /** Starts a manual compaction. The session queue continues while `result` is pending. */
  async requestCompaction(session: Session, instructions?: string): Promise<{ result: Promise<CompactionResult> }> {
    if (session.snapshot.entries.length > 0) await this.#dependencies.lifecycle.ensureWritable(session);
    const context = await this.#dependencies.measureContext(session.snapshot);
    const plan = planManualCompaction(session.snapshot, context);
    if (!plan) return { result: Promise.resolve(NO_REDUCTION_RESULT) };
    this.discard(session.key);
    return {
      result: this.#startJob(session.snapshot, context, { plan, reason: "manual", instructions }).result.promise,
    };
  }

  /** For a turn that exceeds the limit: waits for a summary or commits a digest. Returns whether the context shrank. */
  async forceCompaction(
    turn: TurnWriter,
    context: MeasuredContext,
    options: { keepTokens: number; reason: CompactionReason },
  ): Promise<boolean> {
    const { session, signal } = turn;
    const { key, row, audience } = session.snapshot;
    const plan = planCompaction(context.view, options.keepTokens);
    const { canSummarize } = context.budget;
    const canStart = plan && canSummarize && !this.#backoff.isBackingOff(key) && shouldSummarise(plan, context);
    const job =
      this.#jobs.get(key) ?? (canStart && this.#startJob(session.snapshot, context, { plan, reason: options.reason }));
    if (job) {
      job.priorityBoost.abort();
      const cancelTimer = this.#dependencies.clock.startTimer(SUMMARY_WAIT_TIMEOUT_MS, () =>
        job.controller.abort(
          new Error(`Compaction timed out after a turn waited ${SUMMARY_WAIT_TIMEOUT_MS} ms for it.`),
        ),
      );
      await raceWithAbort(job.preparation, signal).finally(cancelTimer);
      if (await this.commitIfReady(session, turn)) return true;
    }
    if (!plan) return false;
    if (canSummarize) this.#dependencies.flushes.flushOncePerCycle(session.snapshot);
    const digest = {
      sessionId: row.sessionId,
      plan,
      reason: options.reason,
      candidates: await collectCandidates(plan, audience),
      usages: [],
    };
    return (await commitCompaction(this.#dependencies, session, digest, turn)).compacted;
  }

  /** Must run in the session queue, and within a turn only between steps, never between a tool call and its result. */
  async commitIfReady(session: Session, turn?: TurnWriter): Promise<boolean> {
    const job = this.#jobs.get(session.key);
    if (!job?.pendingCompaction) return false;
    const result = await commitCompaction(this.#dependencies, session, job.pendingCompaction, turn).catch(
      toFailureResult,
    );
    this.#finishJob(session.key, job, result);
    return result.compacted;
  }

  /** Cancels the compaction of `key`, and its flushes if `abortReason` is set. Returns whether one was running here. */
  discard(key: string, abortReason?: RunAbortedError): boolean {
    this.#dependencies.broadcastDiscard(key, abortReason);
    return this.discardLocal(key, abortReason);
  }

  /** Like `discard`, but only in this process. */
  discardLocal(key: string, abortReason?: RunAbortedError): boolean {
    const job = this.#jobs.get(key);
    this.#backoff.clear(key);
    this.#jobs.delete(key);
    job?.controller.abort(abortReason);
    if (abortReason) {
      this.#dependencies.flushes.abort(key, abortReason);
      job?.result.reject(abortReason);
    } else job?.result.resolve(STALE_COMPACTION_RESULT);
    return job !== undefined;
  }

  getPendingWork(key: string): Promise<unknown> | undefined {
    return this.#jobs.get(key)?.result.promise.catch(() => {});
  }

  /** Undefined when no compaction is running. */
  get pendingWork(): Promise<unknown> | undefined {
    const [key] = this.#jobs.keys();
    return key === undefined ? undefined : this.getPendingWork(key);
  }

  close(abortReason: RunAbortedError): void {
    this.#isClosed = true;
    this.#backoff.clearAll();
    for (const key of this.#jobs.keys()) this.discardLocal(key, abortReason);
  }

  /** `status` reads the warning from the row, so that it need not load sessions or start MCP servers. */
  async #storeWarning(key: string, contextWarning: string | undefined): Promise<void> {
    const { storage, log } = this.#dependencies;
    await storage
      .updateSessionStoreEntry(key, (row) => ({ ...row, contextWarning }))
      .catch((error: unknown) => log.warn({ key }, `Could not store contextWarning: ${describeError(error)}`));
  }

  #startJob(session: Snapshot, context: MeasuredContext, request: CompactionRequest): CompactionJob {
    const { key, agent } = session;
    const { clock, runInQueue, runWithLease } = this.#dependencies;
    const [controller, priorityBoost] = [new AbortController(), new AbortController()];
    const onTimeout = (): void => controller.abort(new Error("Compaction exceeded compaction.timeoutSeconds."));
    const cancelTimer =
      agent.compaction.timeoutSeconds > 0 ? clock.startTimer(agent.compaction.timeoutSeconds, onTimeout) : undefined;
    const onError = (error: unknown): void => this.#finishJob(key, job, toFailureResult(error));
    const { signal } = controller;
    const prepareCompaction = (): Promise<PendingCompaction> =>
      raceWithAbort(this.#prepareCompaction(session, context, request, signal, priorityBoost), signal);
    const preparation = runWithLease(`compaction ${key}`, signal, prepareCompaction)
      .then((pendingCompaction) => {
        job.pendingCompaction = pendingCompaction;
        runInQueue(key, (currentSession) => this.commitIfReady(currentSession)).catch(onError);
      }, onError)
      .finally(cancelTimer);
    const job: CompactionJob = { ...request, controller, priorityBoost, preparation, result: Promise.withResolvers() };
    // Only a manual compaction has a caller that awaits `result`.
    job.result.promise.catch(() => {});
    this.#jobs.set(key, job);
    return job;
  }

  async #prepareCompaction(
    session: Snapshot,
    context: MeasuredContext,
    request: CompactionRequest,
    signal: AbortSignal,
    priorityBoost: AbortController,
  ): Promise<PendingCompaction> {
    const { flushes, summaries } = this.#dependencies;
    const { key } = session;
    // The flush runs first, so that the new context has its notes. With a waiting turn, the wait for it is short.
    flushes.flushOncePerCycle(session);
    if (request.reason === "manual") flushes.boostPriority(key);
    await raceWithAbort(flushes.waitForFlushes(key), priorityBoost.signal).catch(() =>
      flushes.waitForFlushesWithTimeout(key),
    );
    if (request.reason === "manual") priorityBoost.abort();
    signal.throwIfAborted();
    const usages: Usage[] = [];
    const targetTokens = context.budget.summary / context.ratio;
    const modelSummary = await summaries.summarisePlan({
      ...request,
      session,
      targetTokens,
      signal,
      priorityBoost: priorityBoost.signal,
      usages,
    });
    return {
      ...request,
      sessionId: session.row.sessionId,
      modelSummary,
      candidates: await collectCandidates(request.plan, session.audience),
      usages,
    };
  }

  #finishJob(key: string, job: CompactionJob, result: CompactionResult): void {
    if (this.#jobs.get(key) !== job) return;
    this.#jobs.delete(key);
    job.result.resolve(result);
    const { log, runInQueue } = this.#dependencies;
    if (result.compacted) this.#backoff.clear(key);
    if (result.compacted || result === STALE_COMPACTION_RESULT || job.reason === "manual") return;
    const retry = (): void =>
      void runInQueue(key, (session) => this.scheduleIfDue(session.snapshot, job.runId)).catch(() => {});
    log.warn({ key }, `Compaction backs off for ${this.#backoff.recordFailure(key, retry) / 1000} s. ${result.reason}`);
  }
}

function toFailureResult(error: unknown): CompactionResult {
  return { compacted: false, reason: describeError(error), hasFailed: true };
}
