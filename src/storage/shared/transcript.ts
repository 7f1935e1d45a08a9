import { getHeapStatistics } from "node:v8";
import { createNewerFormatError } from "../../platform/error.ts";
import { LIMITS, MB } from "../../platform/limits.ts";
import { FORMAT_VERSION, getFormatVersion, type Header } from "../../transcript/entry.ts";

/** Replaces a line longer than `getMaxLineBytes()`. It is not JSON, so the line counts as damaged. */
export const OVERSIZED_LINE = "(too long)";

/** Exceeds every line that Tidemark writes. It is the limit on a small heap: parsing takes up to 4 times the size. */
const MIN_LINE_LIMIT_BYTES = 32 * MB;
const HEAP_LINE_LIMIT_BYTES = Math.max(MIN_LINE_LIMIT_BYTES, Math.floor(getHeapStatistics().heap_size_limit / 16));

/** `LIMITS.lineBytes`, or less in a process whose heap could not parse such a line. */
export function getMaxLineBytes(): number {
  return Math.min(LIMITS.lineBytes, HEAP_LINE_LIMIT_BYTES);
}

export interface Line {
  text: string;
  /** Byte offsets in a file. Other back ends may use any increasing unit. */
  start: number;
  end: number;
}

/** Line access to one transcript, so that all back ends share the traversal code. */
export interface Transcript {
  /** Constant for the life of the transcript. Contains no slash. */
  name: string;
  header: Header | undefined;
  /** The end offset of the last line. */
  size: number;
  /** Yields the lines that end at or before `end`, last first. */
  readLinesBackward(end: number): AsyncIterable<Line>;
  readLinesForward(start: number): AsyncIterable<Line>;
  /** Returns the end offset of the line of `entryId`, searching backward from `maxOffset` in linear time. */
  findEntryEnd(entryId: string, maxOffset: number): Promise<number | undefined>;
  /** For format 1, whose entries have no ids: maps a line's end offset to its entry number. */
  loadEntryNumbering(): Promise<(end: number) => number | undefined>;
}

/** Returns the transcript's format version. Throws if it is newer than `FORMAT_VERSION`. */
export function checkFormatVersion({ name, header }: Pick<Transcript, "name" | "header">): number {
  const version = getFormatVersion(header);
  if (version > FORMAT_VERSION) throw createNewerFormatError(name, version, FORMAT_VERSION);
  return version;
}
