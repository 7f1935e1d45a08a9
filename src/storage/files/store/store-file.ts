import { copyFileSync, existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { dirname } from "node:path";
import { setImmediate as nextTick, setTimeout as sleep } from "node:timers/promises";
import type { Clock } from "../../../platform/clock.ts";
import { describeError } from "../../../platform/error.ts";
import { splitIntoBatches } from "../../../platform/iteration.ts";
import type { Log } from "../../../platform/log.ts";
import { decodeUtf8 } from "../../../platform/text.ts";
import { buildArchiveName } from "../../shared/file-names.ts";
import { getFileSignature } from "../../shared/file-signature.ts";
import { renameWithRetry, statIfExists, syncParentDirectory, writeAndSyncFile } from "../disk.ts";
import { syncAncestorDirectories, syncFile } from "../durability.ts";
import type { Journal } from "../journal/journal.ts";
import type { RowRecord, RowTable } from "../journal/row-table.ts";
import { mergeExternalEdits } from "./merge-external-edits.ts";
import { parseStore } from "./parse-store.ts";
import { rebuildRows } from "./rebuild-rows.ts";

/** Delay before an invalid file is read again, because an editor may still be saving it. */
const REREAD_DELAY_MS = 250;
const ROW_BATCH_SIZE = 250;

type WrittenRow = Pick<RowRecord, "key" | "row">;

interface StoreFileDependencies {
  journal: Journal;
  rows: RowTable;
  clock: Clock;
  log: Log;
  onEdit(): void;
}

/** Synchronises one agent's `sessions.json` with the journal's rows, in both directions. */
export class StoreFile {
  /** The number of external edits detected. */
  editCount = 0;
  readonly #path: string;
  readonly #agentId: string;
  readonly #dependencies: StoreFileDependencies;
  #signature: string | undefined;
  #needsRewrite = false;
  #taskQueue: Promise<void> = Promise.resolve();
  #lastError?: unknown;

  constructor(path: string, agentId: string, dependencies: StoreFileDependencies) {
    this.#path = path;
    this.#agentId = agentId;
    this.#dependencies = dependencies;
    this.#signature = dependencies.rows.getSignature(agentId);
  }

  /** Merges external edits. Costs one `stat` if there are none. */
  async refresh(): Promise<void> {
    if (this.#hasFileChanged()) await this.#enqueueTask(() => this.#mergeFileChanges());
  }

  /** Merges external edits, then writes pending rows. A failure is only logged, as the journal retains the rows. */
  flush(): Promise<void> {
    return this.#enqueueTask(async () => {
      do await this.#mergeFileChanges();
      while ((this.#needsRewrite || this.#dependencies.rows.hasUnwritten(this.#agentId)) && !(await this.#writeFile()));
      this.#lastError = undefined;
    });
  }

  /** Forces a write, for rows that were deleted from the journal without a tombstone. */
  async rewrite(): Promise<void> {
    this.#needsRewrite ||= existsSync(this.#path);
    await this.flush();
    if (this.#needsRewrite) throw this.#lastError;
  }

  #enqueueTask(task: () => Promise<void>): Promise<void> {
    this.#taskQueue = this.#taskQueue.then(task).catch((error: unknown) => {
      const errorMessage = describeError(error);
      if (errorMessage !== describeError(this.#lastError))
        this.#dependencies.log.error({}, `Cannot synchronise ${this.#path} with the journal: ${errorMessage}`);
      this.#lastError = error;
    });
    return this.#taskQueue;
  }

  #hasFileChanged(): boolean {
    return getFileSignature(statIfExists(this.#path)) !== this.#signature;
  }

  async #mergeFileChanges(): Promise<void> {
    if (!this.#hasFileChanged()) return;
    const { journal, rows, clock, log } = this.#dependencies;
    this.editCount++;
    let file = await this.#readFile();
    if (!file.rows && (file.bytes || this.#signature)) {
      await sleep(REREAD_DELAY_MS);
      file = await this.#readFile();
    }
    const { rows: editedRows, signature } = file;
    if (!editedRows) return this.#restoreRows(file);
    const { problems, retainedKeys } = await journal.write(() => {
      rows.saveSignature(this.#agentId, signature);
      return mergeExternalEdits(rows, this.#agentId, editedRows, clock.now());
    });
    this.#signature = signature;
    this.#dependencies.onEdit();
    if (retainedKeys.length > 0) {
      const reason = "they are newer than the rest of the file, which may be an editor's old copy";
      log.warn(
        { keys: retainedKeys.slice(0, 20) },
        `${retainedKeys.length} sessions missing from ${this.#path} were kept: ${reason}.`,
      );
    }
    if (problems.length === 0) return;
    const copyPath = buildArchiveName(this.#path, "damaged", clock.now());
    copyFileSync(this.#path, copyPath);
    log.warn(
      {},
      `Part of ${this.#path} is invalid and was not merged. A copy is at ${copyPath}.\n  ${problems.slice(0, 20).join("\n  ")}`,
    );
    this.#needsRewrite = true;
  }

  async #readFile(): Promise<FileContent> {
    const stats = statIfExists(this.#path);
    const signature = getFileSignature(stats);
    if (!stats) return { signature };
    const bytes = await readFile(this.#path);
    try {
      return { signature, bytes, rows: parseStore(decodeUtf8(bytes)) };
    } catch (error) {
      return { signature, bytes, problem: describeError(error) };
    }
  }

  /** Handles a missing or corrupt file: keeps the journal's rows and rebuilds the rest from the transcripts. */
  async #restoreRows({ bytes, problem }: FileContent): Promise<void> {
    const { journal, rows, clock, log } = this.#dependencies;
    const directory = dirname(this.#path);
    const options = { corruptStoreText: String(bytes ?? ""), adoptAll: rows.count(this.#agentId) === 0 };
    const rebuiltRows = existsSync(directory) ? await rebuildRows(directory, this.#agentId, options) : [];
    // A crash may have left a transcript unsynced, and it must be durable before its row is.
    const adoptedPaths = rebuiltRows.flatMap(({ key, row }) => (rows.getRecord(key) ? [] : (row.sessionFile ?? [])));
    for (const path of adoptedPaths) await syncFile(path);
    if (adoptedPaths.length > 0)
      await Promise.all([syncParentDirectory(this.#path), syncAncestorDirectories(this.#path)]);
    await journal.write(() => {
      for (const { key, row } of rebuiltRows) {
        const record = { key, updatedAt: row.updatedAt, row: JSON.stringify(row), written: null, chosenAt: "{}" };
        if (!rows.getRecord(key)) rows.save(record);
      }
      rows.recount(this.#agentId);
    });
    const rowCount = rows.count(this.#agentId);
    const restoreSummary = `${rowCount} sessions were restored from the journal and the transcripts.`;
    if (bytes) {
      const quarantinePath = buildArchiveName(this.#path, "damaged", clock.now());
      await renameWithRetry(this.#path, quarantinePath);
      log.warn(
        {},
        `${this.#path} could not be read (${problem}) and was quarantined as ${quarantinePath}. ${restoreSummary}`,
      );
    } else if (rowCount > 0 && (this.#signature || rebuiltRows.length > 0)) {
      log.warn({}, `${this.#path} was missing. ${restoreSummary}`);
    }
    this.#signature = getFileSignature(undefined);
    this.#needsRewrite = rowCount > 0;
  }

  /** Writes in chunks, so that a large store does not block turns. Returns false after a concurrent external edit. */
  async #writeFile(): Promise<boolean> {
    const { journal, rows } = this.#dependencies;
    const temporaryPath = `${this.#path}.tmp`;
    const changedRows = new Map<number, WrittenRow>();
    await writeAndSyncFile(temporaryPath, this.#serializeRows(changedRows));
    if (this.#hasFileChanged()) return false;
    const signature = getFileSignature(statIfExists(temporaryPath));
    await renameWithRetry(temporaryPath, this.#path);
    this.#signature = signature;
    this.#needsRewrite = false;
    await syncParentDirectory(this.#path);
    await journal.write(() => rows.saveSignature(this.#agentId, signature));
    // In rowid order, a batch touches a few pages instead of one per row.
    for (const batch of splitIntoBatches([...Float64Array.from(changedRows.keys()).sort()], ROW_BATCH_SIZE)) {
      await journal.write(() => {
        for (const rowid of batch) rows.markWritten({ rowid, ...(changedRows.get(rowid) as WrittenRow) });
      });
    }
    return true;
  }

  /** Yields the file's text. Adds the records that differ from the previous file to `changedRows`. */
  async *#serializeRows(changedRows: Map<number, WrittenRow>): AsyncGenerator<string> {
    let separator = "{";
    for (let afterKey = ""; ;) {
      const records = this.#dependencies.rows.listRecords(this.#agentId, afterKey, ROW_BATCH_SIZE);
      for (const { rowid, key, row, written } of records) if (row !== written) changedRows.set(rowid, { key, row });
      const members = records.flatMap(({ key, row }) => (row ? [[key, JSON.parse(row)]] : []));
      if (members.length > 0) {
        yield separator + JSON.stringify(Object.fromEntries(members), null, 2).slice(1, -2);
        separator = ",";
      } else await nextTick();
      if (records.length < ROW_BATCH_SIZE) break;
      afterKey = records.at(-1)?.key ?? "";
    }
    yield separator === "{" ? "{}\n" : "\n}\n";
  }
}

interface FileContent {
  signature: string;
  bytes?: Buffer;
  rows?: Record<string, unknown>;
  problem?: string;
}
