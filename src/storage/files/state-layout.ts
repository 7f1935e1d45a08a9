import { lstatSync, realpathSync, type Stats } from "node:fs";
import { basename, isAbsolute, join, relative, resolve, sep, win32 } from "node:path";
import { getErrorCode } from "../../platform/error.ts";
import type { Audience } from "../../transcript/entry.ts";
import { parseAgentId } from "../key.ts";
import type { SessionRow } from "../row.ts";
import { buildSuccessorName, buildTranscriptName, getAudienceDirectoryName } from "../shared/file-names.ts";
import { statIfExists } from "./disk.ts";

/** Computes the paths in a state directory. */
export class StateLayout {
  readonly stateDir: string;

  readonly #sessionsDirectory?: string;

  constructor(stateDir: string, sessionsDirectory?: string) {
    this.stateDir = stateDir;
    this.#sessionsDirectory = sessionsDirectory;
  }

  get journalPath(): string {
    return join(this.stateDir, "journal.sqlite");
  }

  getSessionsDirectory(agentId: string): string {
    return this.#sessionsDirectory ?? join(this.stateDir, "agents", agentId, "sessions");
  }

  getStorePath(agentId: string): string {
    return join(this.getSessionsDirectory(agentId), "sessions.json");
  }

  getAudienceDirectory(agentId: string, audience: Audience): string {
    return join(this.stateDir, "agents", agentId, "audiences", getAudienceDirectoryName(audience));
  }

  resolveTranscriptPath(key: string, row: Pick<SessionRow, "sessionId" | "sessionFile">): string {
    const storedPath = row.sessionFile && this.#resolveStoredPath(parseAgentId(key), row.sessionFile);
    return storedPath || this.getNewTranscriptPath(key, row.sessionId);
  }

  getNewTranscriptPath(key: string, sessionId: string): string {
    // Skips a name that is taken by a symbolic link to a target outside the directory.
    for (let stem = basename(buildTranscriptName(key, sessionId), ".jsonl"); ; stem += "_") {
      const path = join(this.getSessionsDirectory(parseAgentId(key)), `${stem}.jsonl`);
      if (!lstatIfExists(path)?.isSymbolicLink() || this.#containsFile(path)) return path;
    }
  }

  getSuccessorPath(key: string, sessionId: string, now: number): string {
    return join(this.getSessionsDirectory(parseAgentId(key)), buildSuccessorName(sessionId, now));
  }

  /** Maps a stored `path` to an existing transcript, because the state directory may have been moved or copied. */
  #resolveStoredPath(agentId: string, path: string): string | undefined {
    if (!path.endsWith(".jsonl") || path.includes("\0")) return undefined;
    const directory = this.getSessionsDirectory(agentId);
    // Fast path for every turn: a regular file directly in the sessions directory.
    if (path === join(directory, basename(path)) && lstatIfExists(path)?.isFile()) return path;
    return [resolve(directory, path), join(directory, win32.basename(path))].find((candidate) =>
      this.#containsFile(candidate),
    );
  }

  #containsFile(path: string): boolean {
    const root = this.#sessionsDirectory ?? this.stateDir;
    try {
      return (
        isInside(root, path) &&
        isInside(realpathSync.native(root), realpathSync.native(path)) &&
        statIfExists(path)?.isFile() === true
      );
    } catch {
      return false;
    }
  }
}

/** Treats an overlong name, which an edited file can contain, as missing. */
export function lstatIfExists(path: string): Stats | undefined {
  try {
    return lstatSync(path, { throwIfNoEntry: false });
  } catch (error) {
    if (getErrorCode(error) === "ENAMETOOLONG") return undefined;
    throw error;
  }
}

export function isInside(directory: string, path: string): boolean {
  const relativePath = relative(directory, path);
  return relativePath !== ".." && !relativePath.startsWith(`..${sep}`) && !isAbsolute(relativePath);
}

export function isLiveTranscript(path: string): boolean {
  return path.endsWith(".jsonl") && !/\.(checkpoint\.[^.]+|trajectory)\.jsonl$/.test(basename(path));
}
