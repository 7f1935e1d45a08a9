import type { Clock } from "./clock.ts";

/** A smaller difference between the wall clock and the monotonic clock is drift, not a step. */
const MAX_DRIFT_MS = 60_000;
/** How long a step must last before data expires because of it. */
const EXPIRY_CONFIRMATION_MS = 10 * 60_000;
/** Allows for skew between gateways and for small corrections, which should not repeat work. */
const FUTURE_TOLERANCE_MS = 5 * 60_000;

/** Whether a stored `timestamp` of a past event can only come from a clock that has been set back since. */
export function isFutureTimestamp(timestamp: number | undefined, now: number): boolean {
  return timestamp !== undefined && timestamp > now + FUTURE_TOLERANCE_MS;
}

/**
 * Ignores a step of the wall clock until two readings, `confirmationMs` apart on the monotonic clock, have shown it.
 * Resuming from suspend is a step too. The wall clock at construction is trusted.
 */
export class ClockStepFilter {
  readonly #clock: Clock;
  readonly #confirmationMs: number;
  /** Wall time minus monotonic time. */
  #confirmedOffsetMs: number;
  #pendingStep?: { offsetMs: number; observedAt: number };

  constructor(clock: Clock, confirmationMs = EXPIRY_CONFIRMATION_MS) {
    this.#clock = clock;
    this.#confirmationMs = confirmationMs;
    this.#confirmedOffsetMs = clock.now() - clock.getMonotonicTime();
  }

  hasUnconfirmedStep(): boolean {
    return this.#readClock().stepMs !== 0;
  }

  /** The wall time without an unconfirmed forward step, for decisions that delete data. */
  getExpiryTime(): number {
    const { now, stepMs } = this.#readClock();
    return now - Math.max(0, stepMs);
  }

  #readClock(): { now: number; stepMs: number } {
    const now = this.#clock.now();
    const observedAt = this.#clock.getMonotonicTime();
    const offsetMs = now - observedAt;
    if (this.#pendingStep && observedAt - this.#pendingStep.observedAt >= this.#confirmationMs) {
      this.#confirmedOffsetMs = Math.min(this.#pendingStep.offsetMs, offsetMs);
      this.#pendingStep = undefined;
    }
    const stepMs = Math.round(offsetMs - this.#confirmedOffsetMs);
    if (Math.abs(stepMs) > MAX_DRIFT_MS) {
      this.#pendingStep ??= { offsetMs, observedAt };
      return { now, stepMs };
    }
    this.#confirmedOffsetMs = offsetMs;
    this.#pendingStep = undefined;
    return { now, stepMs: 0 };
  }
}
