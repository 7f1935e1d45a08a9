import { syncBuiltinESMExports } from "node:module";
import timers from "node:timers/promises";

const realSetImmediate = setImmediate;

interface Task {
  dueMs: number;
  callback(): void;
}

/**
 * An event loop in virtual time. All timers and file calls are scheduled on it, so a run depends only on its seed, and
 * dropping the tasks simulates a process kill.
 */
export class VirtualEventLoop {
  /** Monotonic time, which timers use. */
  elapsedMs = 0;
  /** Wall-clock time at `elapsedMs` 0. A clock jump changes it. */
  epochMs = Date.UTC(2027, 2, 10, 12);
  isHalted = false;
  #tasks: Task[] = [];

  get now(): number {
    return this.epochMs + this.elapsedMs;
  }

  schedule(delayMs: number, callback: () => void): Task {
    const task = { dueMs: this.elapsedMs + Math.max(0, Math.ceil(delayMs)), callback };
    this.#tasks.splice(this.#tasks.findLastIndex(({ dueMs }) => dueMs <= task.dueMs) + 1, 0, task);
    return task;
  }

  cancel(task: Task | undefined): void {
    this.#tasks = this.#tasks.filter((queuedTask) => queuedTask !== task);
  }

  sleep(delayMs: number, signal?: AbortSignal): Promise<void> {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const onAbort = () => reject(signal?.reason);
      signal?.addEventListener("abort", onAbort);
      this.schedule(delayMs, () => {
        signal?.removeEventListener("abort", onAbort);
        resolve();
      });
    });
  }

  /** Runs tasks until `durationMs` has elapsed, the loop is halted or `isDone` returns true. */
  async run(durationMs: number, isDone = () => false): Promise<void> {
    const deadlineMs = this.elapsedMs + durationMs;
    for (;;) {
      // Drains the microtask queue.
      await new Promise(realSetImmediate);
      if (this.isHalted) return drainModelCallThrottle();
      if (isDone()) return;
      const [task] = this.#tasks;
      this.elapsedMs = Math.min(task?.dueMs ?? deadlineMs, deadlineMs);
      if (!task || task.dueMs > deadlineMs) return;
      this.#tasks.shift();
      task.callback();
    }
  }

  reboot(): void {
    this.#tasks = [];
    this.isHalted = false;
  }
}

/** Throttled model calls wait for real event-loop iterations. A killed process's calls must not start in the next. */
async function drainModelCallThrottle(): Promise<void> {
  for (let iteration = 0; iteration < 10; iteration++) await new Promise(realSetImmediate);
}

/** Permanently replaces the process's clocks and timers with those of the loop that `getLoop` returns. */
export function installVirtualTime(getLoop: () => VirtualEventLoop): void {
  Object.assign(globalThis, {
    setImmediate: (callback: () => void) => getLoop().schedule(0, callback),
    setTimeout(callback: () => void, delayMs = 1) {
      const task = getLoop().schedule(delayMs, callback);
      return Object.assign(task, { unref: () => task });
    },
    clearTimeout: (task?: Task) => getLoop().cancel(task),
  });
  Object.assign(timers, {
    setImmediate: () => getLoop().sleep(0),
    setTimeout: (delayMs: number, _value: undefined, options?: { signal?: AbortSignal }) =>
      getLoop().sleep(delayMs, options?.signal),
  });
  AbortSignal.timeout = (delayMs) => {
    const controller = new AbortController();
    getLoop().schedule(delayMs, () => controller.abort());
    return controller.signal;
  };
  Date.now = () => getLoop().now;
  performance.now = () => getLoop().elapsedMs;
  syncBuiltinESMExports();
}
