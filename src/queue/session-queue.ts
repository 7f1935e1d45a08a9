import type { Coordinator } from "../cluster/coordinator.ts";
import type { Config } from "../config/config.ts";
import type { Clock } from "../platform/clock.ts";
import { describeError } from "../platform/error.ts";
import type { SessionLifecycle } from "../sessions/lifecycle/session-lifecycle.ts";
import type { Session } from "../sessions/session.ts";
import type { SessionLoader } from "../sessions/session-loader.ts";
import type { Input } from "../storage/input.ts";
import { StorageInterruptedError } from "../storage/interrupted-error.ts";
import type { Claim, InboxStore, RecordStore, RowStore, SessionStore } from "../storage/storage.ts";
import { ActiveRun } from "./active-run.ts";
import { type CrashLoopDetector, QUARANTINE_OUTCOME } from "./crash-loop-detector.ts";
import { prepareSession } from "./prepare-session.ts";
import type { QueuedInput, QueuedItem, RunHandler } from "./run-handler.ts";
import { errorToOutcome, type RunAbortedError } from "./run-outcome.ts";
import { RunOutcomeTracker, type TrackerDependencies } from "./run-outcome-tracker.ts";
import { getRunProgress } from "./run-progress.ts";
import type { RunRegistry } from "./run-registry.ts";

export interface QueueDependencies extends TrackerDependencies {
  config: Config;
  storage: InboxStore & SessionStore & RowStore & RecordStore;
  clock: Clock;
  sessionLoader: SessionLoader;
  lifecycle: SessionLifecycle;
  coordinator: Coordinator;
  runs: Pick<RunRegistry, "expectEnd" | "waitForOutcome" | "isRunningRemotely">;
}

interface QueueContext {
  key: string;
  handler: RunHandler;
  crashLoopDetector: CrashLoopDetector;
  /** Wakes the key's current queue: this one may have become idle and been replaced. */
  wake(): void;
  /** Acquires the claim in the key's current queue, and aborts those of `runIds` that are still open. */
  abortWithClaim(reason: RunAbortedError, runIds: string[]): Promise<void>;
  onIdle(): void;
}

export interface TaskOptions {
  /** The task can run without a readable transcript. */
  isReset?: boolean;
  /** The task writes no transcript entries, so it need not wait for an interrupted turn. */
  isUrgent?: boolean;
}

interface Task extends TaskOptions {
  run(session: Session): Promise<void>;
  reject(error: unknown): void;
}

/** Selects the messages to abort. A message must match every field that is set. */
export interface CancelFilter {
  senderId?: string;
  runId?: string;
  beforeRunId?: string;
}

const STORAGE_RETRY_DELAY_MS = 5000;

/** Serial executor for one session key. Processes the inbox in order, and runs tasks between inputs. */
export class SessionQueue {
  readonly tracker: RunOutcomeTracker;
  readonly #dependencies: QueueDependencies;
  readonly #key: string;
  readonly #context: QueueContext;
  readonly #tasks: Task[] = [];
  #activeRun?: { run: ActiveRun; completion: Promise<void> };
  /** Resolves with the error or abort reason that ended the drain early, if any. */
  #drainPromise?: Promise<unknown>;
  #hasClaim = false;
  #hasPendingWork = false;
  #closeReason?: RunAbortedError;
  #cancelRetry?: () => void;

  constructor(dependencies: QueueDependencies, context: QueueContext) {
    const { key, handler, wake } = context;
    this.tracker = new RunOutcomeTracker(dependencies, key, (input) => handler.classifyInput(key, input), wake);
    this.#dependencies = dependencies;
    this.#context = context;
    this.#key = key;
  }

  get isRunning(): boolean {
    return this.#activeRun !== undefined;
  }

  get pendingWork(): Promise<unknown> | undefined {
    return this.#drainPromise ?? this.tracker.pendingWork;
  }

  get drainPromise(): Promise<unknown> | undefined {
    return this.#drainPromise;
  }

  wake(): void {
    this.#hasPendingWork = true;
    this.#drainPromise ??= this.#drain();
  }

  async drainInbox(): Promise<void> {
    this.wake();
    const failure = await this.#drainPromise;
    if (failure !== undefined) throw failure;
  }

  runTask<T>(task: (session: Session) => Promise<T>, options: TaskOptions): Promise<T> {
    return new Promise((resolve, reject) => {
      const run = (session: Session): Promise<void> => task(session).then(resolve, reject);
      this.#tasks[options.isUrgent ? "unshift" : "push"]({ ...options, run, reject });
      this.wake();
    });
  }

