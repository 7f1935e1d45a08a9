import { raceWithAbort } from "./abortable.ts";

/** A counting semaphore with a FIFO queue. */
export class Semaphore {
  #permitCount: number;
  readonly #waiters = new Set<() => void>();

  constructor(permitCount: number) {
    this.#permitCount = permitCount;
  }

  /** Negative while tasks wait. */
  get availablePermits(): number {
    return this.#permitCount - this.#waiters.size;
  }

  async run<T>(signal: AbortSignal, task: () => Promise<T>): Promise<T> {
    if (this.#permitCount > 0) this.#permitCount--;
    else await this.#waitForPermit(signal);
    try {
      return await task();
    } finally {
      this.#releasePermit();
    }
  }

  async #waitForPermit(signal: AbortSignal): Promise<void> {
    const permit = Promise.withResolvers<void>();
    this.#waiters.add(permit.resolve);
    try {
      await raceWithAbort(permit.promise, signal);
    } catch (error) {
      const hasPermit = !this.#waiters.delete(permit.resolve);
      if (hasPermit) this.#releasePermit();
      throw error;
    }
  }

  #releasePermit(): void {
    const [nextWaiter] = this.#waiters;
    if (!nextWaiter) {
      this.#permitCount++;
      return;
    }
    this.#waiters.delete(nextWaiter);
    nextWaiter();
  }
}
