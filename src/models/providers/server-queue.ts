import { raceWithAbort } from "../../platform/abortable.ts";
import type { Clock } from "../../platform/clock.ts";
import { Semaphore } from "../../platform/semaphore.ts";

/** Long enough to span the gap between a tool call and the next step of the same turn. */
const MIN_IDLE_MS = 1500;

type Call<T> = (signal: AbortSignal) => Promise<T>;

/**
 * Limits concurrent calls to one provider. On a single-slot server, a turn would wait behind a summary, so background
 * calls start only when the server is idle, and are aborted and restarted when a foreground call arrives.
 */
export class ServerQueue {
  readonly #clock: Clock;
  #semaphore?: Semaphore;
  #limit?: number;
  #foregroundCount = 0;
  #lastForegroundAt = Number.NEGATIVE_INFINITY;
  #foregroundDone = Promise.withResolvers<void>();
  readonly #preemptCallbacks = new Set<() => void>();

  constructor(clock: Clock, limit: number | undefined) {
    this.#clock = clock;
    this.setLimit(limit);
  }

  /** Only the first limit applies, so the config takes precedence over the slot count that a server reports. */
  setLimit(limit: number | undefined): void {
    if (this.#limit !== undefined || limit === undefined) return;
    this.#limit = limit;
    this.#semaphore = new Semaphore(limit);
  }

  /** If `priorityBoost` is set, `call` is a background call until that signal aborts. */
  async run<T>(call: Call<T>, signal: AbortSignal, priorityBoost?: AbortSignal): Promise<T> {
    const semaphore = this.#semaphore;
    if (!semaphore) return call(signal);
    while (this.#limit === 1 && priorityBoost && (await this.#waitForIdle(signal, priorityBoost))) {
      const preemption = new AbortController();
      const preempt = (): void => (priorityBoost.aborted ? undefined : preemption.abort());
      const combinedSignal = AbortSignal.any([signal, preemption.signal]);
      this.#preemptCallbacks.add(preempt);
      try {
        return await semaphore.run(combinedSignal, () => call(combinedSignal));
      } catch (error) {
        if (!preemption.signal.aborted) throw error;
      } finally {
        this.#preemptCallbacks.delete(preempt);
      }
    }
    if (this.#foregroundCount++ === 0) this.#foregroundDone = Promise.withResolvers();
    for (const preempt of this.#preemptCallbacks) preempt();
    try {
      return await semaphore.run(signal, () => call(signal));
    } finally {
      this.#lastForegroundAt = this.#clock.getMonotonicTime();
      if (--this.#foregroundCount === 0) this.#foregroundDone.resolve();
    }
  }

  /** Waits until no foreground call has run for `MIN_IDLE_MS`. Returns false if `priorityBoost` aborts first. */
  async #waitForIdle(signal: AbortSignal, priorityBoost: AbortSignal): Promise<boolean> {
    const combinedSignal = AbortSignal.any([signal, priorityBoost]);
    while (!combinedSignal.aborted) {
      const remainingMs = this.#lastForegroundAt + MIN_IDLE_MS - this.#clock.getMonotonicTime();
      if (this.#foregroundCount === 0 && remainingMs <= 0) return true;
      await raceWithAbort(
        this.#foregroundCount > 0 ? this.#foregroundDone.promise : this.#clock.sleep(remainingMs, combinedSignal),
        combinedSignal,
      ).catch(() => {});
    }
    signal.throwIfAborted();
    return false;
  }
}