  /** Aborts messages, running or waiting, and resolves with their run ids once they have ended. */
  async cancel(reason: RunAbortedError, { runId, beforeRunId, senderId }: CancelFilter): Promise<string[]> {
    const { storage, coordinator, runs } = this.#dependencies;
    const items = await storage.listInbox(this.#key);
    const endIndex =
      beforeRunId === undefined ? items.length : items.findIndex(({ input }) => input.runId === beforeRunId);
    const selectedInputs = this.tracker
      .filterOpenInputs(items.slice(0, Math.max(0, endIndex)))
      .filter((input) => input.runId === (runId ?? input.runId))
      .filter(({ sender }) => sender.id === (senderId ?? sender.id))
      .map((input) => this.#context.handler.classifyInput(this.#key, input))
      .filter(({ command }) => !command || command.message !== undefined);
    const runIds = selectedInputs.map((input) => input.runId);
    const abortDirectly = (): Promise<void> => this.#abortInputs(reason, selectedInputs);
    if (this.#hasClaim) await abortDirectly();
    else {
      await coordinator.cancelRuns(
        { key: this.#key, by: reason.by, runIds },
        {
          abortDirectly,
          abortWithClaim: () => this.#context.abortWithClaim(reason, runIds),
          waitForOutcomes: (signal) => Promise.all(runIds.map((id) => runs.waitForOutcome(this.#key, id, signal))),
        },
      );
    }
    return runIds;
  }

  async cancelIfClaimed(reason: RunAbortedError, runIds: string[]): Promise<void> {
    const items = this.#hasClaim ? await this.#dependencies.storage.listInbox(this.#key) : [];
    const selectedInputs = this.tracker.filterOpenInputs(items).filter(({ runId }) => runIds.includes(runId));
    if (this.#hasClaim) await this.#abortInputs(reason, selectedInputs);
  }

  /** Aborts the running turn and starts no other. The inputs stay in the inbox for the next start. */
  close(reason: RunAbortedError): void {
    this.#closeReason = reason;
    this.#cancelRetry?.();
    this.#activeRun?.run.abort(reason);
  }

  async #abortInputs(reason: RunAbortedError, selectedInputs: Input[]): Promise<void> {
    const activeRun = selectedInputs.some((input) => this.#activeRun?.run.hasInput(input))
      ? this.#activeRun
      : undefined;
    activeRun?.run.abort(reason);
    const pendingInputs = selectedInputs.filter((input) => !activeRun?.run.hasInput(input));
    await this.tracker.endEarly(pendingInputs, errorToOutcome(reason), activeRun?.completion);
    this.#context.wake();
  }

  /** In a cluster, only the gateway that the job queue assigned processes the inbox. Any gateway can run a task. */
  get #canProcessKey(): boolean {
    return this.#tasks.length > 0 || this.#dependencies.coordinator.canProcessKey(this.#key);
  }

  async #drain(): Promise<unknown> {
    // Yields, so that the acknowledgement is sent before the run's first event.
    await new Promise(setImmediate);
    let failure: unknown;
    // Work that arrives while the claim is being released needs a new one.
    while (this.#hasPendingWork && this.#canProcessKey && !this.#closeReason && failure === undefined) {
      await this.#processWithClaim().catch((error: unknown) => {
        failure = error;
        this.#scheduleRetry(error);
      });
    }
    for (const task of this.#tasks.splice(0)) task.reject(this.#closeReason ?? failure);
    this.#drainPromise = undefined;
    if (this.tracker.isEmpty && !this.#closeReason) this.#context.onIdle();
    return this.#closeReason ?? failure;
  }

  async #processWithClaim(): Promise<void> {
    const { storage, coordinator } = this.#dependencies;
    const claim = await storage.acquireClaim(this.#key);
    this.#hasClaim = true;
    try {
      for (let isFirst = true; this.#hasPendingWork && this.#canProcessKey && !this.#closeReason; isFirst = false) {
        this.#hasPendingWork = false;
        const items = await this.#listQueuedItems();
        if (items.length === 0 && this.#tasks.length === 0) continue;
        // Releases the claim between two inputs if a task on another gateway is waiting for it.
        if (!isFirst && this.#tasks.length === 0 && (await coordinator.isClaimRequested(this.#key))) return this.wake();
        if (await this.#processNext(claim, items)) this.#hasPendingWork = true;
      }
    } finally {
      this.#hasClaim = false;
      await claim.release();
    }
  }

  /** Returns the inbox without the commands that skip the queue. */
  async #listQueuedItems(): Promise<QueuedItem[]> {
    const items = await this.tracker.readInbox();
    return items.filter(({ input, outcome }) => outcome || !input.command?.runImmediately);
  }

  /** Processes the next task or input. Returns whether more work may be pending. */
  async #processNext(claim: Claim, items: QueuedItem[]): Promise<boolean> {
    const { sessionLoader, lifecycle } = this.#dependencies;
    const { handler, crashLoopDetector } = this.#context;
    const context = { sessionLoader, lifecycle, handler, crashLoopDetector, tracker: this.tracker, claim, items };
    const {
      session: loadedSession,
      failure,
      isUnreadable,
    } = await prepareSession(context, () => this.#tasks.length > 0);
    if (this.#closeReason) return false;
    if (failure instanceof StorageInterruptedError) throw failure;
    const openInputs = this.tracker.filterOpenInputs(items);
    const [nextInput, ...laterInputs] = openInputs;
    // An input that was aborted during `prepareSession` must be stored first.
    if (failure === undefined && openInputs.length < items.filter(({ outcome }) => !outcome).length) return true;
    // An interrupted turn resumes first, because no entry may separate its tool calls from their results.
    const isMidTurn =
      loadedSession && openInputs.some((input) => getRunProgress(loadedSession.snapshot.entries, input));
    const task = isMidTurn && !this.#tasks[0]?.isUrgent ? undefined : this.#tasks.shift();
    // Only a reset can recover from an unreadable transcript.
    const isReset = task ? task.isReset : nextInput?.command?.resetsSession;
    const session =
      isUnreadable && isReset ? await sessionLoader.loadWithoutTranscript(claim).catch(() => undefined) : loadedSession;
    if (task) await (session ? task.run(session) : task.reject(failure));
    else if (!nextInput) return failure !== undefined && this.#scheduleRetry(failure);
    // A message must not overtake inputs that failed to be stored. A command may, because `/new` can fix the failure.
    else if (session && (failure === undefined || nextInput.command))
      await this.#executeRun(session, nextInput, laterInputs);
    else await this.tracker.endEarly([nextInput], errorToOutcome(failure));
    return true;
  }

  async #executeRun(session: Session, leadInput: QueuedInput, pendingInputs: QueuedInput[]): Promise<void> {
    const run = new ActiveRun(this.#dependencies, this.tracker, leadInput);
    const completion = Promise.withResolvers<void>();
    this.#activeRun = { run, completion: completion.promise };
    try {
      const { handler, crashLoopDetector } = this.#context;
      await crashLoopDetector.runOrQuarantine(this.#key, leadInput, {
        run: () => run.execute(handler, session, pendingInputs),
        quarantine: () => this.#quarantineRun(session, leadInput, pendingInputs),
        entries: session.snapshot.entries,
        signal: run.signal,
      });
    } catch (error) {
      // The run has not failed: it resumes from the stored state, on this gateway or another.
      if (error instanceof StorageInterruptedError) throw error;
      if (!this.#closeReason) await this.tracker.endEarly(run.inputs, errorToOutcome(run.signal.reason ?? error));
    } finally {
      this.#activeRun = undefined;
      completion.resolve();
    }
  }

  /** Ends a run that crashes the process, and those of `pendingInputs` that had joined its turn. */
  async #quarantineRun(session: Session, leadInput: QueuedInput, pendingInputs: QueuedInput[]): Promise<void> {
    const { handler } = this.#context;
    const outcome = QUARANTINE_OUTCOME;
    const runIds = getRunProgress(session.snapshot.entries, leadInput)?.runIds;
    if (!runIds) {
      await handler.quarantineInput(session, { input: leadInput, outcome });
      return this.tracker.announce([{ runId: leadInput.runId, outcome }]);
    }
    await handler.quarantineTurn(session, runIds);
    await this.tracker.endEarly([leadInput, ...pendingInputs.filter(({ runId }) => runIds.includes(runId))], outcome);
  }

  #scheduleRetry(error: unknown): false {
    const { clock, log } = this.#dependencies;
    log.error(
      { key: this.#key },
      `${describeError(error)} The messages stay in the inbox; retrying in ${STORAGE_RETRY_DELAY_MS} ms.`,
    );
    this.#cancelRetry?.();
    this.#cancelRetry = clock.startTimer(STORAGE_RETRY_DELAY_MS, this.#context.wake);
    return false;
  }
}
