import { existsSync, mkdtempSync, readdirSync, renameSync, rmSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { createInputError } from "../../../platform/error.ts";
import { createDirectory, syncParentDirectory, writeAndSyncFile } from "../disk.ts";
import { resolveRealPath } from "../disk-directory.ts";
import { UNFINISHED_BACKUP_FILE } from "../format.ts";
import { isInside } from "../state-layout.ts";

/**
 * Calls `writeContents` on a temporary sibling of `destination` and renames it once it is complete and durable. A
 * directory left by a crash keeps its temporary name and cannot be opened.
 */
export async function writeDirectoryAtomically<T>(
  destination: string,
  sources: readonly string[],
  writeContents: (directory: string) => Promise<T>,
): Promise<T> {
  const targetPath = resolveRealPath(destination);
  const enclosingSource = sources.find((source) => isInside(resolveRealPath(source), targetPath));
  if (enclosingSource)
    throw createInputError(
      `${destination} is inside ${enclosingSource}, which is being backed up. Choose a path outside it.`,
    );
  if (existsSync(targetPath) && !isReplaceable(targetPath))
    throw createInputError(`${destination} exists, and a backup never overwrites. Choose a new directory.`);
  createDirectory(dirname(targetPath));
  const temporaryDirectory = mkdtempSync(`${targetPath}.unfinished-`);
  try {
    await writeAndSyncFile(join(temporaryDirectory, UNFINISHED_BACKUP_FILE), "");
    const result = await writeContents(temporaryDirectory);
    rmSync(join(temporaryDirectory, UNFINISHED_BACKUP_FILE));
    await syncParentDirectory(join(temporaryDirectory, UNFINISHED_BACKUP_FILE));
    renameSync(temporaryDirectory, targetPath);
    await syncParentDirectory(targetPath);
    return result;
  } finally {
    rmSync(temporaryDirectory, { recursive: true, force: true });
  }
}

/** Returns whether `path` is an empty directory and not a mount point. */
function isReplaceable(path: string): boolean {
  const stats = statSync(path);
  return stats.isDirectory() && readdirSync(path).length === 0 && stats.dev === statSync(dirname(path)).dev;
}
