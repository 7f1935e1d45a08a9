import { TidemarkError } from "../../platform/error.ts";
import type { Entry } from "../../transcript/entry.ts";
import { parseLine, toEntry } from "../../transcript/line.ts";
import { type EntrySource, setEntrySource } from "../../transcript/reduced-entry.ts";
import { checkFormatVersion, type Line, type Transcript } from "./transcript.ts";

/** Where a walk starts: at the entry `id`, or else the last one, among the lines that end by the offset `end`. */
export interface Position {
  end: number;
  id?: string;
}

export interface LocatedEntry {
  entry: Entry;
  end: number;
}

/** After this many lines of other branches, the parent is located with `findEntryEnd`, which parses no lines. */
const MAX_SKIPPED_LINES = 64;

/**
 * Follows `parentId` towards the root. A transcript that is only appended to has each parent before its child, so one
 * backward pass finds them all.
 */
export async function* walkTranscript(transcript: Transcript, from: Position): AsyncGenerator<LocatedEntry> {
  const getEntryNumber = checkFormatVersion(transcript) === 1 ? await transcript.loadEntryNumbering() : undefined;
  for (let next: Position | undefined = from; next;) {
    let expectedEntryId: string | undefined = next.id;
    let skippedCount = 0;
    const lines: AsyncIterable<Line> = transcript.readLinesBackward(next.end);
    next = undefined;
    for await (const { text, start, end } of lines) {
      const fields = parseLine(text);
      const entry = fields && toEntry(fields, getEntryNumber?.(end));
      if (entry && (expectedEntryId === undefined || entry.id === expectedEntryId)) {
        const { parentId } = entry;
        setEntrySource(entry, new StoredLine(transcript, { end, id: entry.id }, text.length));
        yield { entry, end };
        if (parentId === null) return;
        expectedEntryId = parentId;
        skippedCount = 0;
        next = undefined;
      } else if (expectedEntryId !== undefined) {
        // A parent that is never found was probably on a damaged line. Continuing from the entry before that line loses
        // one message, whereas stopping would lose all earlier history.
        if (!fields && text.trim()) next ??= { end: start };
        const parentEnd: number | undefined =
          ++skippedCount === MAX_SKIPPED_LINES ? await transcript.findEntryEnd(expectedEntryId, start) : undefined;
        if (parentEnd !== undefined) next = { end: parentEnd, id: expectedEntryId };
        if (next && skippedCount >= MAX_SKIPPED_LINES) break;
      }
    }
  }
}

/** Reads an entry again. `position.end` is at or shortly after the end of its line. */
export class StoredLine implements EntrySource {
  readonly bytes: number;
  readonly #transcript: Transcript;
  readonly #position: Required<Position>;

  constructor(transcript: Transcript, position: Required<Position>, bytes: number) {
    this.#transcript = transcript;
    this.#position = position;
    this.bytes = bytes;
  }

  async read(): Promise<Entry> {
    const { id } = this.#position;
    for await (const { entry } of walkTranscript(this.#transcript, this.#position)) {
      if (entry.id === id) return entry;
      break;
    }
    throw new TidemarkError("storage_failed", `Entry ${id} is no longer in transcript ${this.#transcript.name}.`);
  }
}
