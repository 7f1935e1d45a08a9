import { raceWithAbort } from "../platform/abortable.ts";
import type { Clock } from "../platform/clock.ts";

const CHECK_INTERVAL_MS = 250;
const MIN_OVERDUE_MS = 1000;
const STALL_MS = 3000;
/** Output below this per `STALL_MS` is not progress. It is about two tokens a second, which any useful model exceeds. */
const MIN_PROGRESS_CHARACTERS = 24;
const LATENCY_DECAY = 0.8;

interface Call {
  readonly audience: string;
  readonly admission: PromiseWithResolvers<void>;
  /** Time since the call was admitted or last made progress. */
  idleMs: number;
}

/**
 * Enforces `maxConcurrent` so that hung calls cannot block other audiences.
 *
 * - A free permit goes to the audience with the fewest running calls.
 * - While a permit holder is overdue, each audience without a running call may start one above the limit.
 * - A call without progress for `STALL_MS` continues without its permit.
 */
export class CallLimiter {
  readonly #limit: number;
  readonly #clock: Clock;
  readonly #waitingCalls = new Set<Call>();
  readonly #holders = new Set<Call>();
  /** Running calls by audience, including stalled calls. */
  readonly #runningCounts = new Map<string, number>();
  /** Decaying maximum of the time to first progress. It keeps a slow provider's normal calls from being overdue. */
  #recentLatencyMs = 0;

  constructor(limit: number, clock: Clock) {
    this.#limit = limit;
    this.#clock = clock;
  }

  /** The number of additional calls to submit. Negative while calls wait behind holders that make progress. */
  get availableCapacity(): number {
    return this.#hasOverdueHolder() ? this.#limit : this.#limit - this.#holders.size - this.#waitingCalls.size;
  }

  /** Runs `send` once admitted. `send` reports the length of each output chunk to `onProgress`. */
  async run<T>(
    audience: string,
    signal: AbortSignal,
    send: (onProgress: (characterCount: number) => void) => Promise<T>,
  ): Promise<T> {
    signal.throwIfAborted();
    const call: Call = { audience, admission: Promise.withResolvers(), idleMs: 0 };
    this.#waitingCalls.add(call);
    this.#admitWaiting();
    try {
      if (this.#waitingCalls.has(call)) await raceWithAbort(call.admission.promise, signal);
      return await this.#monitorProgress(call, send);
    } finally {
      if (!this.#waitingCalls.delete(call)) {
        this.#holders.delete(call);
        this.#addRunningCount(audience, -1);
        this.#admitWaiting();
      }
    }
  }

  async #monitorProgress<T>(
    call: Call,
    send: (onProgress: (characterCount: number) => void) => Promise<T>,
  ): Promise<T> {
    let pendingCharacters = 0;
    let hasLatencySample = false;
    const sampleLatency = (): void => {
      if (!hasLatencySample && call.idleMs < STALL_MS)
        this.#recentLatencyMs = Math.max(call.idleMs, this.#recentLatencyMs * LATENCY_DECAY);
      hasLatencySample = true;
    };
    let checkedAt = this.#clock.getMonotonicTime();
    const checkProgress = (): void => {
      const now = this.#clock.getMonotonicTime();
      // A timer can fire late, or up to 1 ms early, which would postpone a threshold by a whole interval.
      const elapsedMs = Math.max(CHECK_INTERVAL_MS, now - checkedAt);
      checkedAt = now;
      if (pendingCharacters >= MIN_PROGRESS_CHARACTERS) {
        sampleLatency();
        pendingCharacters = 0;
        call.idleMs = 0;
      } else call.idleMs += elapsedMs;
      if (this.#isOverdue(call)) this.#admitIdleAudiences();
      if (call.idleMs < STALL_MS) cancelTimer = this.#clock.startTimer(CHECK_INTERVAL_MS, checkProgress);
      else {
        this.#holders.delete(call);
        this.#admitWaiting({ isNewestFirst: true });
      }
    };
    let cancelTimer = this.#clock.startTimer(CHECK_INTERVAL_MS, checkProgress);
    try {
      const result = await send((characterCount) => (pendingCharacters += characterCount));
      sampleLatency();
      return result;
    } finally {
      cancelTimer();
    }
  }

  /** After a stall, ties go to the newest call: the calls that arrived with the stalled one are likely to stall too. */
  #admitWaiting({ isNewestFirst = false } = {}): void {
    while (this.#holders.size < this.#limit && this.#waitingCalls.size > 0) {
      const nextCall = this.#waitingCalls.values().reduce((bestCall, call) => {
        const difference = this.#getRunningCount(call.audience) - this.#getRunningCount(bestCall.audience);
        return difference < 0 || (difference === 0 && isNewestFirst) ? call : bestCall;
      });
      this.#admitCall(nextCall);
    }
    if (this.#waitingCalls.size > 0 && this.#hasOverdueHolder()) this.#admitIdleAudiences();
  }

  #admitIdleAudiences(): void {
    for (const call of this.#waitingCalls) if (!this.#runningCounts.has(call.audience)) this.#admitCall(call);
  }

  #admitCall(call: Call): void {
    this.#waitingCalls.delete(call);
    this.#holders.add(call);
    this.#addRunningCount(call.audience, 1);
    call.admission.resolve();
  }

  #hasOverdueHolder(): boolean {
    return this.#holders.values().some((call) => this.#isOverdue(call));
  }

  #isOverdue({ idleMs }: Call): boolean {
    return idleMs >= Math.min(Math.max(MIN_OVERDUE_MS, 2 * this.#recentLatencyMs), STALL_MS);
  }

  #getRunningCount(audience: string): number {
    return this.#runningCounts.get(audience) ?? 0;
  }

  #addRunningCount(audience: string, delta: number): void {
    const count = this.#getRunningCount(audience) + delta;
    if (count > 0) this.#runningCounts.set(audience, count);
    else this.#runningCounts.delete(audience);
  }
}
