import { LRUCache } from "lru-cache";
import { parseLine, toEntry } from "../../../transcript/line.ts";
import { getFileSignature } from "../../shared/file-signature.ts";
import { statIfExists } from "../disk.ts";
import { readLinesBackward, readLinesForward } from "./lines.ts";

/** Maps the end offset of each line of a format 1 transcript to its entry number. */
type EntryNumbering = Map<number, number>;

const MAX_NUMBERED_TRANSCRIPT_BYTES = 512 * 1024 * 1024;
const MAX_CACHED_OFFSETS = 1000;

/** Caches the two lookups that need a transcript scan: entry numbers and entry offsets. */
export class TranscriptIndexes {
  readonly #numberings = new LRUCache<string, { signature: string; numbering: Promise<EntryNumbering> }>({
    maxSize: MAX_NUMBERED_TRANSCRIPT_BYTES,
  });
  readonly #entryOffsets = new LRUCache<string, { end: number; maxOffset: number }>({ max: MAX_CACHED_OFFSETS });

  /** Cached while the file's size and modification time are unchanged. */
  numbering(path: string): Promise<EntryNumbering> {
    const stats = statIfExists(path);
    const signature = getFileSignature(stats);
    const cacheEntry = this.#numberings.get(path);
    if (cacheEntry?.signature === signature) return cacheEntry.numbering;
    const numbering = numberLines(path);
    numbering.catch(() => this.#numberings.delete(path));
    // LRUCache requires a positive size, and does not store an entry above maxSize.
    this.#numberings.set(
      path,
      { signature, numbering },
      { size: Math.min(stats?.size || 1, MAX_NUMBERED_TRANSCRIPT_BYTES) },
    );
    return numbering;
  }

  /** Returns the end offset of the last line of entry `id` that ends at or before `maxOffset`. */
  async findEntryEnd(path: string, id: string, maxOffset: number): Promise<number | undefined> {
    const key = `${path}\n${id}`;
    const cachedRange = this.#entryOffsets.get(key);
    // The cached range only selects which bytes to skip, because the file may have been edited since.
    const hintedEnd =
      cachedRange && cachedRange.end <= maxOffset
        ? ((await scanForEntryEnd(path, id, maxOffset, cachedRange.maxOffset)) ??
          (await scanForEntryEnd(path, id, cachedRange.end)))
        : undefined;
    const end = hintedEnd ?? (await scanForEntryEnd(path, id, maxOffset));
    if (end) this.#entryOffsets.set(key, { end, maxOffset });
    return end;
  }
}

async function scanForEntryEnd(
  path: string,
  id: string,
  maxOffset: number,
  minOffset = 0,
): Promise<number | undefined> {
  // JSON writers differ in how they escape other characters.
  const searchText = /^[\w-]+$/.test(id) ? `"${id}"` : undefined;
  for await (const { text, end } of readLinesBackward(path, maxOffset, searchText)) {
    if (end < minOffset) break;
    const fields = text.includes(searchText ?? "") ? parseLine(text) : undefined;
    if (fields && toEntry(fields)?.id === id) return end;
  }
  return undefined;
}

async function numberLines(path: string): Promise<EntryNumbering> {
  const numbering: EntryNumbering = new Map();
  for await (const { text, end } of readLinesForward(path)) if (parseLine(text)) numbering.set(end, numbering.size);
  return numbering;
}
