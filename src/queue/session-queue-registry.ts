import { describeError, TidemarkError } from "../platform/error.ts";
import { canModifySession, resolveAudience } from "../sessions/audience.ts";
import type { Session } from "../sessions/session.ts";
import type { Fence } from "../storage/fence.ts";
import type { Input, Outcome } from "../storage/input.ts";
import type { AcceptResult } from "../storage/storage.ts";
import { CrashLoopDetector, QUARANTINE_OUTCOME } from "./crash-loop-detector.ts";
import type { QueuedInput, RunHandler } from "./run-handler.ts";
import { RunAbortedError } from "./run-outcome.ts";
import { type CancelFilter, type QueueDependencies, SessionQueue, type TaskOptions } from "./session-queue.ts";

/** Routes inputs and tasks to one `SessionQueue` per key. A queue exists only while its key has work. */
export class SessionQueueRegistry {
  readonly #crashLoopDetector: CrashLoopDetector;
  readonly #getRunHandler: () => RunHandler;
  readonly #dependencies: QueueDependencies;
  readonly #queues = new Map<string, SessionQueue>();
  readonly #blockedKeyPredicates = new Set<(key: string) => boolean>();
  readonly #shutdownController = new AbortController();

  /** `getRunHandler` is first called when there is work, because the handler's services submit work to the queue. */
  constructor(dependencies: QueueDependencies, getRunHandler: () => RunHandler) {
    this.#getRunHandler = getRunHandler;
    this.#crashLoopDetector = new CrashLoopDetector(dependencies, this.#shutdownController.signal);
    this.#dependencies = dependencies;
  }

  /** Resolves once `input` is durable, after which it is guaranteed an outcome. */
  async accept(key: string, input: Input, fence?: Fence): Promise<Exclude<AcceptResult, { status: "full" }>> {
    const { config, storage, coordinator, runs } = this.#dependencies;
    if (this.#blockedKeyPredicates.values().some((isBlocked) => isBlocked(key))) {
      throw new TidemarkError("session_busy", `${key} is being erased, so this message was rejected.`);
    }
    const { cap } = config.messages.queue;
    // `cap + 1` counts the running input, which is still in the inbox. A full queue must not reject /stop or /new.
    const queuedInput = this.#getRunHandler().classifyInput(key, input);
    const limit =
      queuedInput.command?.runImmediately || queuedInput.command?.isInterrupting ? Number.MAX_SAFE_INTEGER : cap + 1;
    const acceptance = await storage.acceptInput(key, input, limit, fence);
    if (acceptance.status === "full") {
      const message = `The queue of ${key} is full (${cap} waiting), so this message was rejected. Send it again later.`;
      throw new TidemarkError("queue_full", message);
    }
    if (acceptance.status === "accepted" || !acceptance.outcome) {
      coordinator.announceInput(key);
      runs.expectEnd({ key, runId: input.runId }, { wasStored: true });
    }
    if (acceptance.status === "accepted") this.#dispatchInput(key, queuedInput);
    // The first attempt may have been stored and then failed its sync, before the queue was woken.
    else if (!acceptance.outcome) {
      this.#abortEarlierInputs(key, queuedInput);
      this.wake(key);
    }
    return acceptance;
  }

  /** Resumes the inputs that an earlier process left in the inbox of `key`. */
  async resume(key: string): Promise<void> {
    const handler = this.#getRunHandler();
    const storedItems = await this.#dependencies.storage.listInbox(key);
    const items = storedItems.map(({ input, outcome }) => ({ input: handler.classifyInput(key, input), outcome }));
    const firstOpenInput = items.find(({ input, outcome }) => !outcome && !input.command?.runImmediately)?.input;
    // Inputs after `firstOpenInput` had not started. /stop is never isolated: it must precede the turn that it stops.
    const wasRunning = (input: QueuedInput): boolean =>
      input.command?.runImmediately ? !input.command.stopsRuns : input === firstOpenInput;
    // Ended inputs are included, because they are not stored yet.
    const interruptedInputs = items.flatMap(({ input, outcome }) => (outcome || wasRunning(input) ? [input] : []));
    if (!this.isBusy(key)) await this.#crashLoopDetector.registerInputs(key, interruptedInputs);
    for (const { input, outcome } of items) {
      if (outcome) this.wake(key);
      else this.#dispatchInput(key, input);
    }
  }

  wake(key: string): void {
    this.#getOrCreateQueue(key).wake();
  }

