import type { Entry, NewEntry } from "../../transcript/entry.ts";
import type { SessionRow } from "../row.ts";
import type { WriteBatch } from "../storage.ts";

/** Sets each missing `parentId` to the preceding entry's id, or to `leafId` for the first entry. */
export function linkEntries(entries: readonly NewEntry[], leafId: string | null): Entry[] {
  return entries.map(
    ({ type, id, parentId, timestamp, ...fields }, index) =>
      ({
        type,
        id,
        parentId: parentId === undefined ? (entries[index - 1]?.id ?? leafId) : parentId,
        timestamp,
        ...fields,
      }) as Entry,
  );
}

/** Whether appending `entries` makes another branch live, so that a cached one cannot be extended. */
export function isBranchSwitch(entries: readonly NewEntry[]): boolean {
  return entries.some(({ parentId }) => parentId !== undefined);
}

/** `target` is the row of the session that `batch` was written to. `current` is the row that is stored now. */
export function applyBatchToRow(
  current: SessionRow | undefined,
  target: SessionRow,
  batch: WriteBatch,
): SessionRow | undefined {
  const { sessionId, sessionFile, earlierSessionFile } = target;
  if (batch.start)
    return { ...(batch.row?.(current ?? target) ?? current ?? target), sessionId, sessionFile, earlierSessionFile };
  // If an external edit pointed the key at another session during the turn, the row change does not apply to it.
  if (!batch.row || (current && current.sessionId !== sessionId)) return current;
  return batch.row(current ?? target);
}

/** Two versions of a row must differ in `updatedAt`, which distinguishes a stale copy from a current one. */
export function getNextUpdatedAt(previousUpdatedAt: number, now: number): number {
  return previousUpdatedAt >= now && previousUpdatedAt < now + 1000 ? previousUpdatedAt + 1 : now;
}
