import type { Clock } from "../../platform/clock.ts";

const INITIAL_DELAY_MS = 15_000;
const MAX_DELAY_MS = 15 * 60_000;
/** After this many failures only a new turn retries, which bounds what an idle session can spend. */
const MAX_AUTOMATIC_RETRIES = 3;

/** Exponential backoff per session key. */
export class BackoffTracker {
  readonly #clock: Clock;
  readonly #stateByKey = new Map<string, { failureCount: number; retryAt: number; cancelTimer?: () => void }>();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  isBackingOff(key: string): boolean {
    return this.#clock.getMonotonicTime() < (this.#stateByKey.get(key)?.retryAt ?? 0);
  }

  /** Returns the delay in milliseconds. */
  recordFailure(key: string, retry: () => void): number {
    const failureCount = (this.#stateByKey.get(key)?.failureCount ?? 0) + 1;
    const delayMs = Math.min(INITIAL_DELAY_MS * 2 ** (failureCount - 1), MAX_DELAY_MS);
    this.clear(key);
    const cancelTimer = failureCount <= MAX_AUTOMATIC_RETRIES ? this.#clock.startTimer(delayMs, retry) : undefined;
    this.#stateByKey.set(key, { failureCount, retryAt: this.#clock.getMonotonicTime() + delayMs, cancelTimer });
    return delayMs;
  }

  clear(key: string): void {
    this.#stateByKey.get(key)?.cancelTimer?.();
    this.#stateByKey.delete(key);
  }

  clearAll(): void {
    for (const key of this.#stateByKey.keys()) this.clear(key);
  }
}
