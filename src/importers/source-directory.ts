import { readdirSync, readFileSync, realpathSync, statSync } from "node:fs";
import { relative, resolve } from "node:path";
import { createInputError, describeError, getErrorCode } from "../platform/error.ts";
import { decodeUtf8 } from "../platform/text.ts";
import { isInside } from "../storage/files/state-layout.ts";
import { parseStore } from "../storage/files/store/parse-store.ts";
import { splitTranscript } from "../storage/files/transcripts/read-chunks.ts";
import type { IncomingTranscript } from "../storage/session-importer.ts";
import type { Fields } from "./source.ts";

/** A directory to import from. `resolvePath` confines every path, including symlink targets, to `root`. */
export class SourceDirectory {
  readonly root: string;
  /** Symlinks that point outside `root`. */
  readonly rejectedLinks = new Set<string>();

  constructor(root: string) {
    this.root = realpathSync.native(root);
  }

  /** Returns the real path, or undefined if it does not exist or is outside `root`. */
  resolvePath(...segments: string[]): string | undefined {
    const path = resolve(this.root, ...segments);
    if (!isInside(this.root, path) || path.includes("\0")) return undefined;
    try {
      const realPath = realpathSync.native(path);
      if (realPath === path || isInside(this.root, realPath)) return realPath;
      this.rejectedLinks.add(relative(this.root, path));
    } catch (error) {
      if (!["ENOENT", "ENOTDIR", "ELOOP", "ENAMETOOLONG"].includes(getErrorCode(error) ?? "")) throw error;
    }
    return undefined;
  }

  listNames(...segments: string[]): string[] {
    const path = this.resolvePath(...segments);
    return path && statSync(path).isDirectory() ? readdirSync(path).sort() : [];
  }

  /** Parses a JSON or JSON5 file. Throws if it is corrupt, so that no data is silently skipped. */
  readJson(...segments: string[]): Fields | undefined {
    const path = this.resolvePath(...segments);
    try {
      return path ? parseStore(decodeUtf8(readFileSync(path)).trim() || "{}") : undefined;
    } catch (error) {
      throw createInputError(`Cannot read ${path}: ${describeError(error)}`);
    }
  }
}

/** Returns undefined if `path` is not a transcript. */
export function openTranscript(path: string): IncomingTranscript | undefined {
  const stats = statSync(path);
  const transcript = stats.isFile() ? splitTranscript(path) : undefined;
  return transcript && { ...transcript, endedAt: Math.floor(stats.mtimeMs) };
}
