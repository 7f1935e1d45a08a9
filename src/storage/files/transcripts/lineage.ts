import { basename, dirname, join, win32 } from "node:path";
import type { Header } from "../../../transcript/entry.ts";
import { getTranscriptStem } from "../../shared/file-names.ts";
import { statIfExists } from "../disk.ts";
import { lstatIfExists } from "../state-layout.ts";

// Headers link transcripts in two ways. A successor continues its `parentSession`, and together they form one session's
// history. A session that began with a reset lists its key's previous sessions in `earlier`.

export interface TranscriptFile {
  path: string;
  header: Header | undefined;
}

type HeaderReader = (path: string) => Promise<Header | undefined>;

/** Yields the transcript at `path`, then those that it continues, newest first. */
export async function* walkSessionFiles(path: string, readHeader: HeaderReader): AsyncGenerator<TranscriptFile> {
  const visitedPaths = new Set<string>();
  for (let nextPath = statIfExists(path) && path; nextPath && !visitedPaths.has(nextPath);) {
    visitedPaths.add(nextPath);
    const header: Header | undefined = await readHeader(nextPath);
    yield { path: nextPath, header };
    nextPath = header?.tidemark?.continuesAfter === undefined ? undefined : resolveLink(nextPath, header.parentSession);
  }
}

/** Yields the last transcript of the session at `path` and of each earlier session of its key, newest first. */
export async function* walkSessions(path: string, readHeader: HeaderReader): AsyncGenerator<TranscriptFile> {
  const visitedPaths = new Set<string>();
  for (let nextPath = statIfExists(path) && path; nextPath && !visitedPaths.has(nextPath);) {
    const currentPath: string = nextPath;
    visitedPaths.add(currentPath);
    const header = await readHeader(currentPath);
    yield { path: currentPath, header };
    const links = header?.tidemark?.earlier;
    nextPath = (Array.isArray(links) ? links : []).map((name) => resolveLink(currentPath, name)).find(Boolean);
  }
}

/** Returns every transcript of a key, newest first. */
export async function listLineageFiles(path: string, readHeader: HeaderReader): Promise<TranscriptFile[]> {
  const files = new Map<string, TranscriptFile>();
  for await (const session of walkSessions(path, readHeader)) {
    for await (const file of walkSessionFiles(session.path, readHeader)) {
      // A resumed session's predecessor is visited again later, and that position is the chronological one.
      files.delete(file.path);
      files.set(file.path, file);
    }
  }
  return [...files.values()];
}

/** The target may have been archived with `sourcePath` since `link` was written, unless a crash prevented it. */
function resolveLink(sourcePath: string, link: unknown): string | undefined {
  if (typeof link !== "string" || !getTranscriptStem(link).endsWith(".jsonl") || link.includes("\0")) return undefined;
  const suffix = basename(sourcePath).slice(getTranscriptStem(sourcePath).length);
  const names = [win32.basename(link), getTranscriptStem(link) + suffix, getTranscriptStem(link)];
  return names.map((name) => join(dirname(sourcePath), name)).find((path) => lstatIfExists(path)?.isFile());
}
