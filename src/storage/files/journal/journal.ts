import { closeSync, openSync } from "node:fs";
import { DatabaseSync, type SQLInputValue } from "node:sqlite";
import { setTimeout as sleep } from "node:timers/promises";
import { describeError, getErrorCode, TidemarkError } from "../../../platform/error.ts";
import { syncData, toStorageError } from "../disk.ts";
import { rewriteFromOffset } from "../durability.ts";
import { openDatabase, SqliteConnection } from "../sqlite/connection.ts";
import { isCorruptionError, SQLITE_CORRUPT } from "../sqlite/result-codes.ts";
import { JOURNAL_MIGRATIONS } from "./journal-schema.ts";

const VACUUM_BATCH_PAGES = 250;
const SYNC_RETRY_INTERVAL_MS = 100;
const BUSY_TIMEOUT_MS = 2000;

interface PendingWrite {
  change: () => unknown;
  onCommit?: (value: never) => void;
  resolve: (value: never) => void;
  reject: (error: unknown) => void;
}

/**
 * The SQLite database for the inbox and the rows. Every change goes through `write`, and concurrent writes share one
 * transaction and one sync.
 * SQLite's sync at commit would block the event loop, so commits use `synchronous = NORMAL` and the WAL is synced from
 * the thread pool before any write resolves. That sync is all that `FULL` adds.
 */
export class Journal extends SqliteConnection {
  /** Once this is set, every statement fails until the file is replaced. */
  corruptionError?: unknown;
  onCorruption?: () => void;
  readonly #path: string;
  #walFd?: number;
  #pendingWrites: PendingWrite[] = [];
  #flushPromise?: Promise<void>;
  #flushTimer?: NodeJS.Timeout;
  #isClosing = false;

  constructor(path: string, { readOnly }: { readOnly: boolean }) {
    super(
      readOnly ? new DatabaseSync(path, { readOnly, timeout: BUSY_TIMEOUT_MS }) : openDatabase(path, BUSY_TIMEOUT_MS),
    );
    this.#path = path;
    try {
      if (!readOnly) this.#prepareForWriting();
    } catch (error) {
      this.database.close();
      throw error;
    }
  }

  /**
   * Runs `change` atomically, after all earlier writes, and resolves once it is durable. `onCommit` is called before
   * the sync, when only a power loss could still undo the change.
   */
  write<T>(change: () => T, onCommit?: (value: T) => void): Promise<T> {
    return new Promise((resolve, reject) => {
      this.#pendingWrites.push({ change, onCommit, resolve, reject });
      this.#flushPromise ??= this.#flushAll();
    });
  }

