import { type Entry, FORMAT_VERSION, type Header } from "../../transcript/entry.ts";
import type { SessionRow } from "../row.ts";
import type { TranscriptStart } from "../storage.ts";

/** A header links to several archives, so that manually deleting one leaves the older ones reachable. */
export const MAX_EARLIER_LINKS = 4;

interface StartContext {
  key: string;
  now: number;
  cwd: string;
  /** The path or name of the new transcript. */
  sessionFile: string;
  /** The path or name of the transcript that `start.copiedEntries` comes from. */
  parentSession?: string;
  /** The key's row and header before the start. The header is undefined if the transcript is missing. */
  previous: { row?: SessionRow; header?: Header };
  /** The file name of the archive that this start creates, if any. */
  archiveName?: string;
}

/** Builds a new transcript and its row. The entries form a complete tree, for readers that do not follow links. */
export function planTranscriptStart(
  start: TranscriptStart,
  { key, now, cwd, sessionFile, parentSession, previous, archiveName }: StartContext,
): { header: Header; entries: Entry[]; row: SessionRow } {
  const { sessionId, audience, kind } = start;
  const metadata = previous.header?.tidemark;
  const inheritedLinks = metadata?.sessionKey === key ? metadata.earlier : [previous.row?.earlierSessionFile];
  const earlier = [archiveName, ...(inheritedLinks ?? [])]
    .filter((name) => typeof name === "string")
    .slice(0, MAX_EARLIER_LINKS);
  const [root, ...rest] = kind === "fresh" ? [] : start.copiedEntries;
  const isContinuation = kind === "successor" || kind === "resumed";
  const header: Header = {
    type: "session",
    version: FORMAT_VERSION,
    id: sessionId,
    timestamp: new Date(now).toISOString(),
    cwd,
    parentSession,
    tidemark: {
      sessionKey: key,
      audience,
      ...(isContinuation && { continuesAfter: root?.parentId ?? null, copied: start.copiedEntries.length }),
      ...(kind === "fork" && { inherited: start.copiedEntries.length }),
      ...(earlier.length > 0 && { earlier }),
    },
  };
  return {
    header,
    entries: root ? [{ ...root, parentId: null }, ...rest] : [],
    row: { sessionId, sessionFile, updatedAt: now, earlierSessionFile: earlier[0] },
  };
}
