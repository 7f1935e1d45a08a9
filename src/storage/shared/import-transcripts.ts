import { basename } from "node:path";
import { FORMAT_VERSION, type Header } from "../../transcript/entry.ts";
import { formatLine } from "../../transcript/line.ts";
import type { SessionRow } from "../row.ts";
import type { IncomingSession } from "../session-importer.ts";
import type { ArchiveReason } from "./file-names.ts";
import { MAX_EARLIER_LINKS } from "./transcript-start.ts";

export interface ImportedTranscript {
  header: Header;
  /** The session id, reduced to what is valid in a file name. */
  fileId: string;
  /** Undefined for the current transcript. */
  archive?: { reason: ArchiveReason; time: number };
  /** All lines, the header first, in chunks that may end anywhere. */
  readContent(): Iterable<Buffer>;
}

/**
 * Passes a session's transcripts to `store`, which returns the path or file name that it used. The oldest comes first,
 * because each header links to the archives before it. Returns the row that refers to them.
 */
export async function importTranscripts(
  { key, audience, row, transcripts }: IncomingSession,
  store: (transcript: ImportedTranscript) => string | Promise<string>,
): Promise<SessionRow> {
  const archiveNames: string[] = [];
  let sessionFile: string | undefined;
  for (const [index, { header: sourceHeader, endedAt, isDeleted, readBody }] of [...transcripts.entries()].reverse()) {
    const earlier = isDeleted || archiveNames.length === 0 ? undefined : archiveNames.slice(0, MAX_EARLIER_LINKS);
    // OpenClaw's format 4 is a superset of `FORMAT_VERSION`, and a header with version 4 would be rejected.
    const version = sourceHeader.version === 4 ? FORMAT_VERSION : sourceHeader.version;
    const header = { ...sourceHeader, version, tidemark: { sessionKey: key, audience, earlier } };
    const fileId = toFileId(header);
    sessionFile = await store({
      header,
      // Archiving gives all transcripts of a key the same suffix, so their stems must differ.
      fileId:
        transcripts.findIndex((other) => toFileId(other.header) === fileId) === index ? fileId : `${fileId}-${index}`,
      archive: index === 0 ? undefined : { reason: isDeleted ? "deleted" : "reset", time: Math.trunc(endedAt) },
      readContent: () => Iterator.concat([Buffer.from(formatLine(header))], readBody()),
    });
    if (index > 0 && !isDeleted) archiveNames.unshift(basename(sessionFile));
  }
  return { ...row, sessionFile, earlierSessionFile: archiveNames[0] };
}

function toFileId({ id }: Header): string {
  return id.replace(/[^\w.-]/g, "_").slice(0, 128);
}
