import { KB, MB } from "../platform/limits.ts";
import { isRecord, sum } from "../platform/record.ts";
import { takeEnd, takeStart } from "../platform/text.ts";
import { DeferredImage } from "./deferred-image.ts";
import type { Entry } from "./entry.ts";
import type { ImageContent } from "./message.ts";

// A reduced entry is the in-memory form of a large stored entry: its images are deferred and its long strings are
// truncated. Storage keeps the complete entry, and `restoreEntry` reads it again.

/** The stored line of an entry. */
export interface EntrySource {
  readonly bytes: number;
  read(): Promise<Entry>;
}

/** Strings and image data up to this length are never reduced. */
export const INLINE_CHARACTERS = 16 * KB;
const RESTORE_BATCH_BYTES = 2 * MB;
/** Approximate heap cost of an object or array, and of any other JSON value. */
const [CONTAINER_BYTES, VALUE_BYTES] = [64, 16];

/** A symbol property survives object spread, so a copy with another `parentId` can still be restored. */
const REDUCED_FROM = Symbol("reducedFrom");
type MaybeReduced = Entry & { [REDUCED_FROM]?: EntrySource };
type Path = (string | number)[];

const sources = new WeakMap<Entry, EntrySource>();
const memorySizes = new WeakMap<Entry, number>();

/** Storage calls this for each entry that it reads or writes. */
export function setEntrySource(entry: Entry, source: EntrySource): void {
  sources.set(entry, source);
}

export function isReduced(entry: MaybeReduced): boolean {
  return REDUCED_FROM in entry;
}

/** The length of the entry's stored line, or 0 if it has none. */
export function getStoredBytes(entry: MaybeReduced): number {
  return (entry[REDUCED_FROM] ?? sources.get(entry))?.bytes ?? 0;
}

export function getMemoryBytes(entry: Entry): number {
  return memorySizes.getOrInsertComputed(entry, estimateMemoryBytes);
}

/** Approximates the heap that a parsed JSON value occupies. */
export function estimateMemoryBytes(value: unknown): number {
  if (typeof value === "string") return VALUE_BYTES + Buffer.byteLength(value);
  if (typeof value !== "object" || value === null) return VALUE_BYTES;
  return CONTAINER_BYTES + sum(Array.isArray(value) ? value : Object.values(value), estimateMemoryBytes);
}

/** Defers large images and truncates strings longer than `maxCharacters`. Returns `entry` if nothing changes. */
export function reduceEntry(entry: MaybeReduced, maxCharacters: number): Entry {
  const source = entry[REDUCED_FROM] ?? sources.get(entry);
  if (!source || source.bytes <= INLINE_CHARACTERS) return entry;
  const reducedValue = reduceValue(entry, [], {
    id: entry.id,
    maxCharacters,
    images: new ImageReader(source),
  }) as Entry;
  return reducedValue === entry ? entry : Object.assign(reducedValue, { [REDUCED_FROM]: source });
}

/** The complete form of `entry`, with the `parentId` that `entry` has. */
export async function restoreEntry(entry: MaybeReduced): Promise<Entry> {
  const source = entry[REDUCED_FROM];
  return source ? { ...(await source.read()), parentId: entry.parentId } : entry;
}

/**
 * Restores `entries` in order and passes them to `write`, a few megabytes at a time. Without entries it is called
 * once. A generator would keep the previous batch reachable from its consumer's frame.
 */
export async function restoreInBatches(
  entries: readonly Entry[],
  write: (batch: Entry[]) => Promise<void>,
): Promise<void> {
  let [start, bytes] = [0, 0];
  const writeUntil = async (end: number): Promise<void> =>
    write(await Array.fromAsync(entries.slice(start, end), restoreEntry));
  for (const [index, entry] of entries.entries()) {
    if (bytes >= RESTORE_BATCH_BYTES) {
      await writeUntil(index);
      [start, bytes] = [index, 0];
    }
    bytes += getStoredBytes(entry);
  }
  await writeUntil(entries.length);
}

/** Copies only the containers on the path to a changed value. */
function reduceValue(
  value: unknown,
  path: Path,
  options: { id: string; maxCharacters: number; images: ImageReader },
): unknown {
  if (typeof value === "string") return truncateText(value, options.maxCharacters, options.id);
  if (typeof value !== "object" || value === null || value instanceof DeferredImage) return value;
  if (isImageBlock(value, path))
    return value.data.length > INLINE_CHARACTERS ? new DeferredImage(value, options.images.createLoader(path)) : value;
  let copy: object | undefined;
  for (const [key, child] of Array.isArray(value) ? value.entries() : Object.entries(value)) {
    path.push(key);
    const reducedValue = reduceValue(child, path, options);
    path.pop();
    if (reducedValue === child) continue;
    copy ??= Array.isArray(value) ? [...value] : { ...value };
    Reflect.set(copy, key, reducedValue);
  }
  return copy ?? value;
}

/** Tool arguments and details may contain objects of the same shape, which are ordinary JSON. */
function isImageBlock(value: unknown, path: Path): value is ImageContent {
  const isInContent = /^(message,|replacement,)?content,\d+$/.test(path.length <= 3 ? path.join() : "");
  return isInContent && isRecord(value) && value.type === "image" && typeof value.data === "string";
}

function truncateText(text: string, maxCharacters: number, entryId: string): string {
  if (text.length <= maxCharacters) return text;
  const marker = `\n[… text left out. recall_open has all of entry ${entryId}. …]\n`;
  const length = Math.floor((maxCharacters - marker.length) / 2);
  // A V8 substring retains its parent string; the clone does not.
  return structuredClone(takeStart(text, length) + marker + takeEnd(text, length));
}

/** Loads the images of one entry. Several images share one read, until the garbage collector frees the entry. */
class ImageReader {
  readonly #source: EntrySource;
  #imageCount = 0;
  #entry?: WeakRef<Entry>;

  constructor(source: EntrySource) {
    this.#source = source;
  }

  createLoader([...path]: Path): () => Promise<ImageContent> {
    this.#imageCount++;
    return async () => {
      const entry = this.#entry?.deref() ?? (await this.#source.read());
      if (this.#imageCount > 1) this.#entry = new WeakRef(entry);
      return path.reduce((value: object, key) => Reflect.get(value, key), entry) as ImageContent;
    };
  }
}
