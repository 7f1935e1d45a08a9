import type { Audience } from "../transcript/entry.ts";
import type { SearchableText, SearchRole } from "../transcript/searchable.ts";

/** Finds candidate passages. Ranking is independent of the back end and is done in recall/. */
export interface SearchIndex {
  /** Starts indexing. `resolveAudience` is used for transcripts whose header has no audience. */
  start(resolveAudience: (key: string) => Audience): void;
  /**
   * Calls `callback` with the corpus of `scope`, after waiting up to `timeoutMs` for indexing to catch up. If the index
   * is corrupt, it is rebuilt and `callback` runs again.
   */
  withCorpus<T>(scope: SearchScope, timeoutMs: number, callback: (corpus: Corpus) => Promise<T>): Promise<T>;
}

/** Passages outside the scope cannot be matched or read. Each field that is set narrows the scope. */
export interface SearchScope {
  agentId?: string;
  audience?: Audience;
  /** Also excludes notes, which belong to no session. */
  keys?: readonly string[];
  excludeNotes?: boolean;
}

/** Passages have consecutive ids in write order. A long entry is split into several passages. */
export interface Corpus {
  /** False while part of the scope is not yet indexed. */
  isComplete: boolean;
  /** The reason that the corpus is incomplete, if waiting cannot complete it. */
  failure?: string;
  size: number;
  /**
   * Returns the ids of the passages that contain `terms` consecutively, ascending: the latest `MAX_MATCHES` at most.
   */
  matchPhrase(terms: readonly string[], options: { isPrefix?: boolean }): Promise<number[]>;
  filter(ids: readonly number[], filter: PassageFilter): Promise<number[]>;
  getPassages(ids: readonly number[]): Promise<Passage[]>;
  /** `entryId` identifies an entry or a note file. */
  findFirstPassageId(entryId: string): Promise<number | undefined>;
  /** Returns the whole entry that contains passage `id`. */
  readSource(id: number): Promise<PassageSource | undefined>;
}

export interface PassageFilter {
  roles?: readonly SearchRole[];
  since?: number;
  until?: number;
}

export interface Passage {
  id: number;
  role: SearchRole;
  time: number;
  /** The number of terms. */
  length: number;
  /** Normalised with `foldText`. */
  speaker: string | null;
  /** The segment start: the id of the first passage after the last gap of an hour or more. */
  sitting: number;
}

export interface PassageSource extends SearchableText {
  key: string;
  /** Empty for a note. */
  sessionId: string;
  /** For a note, the path of its file. */
  entryId: string;
  /** The passage's range in `text`. */
  start: number;
  end: number;
}
