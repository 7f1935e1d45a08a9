import { constants, existsSync, lstatSync, readdirSync, readlinkSync, type Stats, symlinkSync } from "node:fs";
import { chmod, copyFile, open, truncate, utimes } from "node:fs/promises";
import { dirname, join } from "node:path";
import { getErrorCode } from "../../../platform/error.ts";
import { splitIntoBatches } from "../../../platform/iteration.ts";
import { createDirectory, FILE_MODE, syncParentDirectory, writeAndSyncFile } from "../disk.ts";

const MAX_CONCURRENT_COPIES = 8;

/** Creates owner-only, synced copies of files that may be deleted concurrently, and counts them. */
export class FileCopier {
  fileCount = 0;
  totalBytes = 0;
  readonly #signal: AbortSignal | undefined;
  readonly #directories = new Set<string>();

  constructor(signal?: AbortSignal) {
    this.#signal = signal;
  }

  /**
   * Copies a file (its first `maxBytes`), a symbolic link (unresolved), or a directory tree except the paths that match
   * `shouldSkip`. Returns false if `sourcePath` no longer exists.
   */
  async copy(
    sourcePath: string,
    targetPath: string,
    options: { maxBytes?: number; shouldSkip?(path: string): boolean } = {},
  ): Promise<boolean> {
    this.#signal?.throwIfAborted();
    try {
      const stats = lstatSync(sourcePath);
      this.createDirectory(dirname(targetPath));
      if (stats.isSymbolicLink()) symlinkSync(readlinkSync(sourcePath), targetPath);
      else if (stats.isFile()) await this.#copyFile(sourcePath, targetPath, stats, options.maxBytes);
      else if (stats.isDirectory()) {
        this.createDirectory(targetPath);
        for (const name of readdirSync(sourcePath))
          if (!options.shouldSkip?.(join(sourcePath, name)))
            await this.copy(join(sourcePath, name), join(targetPath, name), options);
      }
      return true;
    } catch (error) {
      if (getErrorCode(error) === "ENOENT" && !existsSync(sourcePath)) return false;
      throw error;
    }
  }

  /** Copies concurrently, so that the syncs overlap. Throws only after every started copy has settled. */
  async copyInBatches<T>(items: readonly T[], copyItem: (item: T) => Promise<unknown>): Promise<void> {
    for (const batch of splitIntoBatches(items, MAX_CONCURRENT_COPIES)) {
      const failure = (await Promise.allSettled(batch.map(copyItem))).find(({ status }) => status === "rejected");
      if (failure?.status === "rejected") throw failure.reason;
    }
  }

  async write(targetPath: string, content: string | Buffer): Promise<void> {
    this.createDirectory(dirname(targetPath));
    await writeAndSyncFile(targetPath, content);
    await this.registerFile(targetPath);
  }

  /** Syncs and counts a file that is already in the backup. */
  async registerFile(path: string): Promise<void> {
    await using file = await open(path, "r+");
    await file.sync();
    const { size: sizeBytes } = await file.stat();
    this.fileCount++;
    this.totalBytes += sizeBytes;
  }

  createDirectory(path: string): void {
    if (this.#directories.has(path)) return;
    if (!existsSync(dirname(path))) this.createDirectory(dirname(path));
    createDirectory(path);
    this.#directories.add(path);
  }

  async syncDirectories(): Promise<void> {
    await this.copyInBatches([...this.#directories], (directory) => syncParentDirectory(join(directory, "any")));
  }

  async #copyFile(
    sourcePath: string,
    targetPath: string,
    stats: Stats,
    maxBytes = Number.POSITIVE_INFINITY,
  ): Promise<void> {
    await copyFile(sourcePath, targetPath, constants.COPYFILE_FICLONE);
    // A script in a workspace stays executable.
    await chmod(targetPath, FILE_MODE | (stats.mode & 0o100));
    if (lstatSync(targetPath).size > maxBytes) await truncate(targetPath, maxBytes);
    // Retention depends on the modification time.
    await utimes(targetPath, stats.atime, stats.mtime);
    await this.registerFile(targetPath);
  }
}
