import type { Content, StoredMessage } from "./message.ts";

export const FORMAT_VERSION = 3;

/** Who may see a session's content: the owner, one person, one group, or that session alone. */
export type Audience = "owner" | `${"person" | "group" | "session"}:${string}`;

export interface Header {
  type: "session";
  /** Absent in format 1. */
  version?: number;
  id: string;
  timestamp: string;
  cwd?: string;
  parentSession?: string;
  tidemark?: {
    sessionKey: string;
    audience: Audience;
    /** In a successor: the id of its root's parent in `parentSession`, or null if it contains the whole branch. */
    continuesAfter?: string | null;
    /** The number of leading entries that are copied from `parentSession`. */
    copied?: number;
    /** In a fork: the number of leading entries from the parent, which are indexed under the parent's key. */
    inherited?: number;
    /** The archive names of this key's previous sessions, newest first. */
    earlier?: string[];
  };
}

export interface Sender {
  /** `channel:id`. Undefined for the owner on the page, the CLI or a WebSocket. */
  id?: string;
  name?: string;
  isOwner: boolean;
  /** The source of a system message, such as `cron "Backup"`. `isOwner` is then true if the owner wrote its text. */
  system?: string;
}

/** Tidemark's data, stored under `details.tidemark`, which other transcript readers ignore. */
export interface EntryMetadata {
  /** The run ids in the turn when it wrote this entry. Recovery resumes from the last entry that has them. */
  runs?: string[];
  sender?: Sender;
  /** The run id of the command that wrote this entry, so that recovery does not repeat the command. */
  byRun?: string;
  /** The estimated prompt tokens of a reply whose provider reported no usage. */
  promptEstimate?: number;
  /** Marks an aborted reply that is excluded from the prompt. */
  isUnseen?: true;
  /** The id of the notice record that this entry delivers. */
  noticeId?: string;
  compaction?: CompactionRecord;
  /** The sections of a summary or a memory injection, in order, separated by two newlines. */
  sections?: Section[];
  /** The pins and the hash of `MEMORY.md` that have been injected, as of this entry. */
  briefed?: {
    pins: string[];
    /** Indexes in `pins` of those that the model created. Absent in entries that earlier releases wrote. */
    modelPinIndexes?: number[];
    memory: string;
  };
}

export interface Section {
  name: "summary" | "digest" | "recent turns" | "request" | "memory" | "hint" | "pins" | "carried";
  length: number;
}

export type CompactionReason = "manual" | "auto-threshold" | "overflow-retry";

interface CompactionRecord {
  reason: CompactionReason;
  tokensAfter: number;
  /** The transcript in which the compaction was committed. A successor has a copy of the entry. */
  sessionId: string;
  sessionFile?: string;
  /** The text preserved verbatim, which the next compaction extends. */
  carried: PreservedContext;
  /** On a digest: the id of the first unsummarised entry, where the next compaction starts. */
  unsummarisedFrom?: string;
}

export interface PreservedContext {
  /** The user's short messages, oldest first. */
  said: string[];
  /** Identifiers with their scores, best first. */
  names: [name: string, score: number][];
}

interface BaseEntry {
  id: string;
  parentId: string | null;
  timestamp: string;
  details?: { tidemark?: EntryMetadata; readFiles?: string[]; modifiedFiles?: string[] };
}

interface MessageEntry extends BaseEntry {
  type: "message";
  message: StoredMessage;
}

interface CustomMessageEntry extends BaseEntry {
  type: "custom_message";
  customType: string;
  content: Content;
  display: boolean;
}

interface CustomEntry extends BaseEntry {
  type: "custom";
  customType: string;
  data?: unknown;
}

export interface CompactionEntry extends BaseEntry {
  type: "compaction";
  summary: string;
  /** The compaction's own id if no entry is kept. */
  firstKeptEntryId: string;
  tokensBefore: number;
}

interface BranchSummaryEntry extends BaseEntry {
  type: "branch_summary";
  fromId: string;
  summary: string;
}

export interface ContextEditEntry extends BaseEntry {
  type: "context_edit";
  targetId: string;
  replacement: { content: Content } | null;
}

/** An entry that is not part of the context: a label, a model change, or an unknown type or shape. */
interface OtherEntry extends BaseEntry {
  type: "other";
  /** The parsed line, which is written back unchanged when the entry is copied. */
  fields: Record<string, unknown>;
}

export type Entry =
  | MessageEntry
  | CustomMessageEntry
  | CustomEntry
  | CompactionEntry
  | BranchSummaryEntry
  | ContextEditEntry
  | OtherEntry;

type DistributiveOmit<T, Field extends string> = T extends unknown ? Omit<T, Field> : never;

/** An entry that storage has not linked to the leaf yet. `parentId` is set only to start a branch. */
export type NewEntry = DistributiveOmit<Entry, "parentId"> & { parentId?: string | null };
export type EntryDraft = DistributiveOmit<NewEntry, "id" | "timestamp"> & { id?: string };

const EMPTY_METADATA: EntryMetadata = Object.freeze({});

export function getEntryMetadata(entry: Pick<Entry, "details">): EntryMetadata {
  return entry.details?.tidemark ?? EMPTY_METADATA;
}

export function getFormatVersion(header: Header | undefined): number {
  return header ? (header.version ?? 1) : FORMAT_VERSION;
}

export function splitSections(text: string, sections: readonly Section[]): { name: Section["name"]; text: string }[] {
  let start = 0;
  return sections.map(({ name, length }) => {
    start += length + 2;
    return { name, text: text.slice(start - length - 2, start - 2) };
  });
}

/** Joins the non-empty `parts`, and records their lengths for `splitSections`. */
export function joinSections(parts: [Section["name"], string | undefined | false][]): {
  text: string;
  sections: Section[];
} {
  const nonEmptyParts = parts.flatMap(([name, text]) => (text ? [{ name, text }] : []));
  return {
    text: nonEmptyParts.map(({ text }) => text).join("\n\n"),
    sections: nonEmptyParts.map(({ name, text }) => ({ name, length: text.length })),
  };
}
