import { isBranchOverFlushLimit } from "../compaction/background/compaction-policy.ts";
import type { Config } from "../config/config.ts";
import type { MeasuredContext } from "../context/measured-context.ts";
import { OFFLINE_MODEL_REF } from "../models/providers/offline-model.ts";
import { raceWithAbort } from "../platform/abortable.ts";
import { type Clock, DAY_MS } from "../platform/clock.ts";
import { isFutureTimestamp } from "../platform/clock-step-filter.ts";
import { describeError } from "../platform/error.ts";
import type { Log } from "../platform/log.ts";
import { toExcerpt } from "../platform/text.ts";
import { waitWithTimeout } from "../platform/wait-with-timeout.ts";
import { isShutdown, type RunAbortedError } from "../queue/run-outcome.ts";
import { getClientPolicy } from "../sessions/input-policy.ts";
import { iterateEntries } from "../sessions/lifecycle/past-sessions.ts";
import { addUsageToRow } from "../sessions/row-changes.ts";
import type { Snapshot } from "../sessions/session.ts";
import type { SessionLoader } from "../sessions/session-loader.ts";
import { type Fence, ignoreStaleWrite } from "../storage/fence.ts";
import { parseAgentId } from "../storage/key.ts";
import type { RecordChange } from "../storage/records.ts";
import type { HistoryStore, RecordStore, RowStore } from "../storage/storage.ts";
import { readLiveBranch } from "../transcript/live-branch.ts";
import { isIncompleteReply, isOpenClawGenerated } from "../transcript/message.ts";
import { type FlushResult, parseFlushStatus } from "./flush-result.ts";
import type { FlushTask } from "./run-flush.ts";

export interface FlushSchedulerDependencies {
  config: Config;
  storage: HistoryStore & RowStore & RecordStore;
  sessionLoader: SessionLoader;
  clock: Clock;
  log: Log;
  runWithLease(name: string, signal: AbortSignal, task: () => Promise<void>): Promise<void>;
  runFlush(task: FlushTask): Promise<void>;
}

interface RunningFlush {
  key: string;
  /** Identifies the conversation: a successor transcript keeps this value, and a reset changes it. */
  sessionStartedAt: number | undefined;
  controller: AbortController;
  priorityBoost: AbortController;
  completion: Promise<void>;
}

interface ResetFlushOptions {
  attemptCount: number;
  isResumed?: boolean;
}

const FLUSH_TIMEOUT_MS = 5 * 60_000;
/** How long a turn waits for a running flush. Notes that are saved later are appended. */
const FLUSH_WAIT_TIMEOUT_MS = 2000;
/** A reset's flush may be what crashes the process, so it is abandoned before any run would be quarantined. */
const MAX_FLUSH_ATTEMPTS = 3;
const FLUSH_RECORD_TTL_MS = 30 * DAY_MS;

/** Runs memory flushes in the background: once per compaction cycle, and at a reset. */
export class FlushScheduler {
  readonly #dependencies: FlushSchedulerDependencies;
  readonly #runningFlushes = new Set<RunningFlush>();
  /** Keys whose notes were saved after the memory injection that should have included them. */
  readonly #keysWithLateNotes = new Set<string>();
  #closeReason?: RunAbortedError;

  constructor(dependencies: FlushSchedulerDependencies) {
    this.#dependencies = dependencies;
  }

  scheduleIfDue(session: Snapshot, { tokens, budget }: Pick<MeasuredContext, "tokens" | "budget">): void {
    // After a failure, the next attempt is the one just before the compaction.
    if (!session.agent.compaction.enabled || parseFlushStatus(session.row.memoryFlushResult) === "failed") return;
    if (tokens > budget.flushThreshold || isBranchOverFlushLimit(session)) this.flushOncePerCycle(session);
  }

  /** Called before every compaction, so that a turn that skips past the soft threshold still gets a flush. */
  flushOncePerCycle(session: Snapshot): void {
    const { key, row } = session;
    const isRunning = this.#listFlushes(key).some(({ sessionStartedAt }) => sessionStartedAt === row.sessionStartedAt);
    if (!isRunning && row.memoryFlushCompactionCount !== (row.compactionCount ?? 0)) this.#startFlush(session);
  }

