import { StorageInterruptedError } from "./interrupted-error.ts";

/**
 * The preconditions of a write that is made outside a `Claim`. Storage that several processes share checks every field
 * that is set, in the write's transaction. A process that was paused through a takeover or an erasure therefore cannot
 * write. File storage has one process, which cancels a person's work before it erases, and checks nothing.
 */
export interface Fence {
  /** This process holds the claim to this session key. */
  claimedKey?: string;
  /** This process holds the lease with this name. */
  leaseName?: string;
  /** This session is stored, as the key's current session or as an archive. */
  session?: { key: string; sessionId: string };
  /** This run is in the inbox, finished or not. */
  run?: { key: string; runId: string };
  /** This record is stored. */
  record?: { kind: string; key: string; id: string };
}

/** A precondition of a `Fence` does not hold, so nothing was written. */
export class StaleWriteError extends StorageInterruptedError {}

/** A rejection handler for a write that is unnecessary once its fence fails. */
export function ignoreStaleWrite(error: unknown): undefined {
  if (!(error instanceof StaleWriteError)) throw error;
}
