import type { Audience, Entry, Header, NewEntry } from "../transcript/entry.ts";
import type { Cluster } from "./cluster.ts";
import type { Fence } from "./fence.ts";
import type { InboxItem, Input, Outcome, RunCompletion } from "./input.ts";
import type { RecordChange, Records, StoredRecord } from "./records.ts";
import type { Relocator } from "./relocation.ts";
import type { RetentionStore } from "./retention.ts";
import type { SessionRow } from "./row.ts";
import type { SearchIndex } from "./search.ts";
import type { SessionImporter } from "./session-importer.ts";
import type { Spending } from "./spending.ts";

/**
 * A whole back end. Only the engine holds one; other modules depend on the interfaces that it extends. A write is
 * durable when its promise resolves. A failed write rejects with `storage_failed` or `session_busy` and leaves the
 * stored data intact.
 */
export interface Storage
  extends InboxStore,
    SessionStore,
    HistoryStore,
    RowStore,
    RecordStore,
    WorkspaceStore,
    UserDataStore {
  readonly search: SearchIndex;
  readonly spending: Spending;
  readonly jobs: JobFiles;
  readonly retention: RetentionStore;
  readonly importer: SessionImporter;
  readonly relocator: Relocator;
  /** Set where other processes may serve the same sessions. */
  readonly cluster?: Cluster;
  close(): Promise<void>;
}

/** The durable queue of each session key, and the outcomes of its runs. */
export interface InboxStore {
  /** Stores `input` unless its run id is known or `maxPending` inputs are already pending. */
  acceptInput(key: string, input: Input, maxPending: number, fence?: Fence): Promise<AcceptResult>;
  /** The pending inputs, oldest first. */
  listInbox(key: string): Promise<InboxItem[]>;
  listPendingKeys(): Promise<string[]>;
  countPendingInputs(): Promise<number>;
  getOutcome(key: string, runId: string): Promise<Outcome | undefined>;
  /** Stores outcomes without a claim. With `keepInput`, an input stays pending until a commit completes it. */
  storeOutcomes(key: string, completions: RunCompletion[], options: { keepInput: boolean }): Promise<void>;
}

/** The current session of a key. */
export interface SessionStore {
  /**
   * Acquires the exclusive right, across processes, to write the transcript of `key`. Within a process, the caller must
   * serialise the claims of a key.
   */
  acquireClaim(key: string): Promise<Claim>;
  /** A read-only snapshot, which needs no claim. */
  readSession(key: string): Promise<StoredSession | undefined>;
  /** Pins belong to the key, and so outlive its sessions. `Claim.commit` changes them. */
  listPins(key: string): Promise<Pin[]>;
}

/** Lazy reads of a key's transcripts. `sessionId` defaults to the current session. */
export interface HistoryStore {
  /** The active branch from the leaf back to its root, across compactions. */
  walkBranch(key: string, from?: WalkStart, sessionId?: string): AsyncIterable<WalkItem>;
  /** Every entry of every branch, in write order. */
  readEntries(key: string, cursor?: string, sessionId?: string): AsyncIterable<WalkItem>;
  /** The sessions that a key has had, the current one first. */
  listSessions(key: string): AsyncIterable<PastSession>;
}

/** The metadata row of each key. */
export interface RowStore {
  getRow(key: string): Promise<SessionRow | undefined>;
  /** Most recently updated first. */
  listRows(query: RowQuery): Promise<RowPage>;
  /** Changes, adds and removes an agent's rows atomically. Replace a row to change it. */
  updateSessionStore(agentId: string, change: (rows: Map<string, SessionRow>) => void): Promise<void>;
  /** Changes one row, if it exists, and sets its `updatedAt`. */
  updateSessionStoreEntry(key: string, change: RowChange): Promise<SessionRow | undefined>;
  /** The path or database that stores an agent's rows, for display. */
  getStoreLocation(agentId: string): string;
}

export interface RecordStore {
  readonly records: Records;
}

export interface WorkspaceStore {
  /** `fence` applies to each write in the audience's directory. */
  getDirectory(agentId: string, audience: Audience, fence?: Fence): Directory;
  /** Reads an operator-maintained workspace file for the system prompt. */
  readInstructions(agentId: string, name: InstructionFile): Promise<string | undefined>;
}

/** Export and removal of everything that belongs to a person or an agent. The affected keys must be idle. */
export interface UserDataStore {
  /** All stored data of the selected audiences, under any agent. */
  collectUserData(selector: AudienceSelector): Promise<UserData>;
  /** Erases the selected data, leaving no copy of its text. */
  eraseUserData(selector: AudienceSelector): Promise<void>;
  /** Archives an agent's sessions. Returns the archive directory, if the back end has one. */
  archiveAgent(agentId: string): Promise<string | undefined>;
}

export type AcceptResult = { status: "accepted" } | { status: "full" } | { status: "repeat"; outcome?: Outcome };

