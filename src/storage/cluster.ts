import type { Outcome } from "./input.ts";
import type { Records } from "./records.ts";

/** Coordination between processes that share one storage. */
export interface Cluster {
  /** After this call, accepted inputs enqueue their keys, and `worker` processes a share of them. */
  startWorker(worker: ClusterWorker): Promise<void>;
  /** Stops dequeuing keys. */
  stopWorker(): void;
  /** Whether leadership is certain. After a process pause this turns false before the leadership signal aborts. */
  readonly isLeading: boolean;
  /** Waits until the current holder of `name` releases it or dies. */
  acquireLease(name: string, signal?: AbortSignal): Promise<Lease>;
  tryAcquireLease(name: string): Promise<Lease | undefined>;
  /** Whether another gateway is waiting for the claim to `key`. That gateway acquires it next. */
  hasClaimWaiter(key: string): Promise<boolean>;
  /** Broadcasts to the other processes. A process that is disconnected at that time misses `message`. */
  publish(message: object): void;
  /** `listener` receives `undefined` when messages may have been missed. */
  subscribe(listener: (message: unknown) => void): void;
  /** Returns each run's outcome, `"open"` if it is pending, or undefined if it is unknown. */
  getRunStates(runs: readonly { key: string; runId: string }[]): Promise<(Outcome | "open" | undefined)[]>;
}

export interface Lease {
  /** A write rejects with `StorageInterruptedError` once another process has taken over the lease. */
  records: Records;
  release: () => Promise<void>;
}

export interface ClusterWorker {
  /** Returns the number of additional keys that the worker can process now. */
  getCapacity(): number;
  /** Resolves when `key` has no work left. After a rejection, the key is redelivered to any process. */
  processKey(key: string, isResumed: boolean): Promise<void>;
  /** The leader runs the schedulers and channels. `signal` aborts when leadership ends. */
  onLeadershipAcquired(signal: AbortSignal): void;
}
