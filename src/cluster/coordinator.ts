import type { Lease } from "../storage/cluster.ts";
import type { Outcome } from "../storage/input.ts";
import type { Records } from "../storage/records.ts";
import type { Leadership } from "./leadership.ts";

export interface RunRef {
  key: string;
  runId: string;
}

/** Coordinates the processes that share one storage. Another process receives each `Message` at most once. */
export interface Coordinator<Message = unknown, AbortReason = string> extends LeaseProvider {
  /** Whether other processes can use the storage at the same time. */
  readonly isShared: boolean;
  readonly leadership: Leadership;

  /** Starts to assign keys to `worker` and to compete for leadership. */
  start(worker: KeyWorker): Promise<void>;
  stopAcceptingKeys(): void;
  /** Whether this process may run the inbox of `key`. */
  canProcessKey(key: string): boolean;
  /** Whether another gateway waits for the claim on `key`. */
  isClaimRequested(key: string): Promise<boolean>;
  /** Runs `accept` so that the inputs of `key` reach storage in call order. */
  acceptInOrder<T>(key: string, accept: () => Promise<T>): Promise<T>;
  /** Notifies the gateway that processes `key` of a stored input. */
  announceInput(key: string): void;

  publish(message: Message): void;
  subscribe(subscriber: Subscriber<Message>): void;
  /** Guarantees a call of `onRunEnd` unless `unwatchRun` comes first, even if the run's gateway dies. */
  watchRun(run: RunRef, options: WatchOptions): void;
  unwatchRun(run: RunRef): void;
  /** Resolves when no run is awaited. Undefined if none is. */
  readonly pendingWork: Promise<void> | undefined;

  /** Cancels runs of a key whose claim this process does not hold. */
  cancelRuns(request: CancelRequest<AbortReason>, strategies: CancelStrategies): Promise<void>;
  /** Makes the other gateways discard their pending compaction of `key`. */
  broadcastDiscard(key: string, reason?: AbortReason): void;
  close(): void;
}

export interface LeaseProvider {
  /** Runs `operation` under the lease `name`. `records` rejects writes once another process has taken the lease. */
  runWithLease<T>(
    name: string,
    signal: AbortSignal | undefined,
    operation: (records: Records) => Promise<T>,
  ): Promise<T>;
  /** Undefined while another process holds the lease `name`. */
  tryAcquireLease(name: string): Promise<Lease | undefined>;
}

interface KeyWorker {
  getFreeSlotCount(): number;
  /** Resolves when `key` has no work left. After a rejection the key is assigned again, with `isResumed`. */
  processKey(key: string, isResumed: boolean): Promise<void>;
  /** Resumes all inboxes. Called only if no job queue assigns keys. */
  recoverInboxes(): Promise<void>;
  /** Resumes the background work of processes that have exited. */
  recoverBackgroundWork(): Promise<void>;
  /** `term` aborts when leadership ends. It is undefined if leadership cannot end. */
  onLeadership(term?: AbortSignal): void;
}

export interface Subscriber<Message> {
  onMessage(message: Message): void;
  /** `outcome` is undefined if the run was erased. */
  onRunEnd(run: RunRef, outcome: Outcome | undefined): void;
}

export interface WatchOptions {
  /** A caller waits for the run, which keeps the process alive and `pendingWork` defined. */
  isAwaited?: boolean;
  /** The run is known to have been stored, so its absence from storage means that it was erased. */
  wasStored?: boolean;
}

export interface CancelRequest<AbortReason> {
  key: string;
  runIds: string[];
  by: AbortReason;
}

interface CancelStrategies {
  /** Aborts the runs without the claim. Valid only if no other process can hold it. */
  abortDirectly(): Promise<void>;
  /** Acquires the claim, then aborts the runs that are still open. */
  abortWithClaim(): Promise<void>;
  waitForOutcomes(signal: AbortSignal): Promise<unknown>;
}