  /** Resolves when the inbox of `key` is empty. Rejects if the queue fails or closes first. */
  drainInbox(key: string): Promise<void> {
    return this.#getOrCreateQueue(key).drainInbox();
  }

  /** Runs `task` with exclusive access to the session, before any input that has not started. */
  runTask<T>(key: string, task: (session: Session) => Promise<T>, options: TaskOptions = {}): Promise<T> {
    return this.#getOrCreateQueue(key).runTask(task, options);
  }

  cancel(key: string, reason: RunAbortedError, filter: CancelFilter = {}): Promise<string[]> {
    return this.#getOrCreateQueue(key).cancel(reason, filter);
  }

  /** Handles another gateway's cancel request. Does nothing unless this process holds the claim on `key`. */
  async cancelIfClaimed(key: string, reason: RunAbortedError, runIds: string[]): Promise<void> {
    await this.#queues.get(key)?.cancelIfClaimed(reason, runIds);
  }

  isRunning(key: string): boolean {
    return Boolean(this.#queues.get(key)?.isRunning || this.#dependencies.runs.isRunningRemotely(key));
  }

  /** Whether `key` has any pending work, including tasks and commands. */
  isBusy(key: string): boolean {
    return this.getPendingWork(key) !== undefined;
  }

  /** Returns a promise for the current queued or concurrent work of `key`, or undefined if there is none. */
  getPendingWork(key: string): Promise<unknown> | undefined {
    return this.#queues.get(key)?.pendingWork;
  }

  /** Rejects inputs for the keys that match `isBlocked`, until the returned function is called. */
  blockKeys(isBlocked: (key: string) => boolean): () => void {
    this.#blockedKeyPredicates.add(isBlocked);
    return () => this.#blockedKeyPredicates.delete(isBlocked);
  }

  /** Waits for the current drain of the queue of `key`. Returns whether one was in progress. */
  async waitForDrain(key: string): Promise<boolean> {
    const drainPromise = this.#queues.get(key)?.drainPromise;
    await drainPromise;
    return drainPromise !== undefined;
  }

  /** Undefined when no queue has work. */
  get pendingWork(): Promise<unknown> | undefined {
    return this.#queues.values().find((queue) => queue.pendingWork)?.pendingWork;
  }

  close(reason: RunAbortedError): void {
    this.#shutdownController.abort(reason);
    for (const queue of this.#queues.values()) queue.close(reason);
  }

  #dispatchInput(key: string, input: QueuedInput): void {
    const queue = this.#getOrCreateQueue(key);
    const run = input.command?.runImmediately;
    const quarantine = async (): Promise<Outcome> => QUARANTINE_OUTCOME;
    if (run)
      void queue.tracker.runConcurrently(input, () =>
        this.#crashLoopDetector.runOrQuarantine(key, input, { run, quarantine }),
      );
    this.#abortEarlierInputs(key, input);
    queue.wake();
  }

  /** Aborts the messages before `input`, if it is an interrupting command or a message in queue mode `interrupt`. */
  #abortEarlierInputs(key: string, input: QueuedInput): void {
    const { command } = input;
    if (command ? !command.isInterrupting : input.queueMode !== "interrupt") return;
    const { config, log } = this.#dependencies;
    // A sender who may not use /stop in this session interrupts only their own messages.
    const senderId = canModifySession(resolveAudience(config, key), input.sender) ? undefined : input.sender.id;
    this.cancel(key, new RunAbortedError(command ? "stop" : "interrupt"), { beforeRunId: input.runId, senderId }).catch(
      (error: unknown) => log.error({ key }, describeError(error)),
    );
  }

  #getOrCreateQueue(key: string): SessionQueue {
    const existingQueue = this.#queues.get(key);
    if (existingQueue) return existingQueue;
    const queue: SessionQueue = new SessionQueue(this.#dependencies, {
      key,
      handler: this.#getRunHandler(),
      crashLoopDetector: this.#crashLoopDetector,
      wake: () => this.wake(key),
      abortWithClaim: (reason, runIds) =>
        this.runTask(key, () => this.cancelIfClaimed(key, reason, runIds), { isUrgent: true, isReset: true }),
      onIdle: () => this.#queues.get(key) === queue && this.#queues.delete(key),
    });
    if (this.#shutdownController.signal.aborted) queue.close(this.#shutdownController.signal.reason);
    this.#queues.set(key, queue);
    return queue;
  }
}
