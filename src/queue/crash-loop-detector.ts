import { setTimeout as sleep } from "node:timers/promises";
import { raceWithAbort } from "../platform/abortable.ts";
import { type Clock, DAY_MS } from "../platform/clock.ts";
import { describeError, TidemarkError } from "../platform/error.ts";
import type { Log } from "../platform/log.ts";
import { ignoreStaleWrite } from "../storage/fence.ts";
import type { Input, Outcome } from "../storage/input.ts";
import type { RecoveryAttempts } from "../storage/records.ts";
import type { RecordStore, RowStore } from "../storage/storage.ts";
import type { Entry } from "../transcript/entry.ts";
import { isShutdown } from "./run-outcome.ts";
import { getRunProgress } from "./run-progress.ts";

/** After this many recovery attempts that ended in a crash, the interrupted runs execute one at a time. */
const MAX_CONCURRENT_ATTEMPTS = 2;
const MAX_ISOLATED_ATTEMPTS = 3;
/** Maximum time for which an isolated run blocks the others. It doubles per attempt, to isolate late crashes too. */
const ISOLATION_TIMEOUT_MS = 30_000;
/** Time for all session queues to load their sessions and enqueue before the first waiter is admitted. */
const ENQUEUE_DELAY_MS = 100;
const RECORD_TTL_MS = 30 * DAY_MS;

const LOAD_QUARANTINED_MESSAGE =
  "Tidemark crashed or was killed each time it loaded this conversation, and no longer loads it. Fix the cause, such as insufficient memory, and restart Tidemark, or start a new conversation: /new";

export const QUARANTINE_OUTCOME: Outcome = {
  kind: "failed",
  errorKind: "unknown",
  error:
    "This message was set aside, because Tidemark crashed or was killed each time it worked on it. The conversation goes on without it.",
};

interface DetectorDependencies {
  storage: RecordStore & RowStore;
  clock: Clock;
  log: Log;
}

/** A run, or the load of a session under a synthetic `runId`. */
type RecoveryTarget = Pick<Input, "runId" | "receivedAt"> & { isLoad?: true };

interface AttemptOptions<T> {
  run(): Promise<T>;
  quarantine(): Promise<T>;
  /** The session's live branch, which may contain the run's reply. */
  entries?: readonly Entry[];
  signal?: AbortSignal;
}

interface RecoveryState extends RecoveryAttempts {
  key: string;
  input: RecoveryTarget;
}

/**
 * Detects which of the previous process's unfinished runs, or loads of their sessions, crashes the process. Each
 * attempt is persisted before it starts, so only recovery incurs the write. Only a crash during an isolated attempt
 * counts toward quarantine.
 */
export class CrashLoopDetector {
  readonly #dependencies: DetectorDependencies;
  readonly #states = new Map<string, RecoveryState>();
  readonly #loads = new Map<string, RecoveryTarget>();
  readonly #shutdownSignal: AbortSignal;
  readonly #waiters = new Map<RecoveryState, () => void>();
  #isIsolating = false;
  #isolatedState?: RecoveryState;

