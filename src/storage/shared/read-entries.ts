import type { Entry } from "../../transcript/entry.ts";
import { parseLine, toEntry } from "../../transcript/line.ts";
import { checkFormatVersion, type Transcript } from "./transcript.ts";

export interface ReadPosition {
  offset: number;
  /** The number of parsable lines before `offset`, including the header. */
  position: number;
}

export interface ReadEntry {
  /** Unset for the header, and for an entry that a successor copied from its predecessor. */
  entry?: Entry;
  start: number;
  end: number;
  position: number;
}

/** Yields the entries of all branches in write order. */
export async function* readEntries(
  { name, header, readLinesForward }: Pick<Transcript, "name" | "header" | "readLinesForward">,
  from: ReadPosition,
): AsyncGenerator<ReadEntry> {
  const version = checkFormatVersion({ name, header });
  const copiedCount = header?.tidemark?.copied ?? 0;
  let { position } = from;
  for await (const { text, start, end } of readLinesForward(from.offset)) {
    const fields = parseLine(text);
    if (!fields) continue;
    const isCopy = position > 0 && position <= copiedCount;
    const entry = isCopy ? undefined : toEntry(fields, version === 1 ? position : undefined);
    if (entry) entry.parentId ??= header?.tidemark?.continuesAfter ?? null;
    yield { entry, start, end, position: position++ };
  }
}
