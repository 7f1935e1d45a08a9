import { randomUUID } from "node:crypto";
import { constants, realpathSync } from "node:fs";
import { appendFile, readdir } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { createInputError } from "../../platform/error.ts";
import type { TextFileCache } from "../shared/text-file-cache.ts";
import { type Directory, SHARED_INSTRUCTION_FILES } from "../storage.ts";
import {
  createDirectory,
  FILE_MODE,
  renameWithRetry,
  statIfExists,
  syncParentDirectory,
  writeAndSyncFile,
} from "./disk.ts";
import { syncAncestorDirectories } from "./durability.ts";
import { isInside } from "./state-layout.ts";

export interface DirectoryBounds {
  root: string;
  stateDir: string;
  /** The agent's workspace. Its instruction files are read-only for every audience. */
  workspace: string;
}

const APPEND_FLAGS = constants.O_WRONLY | constants.O_CREAT | constants.O_APPEND | constants.O_NOFOLLOW;

/** An audience's directory, created on the first write. */
export class DiskDirectory implements Directory {
  readonly #bounds: DirectoryBounds;
  readonly #textFiles: TextFileCache;

  constructor(bounds: DirectoryBounds, textFiles: TextFileCache) {
    this.#bounds = bounds;
    this.#textFiles = textFiles;
  }

  async read(path: string): Promise<string | undefined> {
    // Fast path: every turn reads `MEMORY.md`, which most directories lack.
    if (/^\w[\w.]*$/.test(path) && !statIfExists(join(this.#bounds.root, path))) return undefined;
    return this.#textFiles.read(this.#resolvePath(path));
  }

  async write(path: string, text: string): Promise<void> {
    const targetPath = this.#resolveWritablePath(path);
    const existingStats = statIfExists(targetPath);
    if (existingStats && !existingStats.isFile()) throw createInputError(`${path} is not a file.`);
    const temporaryPath = join(dirname(targetPath), `.${randomUUID()}.tmp`);
    await writeAndSyncFile(temporaryPath, text, existingStats?.mode);
    await renameWithRetry(temporaryPath, targetPath);
    await syncParentDirectory(targetPath);
    if (!existingStats) await syncAncestorDirectories(targetPath);
  }

  async append(path: string, text: string): Promise<void> {
    const targetPath = this.#resolveWritablePath(path);
    const isNew = !statIfExists(targetPath);
    createDirectory(dirname(targetPath));
    await appendFile(targetPath, text, { flag: APPEND_FLAGS, mode: FILE_MODE, flush: true });
    await syncParentDirectory(targetPath);
    if (isNew) await syncAncestorDirectories(targetPath);
  }

  async list(path: string): Promise<string[] | undefined> {
    const targetPath = this.#resolvePath(path);
    if (!statIfExists(targetPath)) return targetPath === resolveRealPath(this.#bounds.root) ? [] : undefined;
    const entries = await readdir(targetPath, { withFileTypes: true });
    return entries.map((entry) => (entry.isDirectory() ? `${entry.name}/` : entry.name)).sort();
  }

  /** Resolves `..` and symbolic links in `path`. Throws if the result is outside the root. */
  #resolvePath(path: string): string {
    if (path.includes("\0")) throw createInputError("A path cannot contain a NUL character.");
    const root = resolveRealPath(this.#bounds.root);
    const stateDir = resolveRealPath(this.#bounds.stateDir);
    const targetPath = resolveRealPath(resolve(root, path));
    // A workspace such as the home directory contains the state directory, and thus all transcripts.
    const isInStateDirectory = isInside(root, stateDir) && isInside(stateDir, targetPath);
    if (!isInside(root, targetPath) || isInStateDirectory)
      throw createInputError(`${path} is outside this conversation's folder.`);
    return targetPath;
  }

  #resolveWritablePath(path: string): string {
    const targetPath = this.#resolvePath(path);
    // Many file systems are case-insensitive, and a directory with an instruction file's name would block the file.
    const isInstructionFile = SHARED_INSTRUCTION_FILES.some((name) => {
      const instructionPath = resolveRealPath(join(this.#bounds.workspace, name));
      return isInside(instructionPath.toLowerCase(), targetPath.toLowerCase());
    });
    if (isInstructionFile)
      throw createInputError(`${path} holds the operator's instructions, and tools cannot change it.`);
    return targetPath;
  }
}

/** Resolves symbolic links in the longest existing prefix of `path`. */
export function resolveRealPath(path: string): string {
  if (statIfExists(path)) return realpathSync.native(path);
  return dirname(path) === path ? path : join(resolveRealPath(dirname(path)), basename(path));
}