  flushBeforeReset(session: Snapshot): void {
    const { memoryFlushAt = 0 } = session.row;
    const lastFlushAt = isFutureTimestamp(memoryFlushAt, this.#dependencies.clock.now()) ? 0 : memoryFlushAt;
    const hasUnsavedTurn = session.entries.some((entry) => {
      if (entry.type !== "message" || entry.message.role !== "assistant") return false;
      return (
        !isIncompleteReply(entry.message) &&
        !isOpenClawGenerated(entry.message) &&
        Date.parse(entry.timestamp) > lastFlushAt
      );
    });
    if (hasUnsavedTurn) this.#startFlush(session, { attemptCount: 0 });
  }

  /** Resumes the reset flushes that an earlier process did not finish. */
  async resume(onlyKey?: string): Promise<void> {
    const { storage, config, sessionLoader, log } = this.#dependencies;
    for (const record of await storage.records.list("flush", onlyKey)) {
      const { key, id, value } = record;
      if (!config.agents.has(parseAgentId(key)) || this.#listFlushes(key).length > 0) continue;
      try {
        if (value.tries >= MAX_FLUSH_ATTEMPTS)
          throw new Error(`the process exited during ${value.tries} attempts (maximum ${MAX_FLUSH_ATTEMPTS})`);
        const entries = await readLiveBranch(iterateEntries(storage.walkBranch(key, undefined, id)));
        const storedSession = { row: value.row, entries, bytes: 0, liveBytes: 0 };
        const session = { ...sessionLoader.createSnapshot(key, storedSession), audience: value.audience };
        if (entries.length > 0 && this.#startFlush(session, { attemptCount: value.tries, isResumed: true })) continue;
      } catch (error) {
        log.warn({ key }, `Memory flush of session ${id} abandoned: ${describeError(error)}`);
      }
      await this.#changeRecords({ drop: [record] });
    }
  }

  async waitForFlushes(key: string): Promise<void> {
    await Promise.all(this.#listFlushes(key).map(({ completion }) => completion));
  }

  /** Raises the priority of the model calls of the flushes of `key`, because a user is waiting. */
  boostPriority(key: string): void {
    for (const flush of this.#listFlushes(key)) flush.priorityBoost.abort();
  }

  async waitForFlushesWithTimeout(key: string): Promise<void> {
    if (this.#listFlushes(key).length > 0)
      await waitWithTimeout(FLUSH_WAIT_TIMEOUT_MS, this.waitForFlushes(key), this.#dependencies.clock);
  }

  /** Returns and clears whether `key` has notes not yet injected. A first turn waits briefly for running flushes. */
  async takeLateNotes(key: string, isFirstTurn: boolean): Promise<boolean> {
    if (isFirstTurn) await this.waitForFlushesWithTimeout(key);
    return this.#keysWithLateNotes.delete(key);
  }

  abort(key: string, abortReason: RunAbortedError): void {
    for (const flush of this.#listFlushes(key)) flush.controller.abort(abortReason);
  }

  getPendingWork(key: string): Promise<void> | undefined {
    return this.#listFlushes(key)[0]?.completion;
  }

  get pendingWork(): Promise<void> | undefined {
    return this.#runningFlushes.values().next().value?.completion;
  }

  close(abortReason: RunAbortedError): void {
    this.#closeReason = abortReason;
    for (const flush of this.#runningFlushes) flush.controller.abort(abortReason);
  }

  #listFlushes(key: string): RunningFlush[] {
    return this.#runningFlushes.size === 0 ? [] : [...this.#runningFlushes].filter((flush) => flush.key === key);
  }

  /** Returns whether a flush was started. `resetOptions` is set for a session that has ended. */
  #startFlush(session: Snapshot, resetOptions?: ResetFlushOptions): boolean {
    if (!getClientPolicy(session).runsAgent || !session.agent.compaction.memoryFlush.enabled) return false;
    const { key, row } = session;
    const [controller, priorityBoost] = [new AbortController(), new AbortController()];
    const cancelTimer = this.#dependencies.clock.startTimer(FLUSH_TIMEOUT_MS, () =>
      controller.abort(new Error(`Memory flush timed out after ${FLUSH_TIMEOUT_MS} ms.`)),
    );
    if (this.#closeReason) controller.abort(this.#closeReason);
    const fence = { session: { key, sessionId: row.sessionId }, leaseName: resetOptions && getLeaseName(session) };
    const task = {
      session,
      signal: controller.signal,
      priorityBoost: priorityBoost.signal,
      fence,
      usages: [],
      savedCount: 0,
    };
    const completion = (resetOptions ? this.#runForReset(task, resetOptions) : this.#runAndStoreResult(task, false))
      .catch((error: unknown) =>
        isShutdown(error) ? undefined : this.#dependencies.log.error({ key }, describeError(error)),
      )
      .finally(() => {
        cancelTimer();
        this.#runningFlushes.delete(flush);
      });
    const flush: RunningFlush = { key, sessionStartedAt: row.sessionStartedAt, controller, priorityBoost, completion };
    this.#runningFlushes.add(flush);
    return true;
  }

  #runForReset(task: FlushTask, { attemptCount, isResumed }: ResetFlushOptions): Promise<void> {
    const { key, row } = task.session;
    const { records } = this.#dependencies.storage;
    return this.#dependencies.runWithLease(getLeaseName(task.session), task.signal, async () => {
      // Another gateway may have finished this flush while it held the lease.
      if (isResumed && !(await records.list("flush", key)).some(({ id }) => id === row.sessionId)) return;
      await this.#runWithRecord(task, attemptCount);
    });
  }

  /** An ended session has no later turn to trigger the flush, so a durable record tracks it until it has run. */
  async #runWithRecord(task: FlushTask, attemptCount: number): Promise<void> {
    const { key, row, audience } = task.session;
    const record = { kind: "flush", key, id: row.sessionId } as const;
    const expiresAt = this.#dependencies.clock.now() + FLUSH_RECORD_TTL_MS;
    const storeAttemptCount = (attemptCount: number): Promise<void> =>
      this.#changeRecords(
        { put: [{ ...record, value: { row, audience, tries: attemptCount }, expiresAt }] },
        task.fence,
      );
    await storeAttemptCount(attemptCount + 1);
    try {
      await this.#runAndStoreResult(task, true);
    } finally {
      await (isShutdown(task.signal.reason)
        ? storeAttemptCount(attemptCount)
        : this.#changeRecords({ drop: [record] }, { leaseName: task.fence.leaseName }));
    }
  }

  async #changeRecords(change: RecordChange, fence?: Fence): Promise<void> {
    const { storage, log } = this.#dependencies;
    await storage.records
      .change(change, fence)
      .catch(ignoreStaleWrite)
      .catch((error: unknown) => log.error({}, describeError(error)));
  }

  async #runAndStoreResult(task: FlushTask, hasSessionEnded: boolean): Promise<void> {
    const { storage, clock, log } = this.#dependencies;
    const { key, row } = task.session;
    const memoryFlushAt = clock.now();
    const cycle = row.compactionCount ?? 0;
    const memoryFlushResult = await this.#attemptFlush(task);
    const status = parseFlushStatus(memoryFlushResult);
    log[status === "failed" ? "warn" : "info"]({ key }, `Memory flush: ${memoryFlushResult}`);
    await storage.updateSessionStoreEntry(key, (currentRow) => {
      const isSameConversation =
        !hasSessionEnded &&
        (currentRow.sessionStartedAt === row.sessionStartedAt || currentRow.sessionId === row.sessionId);
      if (task.savedCount > 0 && (!isSameConversation || currentRow.compactionCount !== row.compactionCount))
        this.#keysWithLateNotes.add(key);
      if (!isSameConversation || (status === "skipped" && currentRow.memoryFlushResult === memoryFlushResult))
        return currentRow;
      const completionFields = (status === "written" || status === "nothing") && {
        memoryFlushAt,
        memoryFlushCompactionCount: cycle,
      };
      return { ...addUsageToRow(currentRow, task.usages), ...completionFields, memoryFlushResult };
    });
  }

  async #attemptFlush(task: FlushTask): Promise<FlushResult> {
    const { agent } = task.session;
    if (agent.workspaceAccess !== "rw") return "skipped: the workspace is read-only";
    try {
      task.signal.throwIfAborted();
      await raceWithAbort(this.#dependencies.runFlush(task), task.signal);
    } catch (error) {
      if (isShutdown(error)) throw error;
      if (task.savedCount === 0) return `failed: ${toExcerpt(describeError(error), 200)}`;
    }
    if (task.modelRef === OFFLINE_MODEL_REF)
      return "incomplete: the offline model saves only messages that start like a rule";
    return task.savedCount > 0 ? "written" : "nothing";
  }
}

function getLeaseName({ key, row }: Snapshot): string {
  return `flush ${key} ${row.sessionId}`;
}
