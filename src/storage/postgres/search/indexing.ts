import { setImmediate as yieldToEventLoop } from "node:timers/promises";
import { forEachWithYield } from "../../../platform/iteration.ts";
import { type Audience, getFormatVersion } from "../../../transcript/entry.ts";
import { parseLine, toEntry } from "../../../transcript/line.ts";
import { toSearchableText } from "../../../transcript/searchable.ts";
import type { SearchScope } from "../../search.ts";
import { getNextRangeStart, STREAM_SIZE, splitNoteLines, tokenizeRanges } from "../../shared/passages.ts";
import { type Database, escapeText, type Sql } from "../database.ts";
import { openTranscript, parseHeader, TRANSCRIPT_COLUMNS, type TranscriptRow } from "../transcripts.ts";
import { addPassages, getOrCreateStream, type PendingPassage } from "./streams.ts";

/** Characters of a transcript that one transaction indexes. */
const SLICE_CHARACTERS = 64 * 1024;
/** Each slice of an entry reads its whole line, so a fixed slice size would make that quadratic. */
const MAX_SLICES_PER_ENTRY = 16;
const BATCH_SIZE = 50;

/**
 * Indexes one slice of each key and note in `scope` that has unindexed text, and returns whether there was any. Text is
 * tokenised outside any transaction, yielding to the event loop between passages. Any gateway may index: a slice is
 * discarded if its source has changed or another gateway has stored it first.
 */
export async function indexNextBatch(
  database: Database,
  scope: SearchScope,
  resolveAudience: (key: string) => Audience,
): Promise<boolean> {
  const { agentId, audience, keys, excludeNotes } = scope;
  const scopeCondition = "agent_id = coalesce($1, agent_id) AND ($2::text IS NULL OR coalesce(audience, $2) = $2)";
  const unindexedKeys = await database.query<{ key: string }>(
    `SELECT key FROM transcripts WHERE is_linked AND indexed < length AND ${scopeCondition} AND ($3::text[] IS NULL OR key = ANY ($3))
     GROUP BY key ORDER BY max(written_at) DESC LIMIT ${BATCH_SIZE}`,
    ...[agentId, audience, keys],
  );
  for (const { key } of unindexedKeys) await indexKey(database, key, resolveAudience);
  const notes =
    keys || excludeNotes
      ? []
      : await database.query<NoteRow>(
          `SELECT agent_id, folder, path FROM files WHERE is_unindexed AND ${scopeCondition} LIMIT ${BATCH_SIZE}`,
          agentId,
          audience,
        );
  for (const note of notes) await indexNote(database, note);
  return unindexedKeys.length + notes.length > 0;
}

/** Skips `callback` if the lock is held. The index can be rebuilt, so the commit is not synced. */
function runWithIndexLock(database: Database, name: string, callback: (sql: Sql) => Promise<void>): Promise<void> {
  return database.transaction(
    async (sql) => {
      const [lock] = await sql<{ is_acquired: boolean }>(
        "SELECT pg_try_advisory_xact_lock(hashtextextended($1, 2)) AS is_acquired",
        name,
      );
      if (lock?.is_acquired) await callback(sql);
    },
    { isDurable: false },
  );
}

interface IndexProgress extends TranscriptRow {
  agent_id: string;
  audience: Audience | null;
  /** The position of the first line that is not completely indexed. */
  indexed: number;
  /** The end of that line's last stored passage, if it is partly indexed. */
  indexed_end: number | null;
}

/** Reads the oldest transcript of `key` that has unindexed lines. */
async function readProgress(sql: Sql, key: string): Promise<IndexProgress | undefined> {
  const [progress] = await sql<IndexProgress>(
    `SELECT ${TRANSCRIPT_COLUMNS}, agent_id, audience, indexed,
       (SELECT max(p."end") FROM streams AS s JOIN passages AS p ON p.id = s.id::bigint * ${STREAM_SIZE} + s.size - 1
        WHERE md5(s.key) = md5($1) AND p.transcript = t.id AND p.position = t.indexed) AS indexed_end
     FROM transcripts AS t WHERE md5(key) = md5($1) AND is_linked AND indexed < length ORDER BY id LIMIT 1`,
    key,
  );
  return progress;
}

