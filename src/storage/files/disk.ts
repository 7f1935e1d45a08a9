import { closeSync, fdatasync, fsync, mkdirSync, openSync, renameSync, type Stats, statSync } from "node:fs";
import { open, rm, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { describeError, getErrorCode, TidemarkError } from "../../platform/error.ts";
import {
  getSqliteResultCode,
  isCorruptionError,
  SQLITE_BUSY,
  SQLITE_CANTOPEN,
  SQLITE_CORRUPT,
  SQLITE_FULL,
  SQLITE_IOERR,
  SQLITE_READONLY,
} from "./sqlite/result-codes.ts";

// Calls that only touch the page cache are synchronous, because they take less time than a round trip through the
// thread pool. Calls that wait for the disk are asynchronous.

type FileContent = string | Buffer | Iterable<Buffer> | AsyncIterable<string>;

export const FILE_MODE = 0o600;

export const syncData: (fd: number) => Promise<void> = promisify(fdatasync);

export function createDirectory(path: string): void {
  mkdirSync(path, { recursive: true, mode: 0o700 });
}

/** For temporary files: removes `path` if the write or sync fails, to free its space. */
export async function writeAndSyncFile(path: string, content: FileContent, mode = FILE_MODE): Promise<void> {
  createDirectory(dirname(path));
  const file = await open(path, "w", mode);
  try {
    await writeFile(file, content);
    await file.datasync();
  } catch (error) {
    await rm(path, { force: true });
    throw error;
  } finally {
    await file.close();
  }
}

/** Replaces `path` atomically and durably. */
export async function replaceFile(path: string, content: FileContent): Promise<void> {
  await writeAndSyncFile(`${path}.tmp`, content);
  await renameWithRetry(`${path}.tmp`, path);
  await syncParentDirectory(path);
}

/** Makes the directory entry of `path` durable. */
export async function syncParentDirectory(path: string): Promise<void> {
  // Windows cannot sync a directory, and NTFS journals directory entries.
  if (process.platform === "win32") return;
  const fd = openSync(dirname(path), "r");
  try {
    await promisify(fsync)(fd);
  } finally {
    closeSync(fd);
  }
}

/** Retries because virus scanners and editors briefly lock `targetPath`, which fails the rename. */
export async function renameWithRetry(sourcePath: string, targetPath: string): Promise<void> {
  for (let attempt = 1; ; attempt++) {
    try {
      return renameSync(sourcePath, targetPath);
    } catch (error) {
      if (attempt === 5 || !["EPERM", "EACCES", "EBUSY"].includes(getErrorCode(error) ?? "")) throw error;
      await sleep(20 * attempt);
    }
  }
}

export function statIfExists(path: string): Stats | undefined {
  return statSync(path, { throwIfNoEntry: false });
}

const ERROR_HINTS: [codes: unknown[], hint: string][] = [
  [["ENOSPC", "EDQUOT", "EFBIG", SQLITE_FULL], " Free some disk space."],
  [[SQLITE_CORRUPT], " If journal.sqlite is damaged, the gateway quarantines it and salvages the readable rows."],
  [[SQLITE_BUSY], " Close the program that has locked the database."],
  [[SQLITE_IOERR], " Check that the disk is not full or failing."],
  [["EROFS", "EACCES", "EPERM", SQLITE_READONLY, SQLITE_CANTOPEN], " Check the permissions of the state directory."],
];

export function toStorageError(action: string, cause: unknown): TidemarkError {
  if (cause instanceof TidemarkError) return cause;
  const code = isCorruptionError(cause) ? SQLITE_CORRUPT : (getSqliteResultCode(cause) ?? getErrorCode(cause));
  const hint = ERROR_HINTS.find(([codes]) => codes.includes(code))?.[1] ?? "";
  return new TidemarkError("storage_failed", `Cannot ${action}: ${describeError(cause)}.${hint}`, { cause });
}