  /** Queues `change` without a sync of its own. It commits with the next write, or after one second. */
  writeDeferred(change: () => unknown): void {
    this.#pendingWrites.push({ change, resolve: () => {}, reject: () => {} });
    this.#flushTimer ??= setTimeout(() => {
      this.#flushTimer = undefined;
      void this.waitForCommit();
    }, 1000).unref();
  }

  /** Resolves when all queued writes are visible to reads. */
  async waitForCommit(): Promise<void> {
    if (this.#pendingWrites.length > 0) await new Promise((resolve) => this.write(() => {}, resolve).catch(resolve));
  }

  /** Parses a JSON column. SQLite has no checksums, so corruption inside a value is detected here. */
  parseJson<T>(json: string): T {
    try {
      return JSON.parse(json);
    } catch {
      // The parser's error message would leak the stored text.
      throw this.#reportCorruption(Object.assign(new Error("a stored value is not JSON"), { errcode: SQLITE_CORRUPT }));
    }
  }

  /** Closes the database, calls `replaceDatabase`, and opens the new file. */
  async replace(replaceDatabase: () => Promise<void>): Promise<void> {
    await this.close();
    await replaceDatabase();
    this.reconnect(openDatabase(this.#path, BUSY_TIMEOUT_MS));
    this.corruptionError = undefined;
    this.#isClosing = false;
    this.#prepareForWriting();
  }

  /** Vacuums in batches, so that other writes can interleave. */
  async releaseFreePages(): Promise<void> {
    const countFreePages = (): number =>
      this.get<{ freelist_count: number }>("PRAGMA freelist_count")?.freelist_count ?? 0;
    for (
      let remainingBatches = Math.floor(countFreePages() / VACUUM_BATCH_PAGES);
      remainingBatches > 0;
      remainingBatches--
    )
      await this.write(() => this.database.exec(`PRAGMA incremental_vacuum(${VACUUM_BATCH_PAGES})`));
  }

  /** Vacuums and truncates the WAL, because deleted text remains in free pages and old frames. */
  async purgeDeletedData(): Promise<void> {
    while (this.#flushPromise) await this.#flushPromise;
    this.database.exec("VACUUM");
    this.truncateWal();
  }

  async close(): Promise<void> {
    this.#isClosing = true;
    clearTimeout(this.#flushTimer);
    this.#flushTimer = undefined;
    await this.waitForCommit();
    while (this.#flushPromise) await this.#flushPromise;
    if (this.#walFd !== undefined) closeSync(this.#walFd);
    this.#walFd = undefined;
    if (this.database.isOpen) this.database.close();
  }

  protected override execute(method: "get" | "all" | "run", sql: string, values: SQLInputValue[]): unknown {
    if (this.corruptionError) throw this.#reportCorruption(this.corruptionError);
    try {
      return super.execute(method, sql, values);
    } catch (error) {
      throw this.onCorruption && isCorruptionError(error) ? this.#reportCorruption(error) : error;
    }
  }

  #reportCorruption(cause: unknown): TidemarkError {
    if (!this.onCorruption && !this.corruptionError) return toStorageError(`read ${this.#path}`, cause);
    if (!this.corruptionError) {
      this.corruptionError = cause;
      this.onCorruption?.();
    }
    const message = `${this.#path} is damaged (${describeError(cause)}) and is being replaced. Try again in a moment.`;
    return new TidemarkError("storage_failed", message, { cause });
  }

  async #flushAll(): Promise<void> {
    while (this.#pendingWrites.length > 0) {
      await new Promise(setImmediate);
      const batch = this.#pendingWrites;
      this.#pendingWrites = [];
      try {
        const results = this.#commitBatch(batch);
        const syncPromise = this.#syncWal();
        for (const [index, write] of batch.entries()) write.onCommit?.(results[index] as never);
        await syncPromise;
        for (const [index, write] of batch.entries()) write.resolve(results[index] as never);
      } catch (error) {
        for (const write of batch) write.reject(toStorageError(`write to ${this.#path}`, error));
      }
    }
    this.#flushPromise = undefined;
  }

  /**
   * A commit cannot be rolled back, so its writes must not be rejected. They wait until a sync succeeds, and later
   * writes are rejected in the meantime.
   */
  async #syncWal(): Promise<void> {
    const walPath = `${this.#path}-wal`;
    for (let isRetry = false; ; isRetry = true) {
      try {
        this.#walFd ??= openSync(walPath, "r+");
        if (isRetry) rewriteFromOffset(walPath, 0);
        return await syncData(this.#walFd);
      } catch (error) {
        for (const write of this.#pendingWrites.splice(0))
          write.reject(toStorageError(`write to ${this.#path}`, error));
        if (this.#isClosing) throw error;
        await sleep(SYNC_RETRY_INTERVAL_MS);
      }
    }
  }

  #commitBatch(batch: PendingWrite[]): unknown[] {
    this.run("BEGIN IMMEDIATE");
    try {
      const results = batch.map((write) => this.#applyWrite(write));
      this.run("COMMIT");
      return results;
    } finally {
      if (this.database.isTransaction) this.database.exec("ROLLBACK");
    }
  }

  /** An exception from `write.change` rejects only that write. A SQLite error fails the whole batch. */
  #applyWrite(write: PendingWrite): unknown {
    this.run("SAVEPOINT change");
    let result: unknown;
    try {
      result = write.change();
    } catch (error) {
      if (this.corruptionError || getErrorCode(error) === "ERR_SQLITE_ERROR") throw error;
      this.run("ROLLBACK TO change");
      write.onCommit = undefined;
      write.reject(error);
    }
    this.run("RELEASE change");
    return result;
  }

  #prepareForWriting(): void {
    const version = this.get<{ user_version: number }>("PRAGMA user_version")?.user_version ?? 0;
    if (version > JOURNAL_MIGRATIONS.length) {
      const message = `${this.#path} has format ${version}, from a newer Tidemark. Upgrade to open it.`;
      throw new TidemarkError("storage_failed", message);
    }
    if (version === 0) this.database.exec("PRAGMA auto_vacuum = INCREMENTAL");
    this.database.exec("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY");
    // On macOS a plain fsync only reaches the drive's cache, and the WAL may be overwritten after a checkpoint.
    this.database.exec("PRAGMA checkpoint_fullfsync = ON");
    for (const [index, migration] of JOURNAL_MIGRATIONS.entries()) {
      if (index >= version) this.database.exec(`BEGIN; ${migration}; PRAGMA user_version = ${index + 1}; COMMIT`);
    }
  }
}