async function indexKey(database: Database, key: string, resolveAudience: (key: string) => Audience): Promise<void> {
  const row = await readProgress(database.query, key);
  if (!row) return;
  const { passages, indexed } = await tokenizeSlice(database.query, row);
  await runWithIndexLock(database, key, async (sql) => {
    const current = await readProgress(sql, key);
    if (current?.id !== row.id || current.indexed !== row.indexed || current.indexed_end !== row.indexed_end) return;
    const stream = await getOrCreateStream(sql, row.agent_id, current.audience ?? resolveAudience(key), key, false);
    await addPassages(sql, stream, passages);
    // The session may have been deleted or moved meanwhile, and its stream dropped.
    const updatedRows = await sql(
      "UPDATE transcripts SET indexed = $2 WHERE id = $1 AND is_linked AND key = $3 RETURNING 1",
      // A full stream stores no passage, so it could never record progress within a line.
      ...[row.id, stream.splitter.size < STREAM_SIZE ? indexed : row.length, key],
    );
    if (updatedRows.length === 0) await sql("ROLLBACK AND CHAIN");
  });
}

/** Returns the passages of the next slice, and the value of `indexed` once they are stored. */
async function tokenizeSlice(sql: Sql, row: IndexProgress): Promise<{ passages: PendingPassage[]; indexed: number }> {
  const header = parseHeader(row);
  // Copied entries are indexed only in their original transcript.
  const copiedCount = header?.tidemark?.copied ?? header?.tidemark?.inherited ?? 0;
  const passages: PendingPassage[] = [];
  let [indexed, characterCount] = [row.indexed, 0];
  for await (const { text, start: position, end } of openTranscript(sql, row).readLinesForward(row.indexed)) {
    const fields = position > copiedCount ? parseLine(text) : undefined;
    const entry = fields && toEntry(fields, getFormatVersion(header) === 1 ? position : undefined);
    const searchable = entry && toSearchableText(entry);
    if (searchable) {
      const from =
        position === row.indexed && row.indexed_end ? getNextRangeStart(searchable.text, row.indexed_end) : 0;
      const limit = from + Math.max(SLICE_CHARACTERS, text.length / MAX_SLICES_PER_ENTRY);
      for (const range of tokenizeRanges(searchable, from)) {
        if (range.start > limit) return { passages, indexed };
        passages.push({ searchable, range, transcript: row.id, position, entryId: entry.id });
        if (range.end < searchable.text.length) await yieldToEventLoop();
      }
    }
    indexed = end;
    characterCount += text.length;
    if (characterCount > SLICE_CHARACTERS) break;
  }
  return { passages, indexed };
}

interface NoteRow {
  agent_id: string;
  folder: string;
  path: string;
}

async function indexNote(database: Database, { agent_id, folder, path }: NoteRow): Promise<void> {
  const pendingCondition = "agent_id = $1 AND folder = $2 AND path = $3 AND is_unindexed";
  const [source] = await database.query<{ content: Buffer; written_at: number; digest: Buffer }>(
    `SELECT content, written_at, sha256(content) AS digest FROM files WHERE ${pendingCondition}`,
    ...[agent_id, folder, path],
  );
  if (!source) return;
  const passages: PendingPassage[] = [];
  await forEachWithYield(
    splitNoteLines(path, new TextDecoder().decode(source.content), source.written_at).flatMap(
      ([searchable, from, to]) =>
        tokenizeRanges(searchable, from, to).map((range) => ({ searchable, range, entryId: path })),
    ),
    (passage) => passages.push(passage),
  );
  await runWithIndexLock(database, `${agent_id} ${folder}`, async (sql) => {
    const [file] = await sql<{ audience: string | null; key: string | null }>(
      `UPDATE files SET is_unindexed = false WHERE ${pendingCondition} AND sha256(content) = $4 RETURNING audience,
         (SELECT key FROM streams WHERE agent_id = $1 AND md5(streams.audience) = md5(files.audience) LIMIT 1)`,
      ...[agent_id, folder, path, source.digest],
    );
    if (!file?.audience) return;
    const stream = await getOrCreateStream(sql, agent_id, file.audience, file.key ?? `agent:${agent_id}:main`, true);
    await sql(`DELETE FROM passages WHERE id / ${STREAM_SIZE} = $1 AND entry_id = $2`, stream.id, escapeText(path));
    await addPassages(sql, stream, passages);
  });
}
