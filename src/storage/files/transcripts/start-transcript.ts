import { renameSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import type { SessionRow } from "../../row.ts";
import { buildArchiveName, getTranscriptStem } from "../../shared/file-names.ts";
import { planTranscriptStart } from "../../shared/transcript-start.ts";
import { createUnknownSessionError } from "../../shared/walk-session.ts";
import type { TranscriptStart } from "../../storage.ts";
import type { FileStorageDependencies } from "../dependencies.ts";
import { statIfExists, syncParentDirectory } from "../disk.ts";
import { type TranscriptFile, walkSessionFiles, walkSessions } from "./lineage.ts";

interface CurrentSession {
  row: SessionRow;
  path: string;
}

/**
 * Creates a key's next transcript. The order is file, row, then archiving of the previous file, so a crash leaves at
 * worst an unreferenced or unarchived file.
 */
export async function startTranscript(
  dependencies: FileStorageDependencies,
  key: string,
  start: TranscriptStart,
  currentSession: CurrentSession | undefined,
): Promise<CurrentSession & { archivePrevious(): Promise<void> }> {
  const { layout, transcripts, clock } = dependencies;
  const { sessionId, kind } = start;
  const now = clock.now();
  const path =
    kind === "fresh" ? layout.getNewTranscriptPath(key, sessionId) : layout.getSuccessorPath(key, sessionId, now);
  const previousFile = currentSession && {
    path: currentSession.path,
    header: await transcripts.getHeader(currentSession.path),
  };
  const shouldArchive =
    previousFile &&
    kind !== "successor" &&
    previousFile.path !== path &&
    statIfExists(previousFile.path) &&
    !isUsedByOtherKey(dependencies, key, previousFile);
  const { header, entries, row } = planTranscriptStart(start, {
    key,
    now,
    cwd: layout.stateDir,
    sessionFile: path,
    parentSession: await resolveParentPath(dependencies, start, currentSession),
    previous: { row: currentSession?.row, header: previousFile?.header },
    archiveName: shouldArchive ? basename(buildArchiveName(previousFile.path, "reset", now)) : undefined,
  });
  await transcripts.create(path, header, entries);
  return {
    path,
    row,
    async archivePrevious() {
      const files = shouldArchive
        ? await Array.fromAsync(walkSessionFiles(previousFile.path, transcripts.getHeader))
        : [];
      // A resumed session continues files that are archives already.
      const liveFiles = files.filter((file) => getTranscriptStem(file.path) === basename(file.path));
      await archiveFiles(dependencies, key, liveFiles, "reset", now);
    },
  };
}

async function resolveParentPath(
  dependencies: FileStorageDependencies,
  start: TranscriptStart,
  currentSession: CurrentSession | undefined,
): Promise<string | undefined> {
  if (start.kind === "successor") return currentSession?.path;
  if (start.kind === "resumed")
    return currentSession && findSessionPath(dependencies, currentSession.path, start.source);
  const sourceRow = start.kind === "fork" && dependencies.rows.get(start.source);
  return sourceRow ? dependencies.layout.resolveTranscriptPath(start.source, sourceRow) : undefined;
}

/** Finds the transcript of `sessionId` in the lineage of the current transcript at `path`. */
export async function findSessionPath(
  { transcripts }: FileStorageDependencies,
  path: string,
  sessionId: string,
): Promise<string> {
  for await (const session of walkSessions(path, transcripts.getHeader)) {
    for await (const file of walkSessionFiles(session.path, transcripts.getHeader))
      if (file.header?.id === sessionId) return file.path;
  }
  throw createUnknownSessionError(sessionId);
}

/** Renames `files` to archive names that contain `reason`. Returns the new paths. */
export async function archiveFiles(
  dependencies: FileStorageDependencies,
  key: string,
  files: readonly TranscriptFile[],
  reason: "reset" | "deleted",
  now: number,
): Promise<string[]> {
  const archivePaths: string[] = [];
  for (const { path } of files.filter((file) => !isUsedByOtherKey(dependencies, key, file))) {
    // A predecessor's name is derived from its successor's archive name, so the renames must be durable in order.
    if (archivePaths.length > 0) await syncParentDirectory(path);
    const archivePath = buildArchiveName(join(dirname(path), getTranscriptStem(path)), reason, now);
    renameSync(path, archivePath);
    dependencies.transcripts.invalidate(path);
    archivePaths.push(archivePath);
  }
  return archivePaths;
}

/** A manually copied row can reference a transcript that another key still uses. */
function isUsedByOtherKey({ rows }: FileStorageDependencies, key: string, { header }: TranscriptFile): boolean {
  const headerKey = header?.tidemark?.sessionKey ?? key;
  return headerKey !== key && rows.get(headerKey) !== undefined;
}
