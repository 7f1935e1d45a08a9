import { TidemarkError } from "../../platform/error.ts";
import type { SessionRow } from "../row.ts";
import { applyBatchToRow } from "../shared/write-batch.ts";
import type { Claim, StoredSession, WriteBatch } from "../storage.ts";
import type { FileStorageDependencies } from "./dependencies.ts";
import { toStorageError } from "./disk.ts";
import { savePins } from "./journal/pin-table.ts";
import { listLineageFiles } from "./transcripts/lineage.ts";
import { archiveFiles, startTranscript } from "./transcripts/start-transcript.ts";
import type { OpenTranscript } from "./transcripts/transcripts.ts";

/** Writes one session. It needs no lock: one process owns the directory and runs one session queue per key. */
export class FileClaim implements Claim {
  readonly key: string;
  readonly #dependencies: FileStorageDependencies;
  /** Fixed at load time, so that a turn stays in one transcript even if an external edit changes the row. */
  #loadedSession?: { row: SessionRow; path: string };
  #isUnreadable = false;

  constructor(key: string, dependencies: FileStorageDependencies) {
    this.key = key;
    this.#dependencies = dependencies;
  }

  async load(): Promise<StoredSession | undefined> {
    const row = await this.#dependencies.loadRow(this.key);
    this.#loadedSession = row && { row, path: this.#dependencies.layout.resolveTranscriptPath(this.key, row) };
    this.#isUnreadable = false;
    return this.#getStoredSession().catch((error: unknown) => {
      this.#isUnreadable = true;
      const { message } = toStorageError(`read ${this.#loadedSession?.path}`, error);
      throw new TidemarkError("storage_failed", `${message} Repair the transcript, or start a new session with /new`, {
        cause: error,
      });
    });
  }

  async commit(batch: WriteBatch): Promise<StoredSession | undefined> {
    const { transcripts, rows } = this.#dependencies;
    const loadedSession = this.#loadedSession;
    try {
      // An unreadable or unloaded transcript is treated as missing and left in place.
      const oldRow = loadedSession?.row ?? (batch.start && rows.get(this.key));
      const oldSession = loadedSession && !this.#isUnreadable ? loadedSession : oldRow && { row: oldRow, path: "" };
      // The batch may depend on unsynced entries, written by a killed process or before a failed sync.
      if (oldSession?.path && (batch.start || (batch.completions && !batch.entries)))
        await transcripts.sync(oldSession.path);
      const newTranscript =
        batch.start && (await startTranscript(this.#dependencies, this.key, batch.start, oldSession));
      const target = newTranscript ?? loadedSession;
      const options = { sync: !batch.recoverable, signal: batch.signal };
      const openTranscript = target && batch.entries && (await transcripts.append(target.path, batch.entries, options));
      if (batch.start || batch.row || batch.pins || batch.records || batch.completions) {
        const row = await this.#dependencies.withJournalRepair(() => this.#commitToJournal(batch, target?.row));
        this.#loadedSession = target && row?.sessionId === target.row.sessionId ? { row, path: target.path } : target;
        if (newTranscript) this.#isUnreadable = false;
        await newTranscript?.archivePrevious();
      }
      if (newTranscript || openTranscript)
        this.#dependencies.onChange(this.key, openTranscript?.header?.tidemark?.audience);
      return await this.#getStoredSession(openTranscript);
    } catch (error) {
      throw toStorageError(`store the session ${this.key}`, error);
    }
  }

  async remove({ archive }: { archive: boolean }): Promise<string[]> {
    const { journal, rows, clock } = this.#dependencies;
    const path = this.#loadedSession?.path;
    await journal.write(() => {
      savePins(journal, this.key, []);
      this.#dependencies.records.deleteSessionRecords([this.key]);
      rows.change(this.key, () => undefined, clock.now());
    });
    this.#loadedSession = undefined;
    this.#dependencies.onChange(this.key);
    const files = archive && path ? await listLineageFiles(path, this.#dependencies.transcripts.getHeader) : [];
    return archiveFiles(this.#dependencies, this.key, files, "deleted", clock.now());
  }

  async release(): Promise<void> {
    this.#loadedSession = undefined;
  }

  #commitToJournal(batch: WriteBatch, targetRow: SessionRow | undefined): Promise<SessionRow | undefined> {
    const { journal, inbox, rows, clock } = this.#dependencies;
    const applyChanges = (): SessionRow | undefined => {
      if (batch.pins) savePins(journal, this.key, batch.pins);
      if (batch.records) this.#dependencies.records.apply(batch.records);
      inbox.completeRuns(this.key, batch.completions ?? [], { keepInput: false });
      return (
        targetRow && rows.change(this.key, (currentRow) => applyBatchToRow(currentRow, targetRow, batch), clock.now())
      );
    };
    return journal.write(applyChanges);
  }

  async #getStoredSession(openTranscript?: OpenTranscript): Promise<StoredSession | undefined> {
    if (!this.#loadedSession) return undefined;
    const { row, path } = this.#loadedSession;
    const { header, entries, bytes, liveBytes } = openTranscript ?? (await this.#dependencies.transcripts.open(path));
    return { row, header, entries, bytes, liveBytes };
  }
}
