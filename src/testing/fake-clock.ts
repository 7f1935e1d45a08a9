import type { Clock } from "../platform/clock.ts";

/** A clock that advances only through its methods. `sleep` advances it instead of waiting. */
export class FakeClock implements Clock {
  #now: number;
  #monotonicTime = 0;
  readonly #timers = new Set<{ dueTime: number; callback: () => void }>();

  constructor(start: number | Date) {
    this.#now = Number(start);
  }

  now(): number {
    return this.#now;
  }

  getMonotonicTime(): number {
    return this.#monotonicTime;
  }

  async sleep(ms: number, signal?: AbortSignal): Promise<void> {
    await new Promise(setImmediate);
    signal?.throwIfAborted();
    this.advance(ms);
  }

  startTimer(ms: number, callback: () => void): () => void {
    const timer = { dueTime: this.#monotonicTime + ms, callback };
    this.#timers.add(timer);
    return () => this.#timers.delete(timer);
  }

  advance(ms: number): void {
    this.#now += Math.ceil(ms);
    this.#monotonicTime += Math.max(0, Math.ceil(ms));
    const dueTimers = [...this.#timers]
      .filter(({ dueTime }) => dueTime <= this.#monotonicTime)
      .sort((a, b) => a.dueTime - b.dueTime);
    for (const timer of dueTimers) if (this.#timers.delete(timer)) timer.callback();
  }

  /** Moves only the wall clock, as setting the system time does. */
  step(ms: number): void {
    this.#now += ms;
  }

  set(time: number | Date): void {
    this.advance(Number(time) - this.#now);
  }
}
