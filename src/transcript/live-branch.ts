import { LIMITS, MB } from "../platform/limits.ts";
import type { CompactionEntry, Entry } from "./entry.ts";
import { getMemoryBytes, INLINE_CHARACTERS, reduceEntry } from "./reduced-entry.ts";

/** About a million tokens. A longer string is truncated in memory wherever it is in the branch. */
const MAX_TEXT_CHARACTERS = 4 * MB;

/**
 * Collects a branch from its leaf towards its root, within `LIMITS.liveBranchBytes` of memory. In the older half of
 * that budget, strings are truncated to `INLINE_CHARACTERS`, so that a few huge messages do not displace the rest.
 */
export class BranchCollector {
  readonly #entries: Entry[] = [];
  #bytes = 0;

  /** Returns false if `entry` does not fit, and so no older one may be added. The leaf always fits. */
  add(entry: Entry): boolean {
    const isLeaf = this.#entries.length === 0;
    let reducedEntry = getMemoryBytes(entry) > INLINE_CHARACTERS ? reduceEntry(entry, MAX_TEXT_CHARACTERS) : entry;
    const isInOlderHalf = this.#bytes + getMemoryBytes(reducedEntry) > LIMITS.liveBranchBytes / 2;
    if (isInOlderHalf && !isLeaf && entry.type !== "compaction")
      reducedEntry = reduceEntry(reducedEntry, INLINE_CHARACTERS);
    this.#bytes += getMemoryBytes(reducedEntry);
    if (this.#bytes > LIMITS.liveBranchBytes && !isLeaf) return false;
    this.#entries.push(reducedEntry);
    return true;
  }

  /** Oldest first. */
  getEntries(): Entry[] {
    return this.#entries.toReversed();
  }
}

/**
 * Returns the entries from the latest compaction's first kept entry to the leaf, oldest first, within the bounds of
 * `BranchCollector`. `path` runs from the leaf to the root and is consumed only as far as needed.
 */
export async function readLiveBranch(path: AsyncIterable<Entry>): Promise<Entry[]> {
  const collector = new BranchCollector();
  let compaction: CompactionEntry | undefined;
  for await (const entry of path) {
    if (!collector.add(entry)) break;
    if (entry.type === "compaction") compaction ??= entry;
    if (entry.id === compaction?.firstKeptEntryId) break;
  }
  return selectLiveBranch(collector.getEntries());
}

/** The live branch after `newEntries` were appended to `entries`, with the bounds of `readLiveBranch`. */
export function extendLiveBranch(entries: readonly Entry[], newEntries: readonly Entry[]): Entry[] {
  const collector = new BranchCollector();
  for (const entry of selectLiveBranch([...entries, ...newEntries]).reverse()) if (!collector.add(entry)) break;
  return collector.getEntries();
}

/**
 * Drops the entries that the latest compaction replaced: all earlier ones if its first kept entry is not among them.
 */
export function selectLiveBranch(path: Entry[]): Entry[] {
  const compaction = findLatestCompaction(path);
  if (!compaction) return path;
  return path.slice(path.findIndex((entry) => entry.id === compaction.firstKeptEntryId || entry === compaction));
}

export function findLatestCompaction(entries: readonly Entry[]): CompactionEntry | undefined {
  return entries.findLast((entry) => entry.type === "compaction");
}