export interface Claim {
  readonly key: string;
  /** Reads the session. Later commits append to the transcript that was loaded. */
  load(): Promise<StoredSession | undefined>;
  /**
   * Syncs the transcript, then atomically updates the row and completes the inputs. A crash between the two leaves
   * entries whose input is still in the inbox, which recovery detects.
   */
  commit(batch: WriteBatch): Promise<StoredSession | undefined>;
  /** Removes the row and pins. With `archive`, marks the transcripts as deleted and returns them. Never erases them. */
  remove(options: { archive: boolean }): Promise<string[]>;
  release(): Promise<void>;
}

export interface WriteBatch {
  /** Points the key at a new transcript. */
  start?: TranscriptStart;
  /** Appended as a chain under the current leaf. */
  entries?: NewEntry[];
  /** Skips the sync, for entries that the inbox can supply again. */
  recoverable?: boolean;
  /** Aborts the wait for another program's lock. A free lock is acquired even if the signal has aborted. */
  signal?: AbortSignal;
  row?: RowChange;
  /** Replaces the key's pins. */
  pins?: Pin[];
  records?: RecordChange;
  completions?: RunCompletion[];
  /** Preconditions in addition to the claim, for a batch that copies from another session. */
  fence?: Fence;
}

export interface Pin {
  text: string;
  /** The model created the pin with its tool, so the text is not a user's own words. */
  byModel?: true;
}

export type TranscriptStart = { sessionId: string; audience: Audience } /** The session before it is archived. */ & (
  | { kind: "fresh" }
  /** The same session continues in a new transcript. `copiedEntries` is its initial live branch. */
  | { kind: "successor"; copiedEntries: readonly Entry[] }
  /** The key's earlier session `source` continues, and the current one is archived. */
  | { kind: "resumed"; copiedEntries: readonly Entry[]; source: string }
  /** A copy of a live branch of the key `source`. */
  | { kind: "fork"; copiedEntries: readonly Entry[]; source: string }
);

export type RowChange = (row: SessionRow) => SessionRow;

export interface StoredSession {
  row: SessionRow;
  /** Absent if the transcript has no readable header. */
  header?: Header;
  /** The live branch, oldest first. */
  entries: readonly Entry[];
  /** The size of the transcript. 0 if it is missing. */
  bytes: number;
  /** The approximate stored size of the live branch. */
  liveBytes: number;
}

export type WalkStart = { cursor: string } | { entryId: string };

export interface WalkItem {
  entry: Entry;
  /** The opaque cursor from which a later walk starts with this same entry. */
  getCursor(): string;
  /** On the first item of a walk from the leaf: the last line is unreadable, so a newer entry may be missing. */
  isBeforeDamage?: boolean;
}

export interface PastSession {
  sessionId: string;
  startedAt: number;
  audience?: Audience;
  /** Like `HistoryStore.walkBranch`, without another lookup of the session. */
  walkBranch(): AsyncIterable<WalkItem>;
}

export interface AudienceSelector {
  includes(audience: Audience): boolean;
  /** Audiences that are selected even without a session, because their directory may still exist. */
  knownAudiences: readonly Audience[];
  /** Used for data that has no header with an audience. */
  resolveAudience(key: string): Audience;
}

export interface UserData {
  sessions: { key: string; row?: SessionRow; pins: Pin[]; waiting: Input[]; records: StoredRecord[] }[];
  transcripts: ExportedFile[];
  files: ExportedFile[];
}

export interface ExportedFile {
  agentId: string;
  name: string;
  read(): Promise<string>;
}

export interface KeyedRow {
  key: string;
  row: SessionRow;
}

export interface RowPage {
  rows: KeyedRow[];
  total: number;
}

export interface RowQuery {
  agentId?: string;
  updatedSince?: number;
  label?: string;
  /** A substring of the key, label, display name or subject. */
  search?: string;
  limit: number;
  offset?: number;
}

/** Read-only for the model's tools, because every audience's prompt includes them. */
export const SHARED_INSTRUCTION_FILES = ["AGENTS.md", "SOUL.md", "IDENTITY.md"] as const;
export type InstructionFile = (typeof SHARED_INSTRUCTION_FILES)[number] | "USER.md" | "HEARTBEAT.md";

/** The job definitions, which users can also edit, and a run log for each job. */
export interface JobFiles {
  readonly location: string;
  read(): Promise<string | undefined>;
  /** Atomically replaces the text with the result of `edit`. */
  change(edit: (text: string | undefined) => string, fence?: Fence): Promise<void>;
  logRun(jobId: string, run: object, limits: { maxBytes: number; keepLines: number }, fence?: Fence): Promise<void>;
  /** Oldest first. */
  listRuns(jobId: string): Promise<object[]>;
  removeRuns(jobId: string): Promise<void>;
}

/** Paths are relative to the directory. A path that escapes it is rejected. */
export interface Directory {
  read(path: string): Promise<string | undefined>;
  write(path: string, text: string): Promise<void>;
  append(path: string, text: string): Promise<void>;
  /** Returns the sorted names in `path`. Directory names end in a slash. */
  list(path: string): Promise<string[] | undefined>;
}
