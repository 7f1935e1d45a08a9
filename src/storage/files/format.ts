import { closeSync, existsSync, openSync, readFileSync, readSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { createNewerFormatError, TidemarkError } from "../../platform/error.ts";
import { parseObject } from "../../platform/record.ts";
import { FILE_MODE, toStorageError } from "./disk.ts";
import { JOURNAL_MIGRATIONS } from "./journal/journal-schema.ts";
import { StateLayout } from "./state-layout.ts";

/**
 * Version of everything without its own version field: the directory layout, `sessions.json`, run logs and Tidemark's
 * transcript metadata. Increment it, and add a fixture, for a change that an older release would misread.
 */
export const DIRECTORY_FORMAT = 1;
const FORMAT_FILE = "format.json";
/** Marker file that exists in a backup until the backup is complete. */
export const UNFINISHED_BACKUP_FILE = "backup-unfinished";

/** Throws if `stateDir` has a newer format or is an unfinished backup. Writes nothing. A missing directory passes. */
export function checkFormat(stateDir: string): void {
  if (existsSync(join(stateDir, UNFINISHED_BACKUP_FILE)))
    throw new TidemarkError("storage_failed", `${stateDir} is a backup that did not finish. Use an earlier one.`);
  const { journalPath } = new StateLayout(stateDir);
  try {
    const [directoryVersion, journalVersion] = [readDirectoryFormat(stateDir), readJournalFormat(journalPath)];
    if (directoryVersion > DIRECTORY_FORMAT) throw createNewerFormatError(stateDir, directoryVersion, DIRECTORY_FORMAT);
    if (journalVersion > JOURNAL_MIGRATIONS.length)
      throw createNewerFormatError(journalPath, journalVersion, JOURNAL_MIGRATIONS.length);
  } catch (error) {
    throw toStorageError(`open ${stateDir}`, error);
  }
}

/** The owner of `stateDir` calls this before any other write. */
export function writeFormatFile(stateDir: string): void {
  if (readDirectoryFormat(stateDir) >= DIRECTORY_FORMAT) return;
  const path = join(stateDir, FORMAT_FILE);
  writeFileSync(`${path}.tmp`, `{ "format": ${DIRECTORY_FORMAT} }\n`, { mode: FILE_MODE, flush: true });
  renameSync(`${path}.tmp`, path);
}

/** Returns 0 if the format file is missing. */
function readDirectoryFormat(stateDir: string): number {
  const path = join(stateDir, FORMAT_FILE);
  if (!existsSync(path)) return 0;
  const format = parseObject(new TextDecoder().decode(readFileSync(path)))?.format;
  if (typeof format === "number" && Number.isInteger(format)) return format;
  const message = `${path} does not name a format. Restore it, or delete it if no newer Tidemark has used the directory.`;
  throw new TidemarkError("storage_failed", message);
}

/** Returns 0 for a missing or corrupt journal, which `openJournal` handles. */
function readJournalFormat(path: string): number {
  try {
    return existsSync(`${path}-wal`) ? queryUserVersion(path) : readHeaderUserVersion(path);
  } catch {
    return 0;
  }
}

/**
 * For an open database: the version may be in the WAL, and closing a raw descriptor would release the POSIX locks of
 * this process's connections.
 */
function queryUserVersion(path: string): number {
  using database = new DatabaseSync(path, { readOnly: true, timeout: 2000 });
  return Number(database.prepare("PRAGMA user_version").get()?.user_version);
}

/** For a closed database, where even a read-only connection would leave a WAL file behind. */
function readHeaderUserVersion(path: string): number {
  const header = Buffer.alloc(64);
  const fd = openSync(path, "r");
  try {
    readSync(fd, header);
  } finally {
    closeSync(fd);
  }
  return header.toString("latin1", 0, 16) === "SQLite format 3\0" ? header.readInt32BE(60) : 0;
}
