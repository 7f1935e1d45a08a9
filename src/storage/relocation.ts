import type { Audience } from "../transcript/entry.ts";
import type { SessionRow } from "./row.ts";

/** Moves stored data to other keys and audiences. Every method is idempotent: after a crash, a repeat completes it. */
export interface Relocator {
  /**
   * Moves a key's row, transcripts, pins, inputs and records. If `to` has a session, the more recently used one stays
   * current and the other becomes an earlier session of `to`. The caller holds the claims of both keys.
   */
  moveSession(move: SessionMove): Promise<void>;
  /** Moves one waiting input and the records stored under its run id. The caller holds the claims of both keys. */
  moveInput(from: string, to: string, runId: string): Promise<void>;
  /** Merges an audience's files and spending into another's. Neither may be `owner`. */
  mergeAudience(agentId: string, from: Audience, to: Audience): Promise<void>;
}

export interface SessionMove {
  /** Equal to `to` if only the audience changes. */
  from: string;
  to: string;
  /** Transcripts of any other audience keep theirs. */
  fromAudience: Audience;
  toAudience: Audience;
  /** Replaces fields in the row of `from`. */
  rowPatch?: Partial<SessionRow>;
}
