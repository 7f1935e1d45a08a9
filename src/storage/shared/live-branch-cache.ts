import { LRUCache } from "lru-cache";
import { MB } from "../../platform/limits.ts";
import { sum } from "../../platform/record.ts";
import type { Entry, Header } from "../../transcript/entry.ts";
import { extendLiveBranch, readLiveBranch } from "../../transcript/live-branch.ts";
import { getMemoryBytes, getStoredBytes, setEntrySource } from "../../transcript/reduced-entry.ts";
import type { Transcript } from "./transcript.ts";
import { StoredLine, walkTranscript } from "./walk-transcript.ts";

const MAX_CACHE_BYTES = 32 * MB;
const BRANCH_OVERHEAD_BYTES = 1024;

export interface LiveBranch {
  header: Header | undefined;
  /** The array is replaced and never mutated, so a reference to it is a snapshot. */
  entries: readonly Entry[];
  liveBytes: number;
}

/** The live branches of the sessions in use. `Branch` adds the fields by which a back end detects a stale one. */
export class LiveBranchCache<Branch extends LiveBranch> {
  readonly #cache = new LRUCache<string, Branch>({ maxSize: MAX_CACHE_BYTES });

  get(id: string): Branch | undefined {
    return this.#cache.get(id);
  }

  set(id: string, fields: Omit<Branch, "liveBytes">): Branch {
    const branch = { ...fields, liveBytes: sum(fields.entries, getStoredBytes) } as Branch;
    const bytes = BRANCH_OVERHEAD_BYTES + Math.ceil(sum(fields.entries, getMemoryBytes));
    // LRUCache does not store an entry above maxSize, so an oversized branch would be read again for each turn.
    this.#cache.set(id, branch, { size: Math.min(bytes, MAX_CACHE_BYTES) });
    return branch;
  }

  delete(id: string): void {
    this.#cache.delete(id);
  }
}

/**
 * Reads the live branch of `transcript`. Reading stops at the leaf of `cachedEntries`, an earlier live branch, which
 * may be passed only if stored lines cannot have been edited since.
 */
export function loadLiveBranch(transcript: Transcript, cachedEntries: readonly Entry[] = []): Promise<Entry[]> {
  async function* walkFromLeaf(): AsyncGenerator<Entry> {
    for await (const { entry } of walkTranscript(transcript, { end: transcript.size })) {
      yield entry;
      if (entry.parentId === cachedEntries.at(-1)?.id) return yield* cachedEntries.toReversed();
    }
  }
  return readLiveBranch(walkFromLeaf());
}

/** Returns the live branch after `lines` were appended to `transcript`. `end` is at or shortly after a line's end. */
export function appendToLiveBranch(
  entries: readonly Entry[],
  transcript: Transcript,
  lines: readonly { entry: Entry; text: string; end: number }[],
): Entry[] {
  for (const { entry, text, end } of lines)
    setEntrySource(entry, new StoredLine(transcript, { end, id: entry.id }, text.length));
  return extendLiveBranch(
    entries,
    lines.map(({ entry }) => entry),
  );
}
