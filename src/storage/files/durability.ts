import { accessSync, closeSync, constants, openSync, readSync, writeSync } from "node:fs";
import { open } from "node:fs/promises";
import { dirname } from "node:path";
import { syncParentDirectory } from "./disk.ts";

const CHUNK_BYTES = 1024 * 1024;

/** For each file whose last sync failed, the number of bytes that were durable before that sync. */
const failedSyncOffsets = new Map<string, number>();

/**
 * Makes the directory entries of the ancestors of `path` durable. A power loss can drop an unsynced directory with the
 * synced files in it, and whether an earlier process synced the directory is unknown.
 */
export async function syncAncestorDirectories(path: string): Promise<void> {
  for (let directory = dirname(path); hasWritableParent(directory); directory = dirname(directory))
    await syncParentDirectory(directory);
}

/** Syncs a file that this process has no descriptor for, such as one written by a killed process. */
export function syncFile(path: string): Promise<void> {
  return syncWithRewrite(path, 0, async () => {
    // Windows needs write access to sync. On other platforms the file may be read-only.
    const file = await open(path, process.platform === "win32" ? "r+" : "r");
    await file.datasync().finally(() => file.close());
  });
}

/**
 * Calls `sync`. If it fails, rewrites the bytes after `syncedBytes`: immediately, because another process may sync
 * next, and again before this process's next sync.
 */
export async function syncWithRewrite(path: string, syncedBytes: number, sync: () => Promise<void>): Promise<void> {
  const startOffset = failedSyncOffsets.get(path) ?? syncedBytes;
  try {
    if (failedSyncOffsets.delete(path)) rewriteFromOffset(path, startOffset);
    await sync();
  } catch (error) {
    failedSyncOffsets.set(path, startOffset);
    try {
      rewriteFromOffset(path, startOffset);
    } catch {
      // The sync error is more informative.
    }
    throw error;
  }
}

/** Linux marks pages clean after a failed sync, so a retry would succeed without writing them unless rewritten. */
export function rewriteFromOffset(path: string, startOffset: number): void {
  const fd = openSync(path, "r+");
  try {
    const chunk = Buffer.allocUnsafe(CHUNK_BYTES);
    for (let offset = startOffset; ;) {
      const bytesRead = readSync(fd, chunk, 0, chunk.length, offset);
      if (bytesRead === 0) return;
      offset += writeSync(fd, chunk, 0, bytesRead, offset);
    }
  } finally {
    closeSync(fd);
  }
}

function hasWritableParent(directory: string): boolean {
  try {
    accessSync(dirname(directory), constants.R_OK | constants.W_OK);
    return dirname(directory) !== directory;
  } catch {
    return false;
  }
}
