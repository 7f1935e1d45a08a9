import type { Entry, Header } from "../../transcript/entry.ts";
import { type LiveBranch, LiveBranchCache, loadLiveBranch } from "../shared/live-branch-cache.ts";
import type { Sql } from "./database.ts";
import { openTranscript, type TranscriptRow } from "./transcripts.ts";

export interface PostgresBranch extends LiveBranch {
  transcript: TranscriptRow;
}

/** The header changes when an imported session is assigned to a person. */
const VERSION_COLUMNS = ["length", "leaf", "header"] as const;

/** Another process may have written since a branch was cached, so each is validated before use. */
export class LiveBranches {
  readonly #sql: Sql;
  readonly #cache = new LiveBranchCache<PostgresBranch>();

  constructor(sql: Sql) {
    this.#sql = sql;
  }

  /** `transcript` must be the current row. */
  async loadBranch(transcript: TranscriptRow): Promise<PostgresBranch> {
    const cachedBranch = this.#cache.get(String(transcript.id));
    if (cachedBranch && VERSION_COLUMNS.every((column) => cachedBranch.transcript[column] === transcript[column]))
      return { ...cachedBranch, transcript };
    const source = openTranscript(this.#sql, transcript);
    return this.cacheBranch(transcript, source.header, await loadLiveBranch(source, cachedBranch?.entries));
  }

  /** Caches the live branch of a committed `transcript`. */
  cacheBranch(transcript: TranscriptRow, header: Header | undefined, entries: readonly Entry[]): PostgresBranch {
    return this.#cache.set(String(transcript.id), { transcript, header, entries });
  }
}
