import type { Clock } from "../../platform/clock.ts";
import type { Audience } from "../../transcript/entry.ts";
import type { SessionRow } from "../row.ts";
import type { InboxTable } from "./journal/inbox-table.ts";
import type { Journal } from "./journal/journal.ts";
import type { RecordTable } from "./journal/record-table.ts";
import type { RowTable } from "./journal/row-table.ts";
import type { StateLayout } from "./state-layout.ts";
import type { Transcripts } from "./transcripts/transcripts.ts";

export interface FileStorageDependencies {
  layout: StateLayout;
  journal: Journal;
  inbox: InboxTable;
  rows: RowTable;
  records: RecordTable;
  transcripts: Transcripts;
  clock: Clock;
  /** Called for each key whose transcripts may have changed. */
  onChange(key: string, audience?: Audience): void;
  /** Runs `operation`, and retries it after a repair if it finds the journal corrupt. */
  withJournalRepair<T>(operation: () => T | Promise<T>): Promise<T>;
  /** Returns the row after merging external edits of `sessions.json`. */
  loadRow(key: string): Promise<SessionRow | undefined>;
}
