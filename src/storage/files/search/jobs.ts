import type { Audience } from "../../../transcript/entry.ts";
import type { SerializedIndexError } from "./index-error.ts";

/** A job for the indexing thread. Every job is idempotent. */
export type IndexJob =
  /** `audience` is the default for headers without one. */
  | { type: "key"; key: string; path: string; version: string; audience: Audience }
  | { type: "deleteKey"; key: string }
  | { type: "deleteFile"; stem: string }
  | { type: "deleteAgent"; agentId: string }
  | { type: "notes"; key: string; audience: Audience; root: string }
  | { type: "erase"; audiences: Audience[] };

export interface IndexRequest {
  id: number;
  jobs: IndexJob[];
  /** Set if a caller is waiting. The request then preempts others between their transactions. */
  isUrgent: boolean;
}

export interface IndexResponse {
  id: number;
  /** Errors for individual files, which were skipped. */
  problems: string[];
  /** Set if the index could not be written. */
  error?: SerializedIndexError;
}
