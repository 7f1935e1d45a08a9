import { createInputError } from "../../platform/error.ts";
import type { Header } from "../../transcript/entry.ts";
import { parseLine } from "../../transcript/line.ts";
import type { PastSession, WalkItem, WalkStart } from "../storage.ts";
import { readEntries } from "./read-entries.ts";
import type { Transcript } from "./transcript.ts";
import { type Position, walkTranscript } from "./walk-transcript.ts";

type Transcripts = AsyncIterable<Transcript> | Iterable<Transcript>;

/** Walks the active branch, continuing in the predecessor transcript at the root of a successor. */
export async function* walkSession(transcripts: Transcripts, from?: WalkStart): AsyncGenerator<WalkItem> {
  let hasStarted = from === undefined;
  let isEmpty = true;
  let expectedEntryId: string | undefined;
  let isFirst = from === undefined;
  for await (const transcript of transcripts) {
    const { size } = transcript;
    isEmpty = false;
    const start = from && !hasStarted ? await findStartPosition(transcript, from) : { end: size, id: expectedEntryId };
    if (!start) continue;
    hasStarted = true;
    for await (const { entry, end } of walkTranscript(transcript, { ...start, end: Math.min(start.end, size) })) {
      entry.parentId ??= transcript.header?.tidemark?.continuesAfter ?? null;
      const isBeforeDamage = isFirst && end < size && (await hasDamagedLastLine(transcript));
      isFirst = false;
      yield { entry, getCursor: () => encodeCursor(transcript, end, entry.id), isBeforeDamage };
      if (entry.parentId === null) return;
      expectedEntryId = entry.parentId;
    }
  }
  if (hasStarted || isEmpty) return;
  const subject = from && "entryId" in from ? `The entry "${from.entryId}"` : "The cursor";
  throw createInputError(`${subject} is not from this session. It may have been reset since.`);
}

/** `listTranscripts` returns the session's transcripts, newest first. */
export function createPastSession(
  { id, timestamp, tidemark }: Header,
  listTranscripts: () => Transcripts,
): PastSession {
  const walkBranch = (): AsyncIterable<WalkItem> => walkSession(listTranscripts());
  return { sessionId: id, startedAt: Date.parse(timestamp) || 0, audience: tidemark?.audience, walkBranch };
}

export function createUnknownSessionError(sessionId: string): Error {
  return createInputError(`This key has had no session "${sessionId}".`);
}

async function hasDamagedLastLine(transcript: Transcript): Promise<boolean> {
  for await (const { text } of transcript.readLinesBackward(transcript.size)) if (text.trim()) return !parseLine(text);
  return false;
}

async function findStartPosition(transcript: Transcript, from: WalkStart): Promise<Position | undefined> {
  if ("entryId" in from) {
    const end = await transcript.findEntryEnd(from.entryId, transcript.size);
    return end === undefined ? undefined : { end, id: from.entryId };
  }
  const cursor = decodeCursor(transcript, from.cursor);
  return cursor && { end: cursor.offset, id: cursor.detail };
}

/** Every entry of a session's transcripts, oldest first. */
export async function* readSessionEntries(
  newestFirst: AsyncIterable<Transcript>,
  cursor?: string,
): AsyncGenerator<WalkItem> {
  const transcripts = (await Array.fromAsync(newestFirst)).reverse();
  if (transcripts.length === 0) return;
  const startIndex = cursor === undefined ? 0 : transcripts.findIndex((transcript) => decodeCursor(transcript, cursor));
  if (startIndex < 0) throw createInputError("The cursor is not from this session. It may have been reset since.");
  for (const transcript of transcripts.slice(startIndex)) {
    const { offset = 0, detail = 0 } = decodeCursor(transcript, cursor ?? "") ?? {};
    for await (const { entry, start, position } of readEntries(transcript, { offset, position: Number(detail) })) {
      if (entry) yield { entry, getCursor: () => encodeCursor(transcript, start, String(position)) };
    }
  }
}

function encodeCursor(transcript: Transcript, offset: number, detail: string): string {
  return Buffer.from(`${offset}/${transcript.name}/${detail}`).toString("base64url");
}

function decodeCursor(transcript: Transcript, cursor: string): { offset: number; detail: string } | undefined {
  const [, offset, name, detail = ""] =
    /^(\d{1,15})\/([^/]+)\/(.+)$/.exec(Buffer.from(cursor, "base64url").toString()) ?? [];
  return name === transcript.name ? { offset: Number(offset), detail } : undefined;
}
