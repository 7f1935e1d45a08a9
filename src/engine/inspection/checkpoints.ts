import { createInputError } from "../../platform/error.ts";
import type { HistoryStore, RowStore } from "../../storage/storage.ts";
import { type CompactionReason, getEntryMetadata } from "../../transcript/entry.ts";

interface TranscriptPosition {
  sessionId: string;
  sessionFile?: string;
  leafId?: string;
  entryId?: string;
}

/** A compaction, as references into the transcript. Only the compaction entry itself is stored. */
export interface Checkpoint {
  checkpointId: string;
  sessionKey: string;
  sessionId: string;
  createdAt: number;
  reason: CompactionReason;
  tokensBefore: number;
  tokensAfter?: number;
  summary: string;
  firstKeptEntryId: string;
  preCompaction: TranscriptPosition;
  postCompaction: TranscriptPosition;
}

/** Yields the session's compactions, newest first. Reads the transcript lazily. */
export async function* iterateCheckpoints(storage: RowStore & HistoryStore, key: string): AsyncGenerator<Checkpoint> {
  const row = await storage.getRow(key);
  if (!row) return;
  let postPosition: TranscriptPosition = { sessionId: row.sessionId, sessionFile: row.sessionFile };
  for await (const { entry } of storage.walkBranch(key)) {
    if (entry.type !== "compaction") continue;
    const { id, parentId, timestamp, summary, firstKeptEntryId, tokensBefore } = entry;
    const metadata = getEntryMetadata(entry).compaction;
    const prePosition: TranscriptPosition = metadata
      ? { sessionId: metadata.sessionId, sessionFile: metadata.sessionFile }
      : postPosition;
    yield {
      checkpointId: id,
      sessionKey: key,
      sessionId: prePosition.sessionId,
      createdAt: Date.parse(timestamp) || 0,
      reason: metadata?.reason ?? "auto-threshold",
      tokensBefore,
      tokensAfter: metadata?.tokensAfter,
      summary,
      firstKeptEntryId,
      preCompaction: { ...prePosition, leafId: parentId ?? undefined },
      postCompaction: { ...postPosition, leafId: id, entryId: id },
    };
    postPosition = prePosition;
  }
}

export async function findCheckpoint(storage: RowStore & HistoryStore, key: string, id: string): Promise<Checkpoint> {
  for await (const checkpoint of iterateCheckpoints(storage, key))
    if (checkpoint.checkpointId === id) return checkpoint;
  throw createInputError(`${key} has no compaction "${id}". sessions.compaction.list gives their ids.`);
}
