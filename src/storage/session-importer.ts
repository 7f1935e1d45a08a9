import type { Audience, Header } from "../transcript/entry.ts";
import type { StoredRecord } from "./records.ts";
import type { SessionRow } from "./row.ts";

/** Imports another program's data. Existing data is never replaced. */
export interface SessionImporter {
  /**
   * Stores sessions under unused keys. Each session is atomic with its transcripts, so repeating the call after a crash
   * completes the import. `onStored` receives the number of sessions that are durable so far.
   */
  addSessions(sessions: readonly IncomingSession[], onStored: (storedCount: number) => void): Promise<void>;
  /** Reads a file of the agent's workspace as bytes. */
  readFile(agentId: string, path: string): Promise<Buffer | undefined>;
  /** Adds a file that does not exist yet. Unlike the model's tools, this can write instruction files. */
  addFile(agentId: string, path: string, file: { bytes: Buffer; isExecutable: boolean }): Promise<void>;
}

export interface IncomingSession {
  key: string;
  audience: Audience;
  /** `row.updatedAt` is preserved. */
  row: SessionRow;
  /** The current transcript, then the archives from newest to oldest. */
  transcripts: readonly IncomingTranscript[];
  records: readonly StoredRecord[];
}

export interface IncomingTranscript {
  header: Header;
  /** The archive time. Unused for the current transcript. */
  endedAt: number;
  /** A deleted transcript is stored, but neither listed nor searched. */
  isDeleted?: boolean;
  /** Yields the JSON lines after the header, in chunks that may end anywhere. For speed they are not parsed. */
  readBody(): Iterable<Buffer>;
}