  constructor(dependencies: DetectorDependencies, shutdownSignal: AbortSignal) {
    this.#dependencies = dependencies;
    this.#shutdownSignal = shutdownSignal;
    shutdownSignal.addEventListener("abort", () => this.#grantLoadRetry());
  }

  async registerInputs(key: string, inputs: readonly Input[]): Promise<void> {
    const [firstInput] = inputs;
    if (!firstInput) return;
    const records = await this.#dependencies.storage.records.list("recovery", key);
    const loadTarget = { runId: await this.#getLoadId(key), receivedAt: firstInput.receivedAt, isLoad: true } as const;
    this.#loads.set(key, loadTarget);
    for (const input of [loadTarget, ...inputs]) {
      const { tries = 0, alone = 0 } = records.find(({ id }) => id === input.runId)?.value ?? {};
      this.#states.set(buildStateId(key, input), { key, input, tries, alone });
      if (tries >= MAX_CONCURRENT_ATTEMPTS) this.#isIsolating = true;
    }
  }

  /** Calls `run`, or `quarantine` if the run has used all its recovery attempts. */
  async runOrQuarantine<T>(
    key: string,
    input: Input,
    { run, quarantine, entries, signal }: AttemptOptions<T>,
  ): Promise<T> {
    const hasReply = (): boolean => getRunProgress(entries ?? [], input)?.finalReply !== undefined;
    if (!this.#hasExceededAttempts(key, input, hasReply)) return this.#runGuarded(key, input, run, signal);
    const result = await quarantine();
    await this.#clearState(key, input);
    return result;
  }

  /** Calls `loadSession`. After `MAX_ISOLATED_ATTEMPTS` crashes, throws instead until `key` has a new session id. */
  async guardLoad<T>(key: string, loadSession: () => Promise<T>): Promise<T> {
    const loadTarget = this.#loads.get(key);
    if (!loadTarget) return loadSession();
    if (this.#hasExceededAttempts(key, loadTarget)) {
      if (loadTarget.runId === (await this.#getLoadId(key)))
        throw new TidemarkError("storage_failed", LOAD_QUARANTINED_MESSAGE);
      await this.#clearState(key, loadTarget);
    }
    this.#loads.delete(key);
    return this.#runGuarded(key, loadTarget, loadSession);
  }

  /** A run whose reply is stored only needs to be retired, and gets one extra attempt. */
  #hasExceededAttempts(key: string, input: RecoveryTarget, hasReply = (): boolean => false): boolean {
    const isolatedAttemptCount = this.#states.get(buildStateId(key, input))?.alone ?? 0;
    return (
      isolatedAttemptCount > MAX_ISOLATED_ATTEMPTS || (isolatedAttemptCount === MAX_ISOLATED_ATTEMPTS && !hasReply())
    );
  }

  async #clearState(key: string, input: RecoveryTarget): Promise<void> {
    this.#states.delete(buildStateId(key, input));
    if (this.#states.size === 0) this.#isIsolating = false;
    await this.#saveState({ key, input, tries: 0, alone: 0 });
  }

  /** Calls `operation`. For an interrupted run, first waits for isolation if required and persists the attempt. */
  #runGuarded<T>(
    key: string,
    input: RecoveryTarget,
    operation: () => Promise<T>,
    signal = this.#shutdownSignal,
  ): Promise<T> {
    const state = this.#states.get(buildStateId(key, input));
    return state ? this.#runAttempt(state, signal, operation) : operation();
  }

  async #getLoadId(key: string): Promise<string> {
    return `load ${(await this.#dependencies.storage.getRow(key))?.sessionId}`;
  }

  /**
   * Allows each quarantined load one retry after a graceful shutdown, because the operator may have fixed the cause. A
   * crash allows none, or two unloadable sessions would crash the process alternately.
   */
  #grantLoadRetry(): void {
    for (const state of this.#states.values())
      if (state.input.isLoad && state.alone >= MAX_ISOLATED_ATTEMPTS)
        void this.#saveState({ ...state, alone: MAX_ISOLATED_ATTEMPTS - 1 });
  }

  async #runAttempt<T>(state: RecoveryState, signal: AbortSignal, operation: () => Promise<T>): Promise<T> {
    const incrementedState = { ...state, tries: state.tries + 1 };
    let cancelTimeout: (() => void) | undefined;
    try {
      // A load that has never crashed skips isolation, so that its run can enqueue in time.
      if (this.#isIsolating && !(state.input.isLoad && state.tries === 0)) {
        await raceWithAbort(this.#waitForIsolation(state), signal);
        const timeoutMs = ISOLATION_TIMEOUT_MS * 2 ** Math.max(0, state.tries - MAX_CONCURRENT_ATTEMPTS);
        // On timeout the next waiter starts, so this attempt no longer counts as isolated.
        cancelTimeout = this.#dependencies.clock.startTimer(timeoutMs, () => {
          if (this.#waiters.size > 0) void this.#saveState(incrementedState).then(() => this.#releaseIsolation(state));
        });
      }
      await this.#saveState({ ...incrementedState, alone: state.alone + (cancelTimeout ? 1 : 0) });
      return await operation();
    } finally {
      cancelTimeout?.();
      this.#waiters.delete(state);
      // The attempt did not crash. After a shutdown the run resumes with its previous counts.
      await (isShutdown(signal.reason) ? this.#saveState(state) : this.#clearState(state.key, state.input));
      this.#releaseIsolation(state);
    }
  }

  #waitForIsolation(state: RecoveryState): Promise<void> {
    return new Promise((resolve) => {
      this.#waiters.set(state, resolve);
      void sleep(ENQUEUE_DELAY_MS).then(() => this.#admitNextWaiter());
    });
  }

  /**
   * Admits the waiter with the fewest isolated attempts, which distributes external kills evenly. Ties go to the newest
   * input, because a parent run waits for its sub-agent.
   */
  #admitNextWaiter(): void {
    if (this.#isolatedState) return;
    const nextState = this.#waiters
      .keys()
      .reduce<RecoveryState | undefined>(
        (a, b) => (a && (a.alone - b.alone || b.input.receivedAt - a.input.receivedAt) <= 0 ? a : b),
        undefined,
      );
    if (!nextState) return;
    this.#isolatedState = nextState;
    this.#waiters.get(nextState)?.();
    this.#waiters.delete(nextState);
  }

  #releaseIsolation(state: RecoveryState): void {
    if (this.#isolatedState !== state) return;
    this.#isolatedState = undefined;
    this.#admitNextWaiter();
  }

  /** Logs a write failure instead of throwing, so that it does not mask the run's more specific error. */
  async #saveState({ key, input, tries, alone }: RecoveryState): Promise<void> {
    const { storage, clock, log } = this.#dependencies;
    const record = { kind: "recovery", key, id: input.runId } as const;
    const put = tries > 0 ? [{ ...record, value: { tries, alone }, expiresAt: clock.now() + RECORD_TTL_MS }] : [];
    await storage.records
      .change({ drop: [record], put }, tries > 0 ? { run: { key, runId: input.runId } } : undefined)
      .catch(ignoreStaleWrite)
      .catch((error: unknown) => log.error({ key }, describeError(error)));
  }
}

function buildStateId(key: string, { runId }: RecoveryTarget): string {
  return `${key} ${runId}`;
}
