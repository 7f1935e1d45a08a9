import type { SearchableText } from "../../../transcript/searchable.ts";
import type { Passage } from "../../search.ts";
import { type NewPassage, PassageSplitter, STREAM_SIZE, type TokenizedRange } from "../../shared/passages.ts";
import { escapeText, type Sql, toColumns } from "../database.ts";

export interface Stream {
  id: number;
  splitter: PassageSplitter;
}

/** One passage before it has an id. A note has no `transcript` or `position`, and its `entryId` is its path. */
export interface PendingPassage {
  searchable: SearchableText;
  range: TokenizedRange;
  transcript?: number;
  position?: number;
  entryId: string;
}

type LocatedPassage = NewPassage & Omit<PendingPassage, "searchable" | "range">;

/** Limits the size of one INSERT, and so the time that serialising it blocks the event loop. */
const MAX_BATCH_TERMS = 20_000;
const MAX_BATCH_PASSAGES = 500;

/** An audience's notes are one stream, whichever of its keys they were first seen under. The caller holds a lock. */
export async function getOrCreateStream(
  sql: Sql,
  ...streamKey: [agentId: string, audience: string, key: string, isNotes: boolean]
): Promise<Stream> {
  const [existingStream] = await sql<{ id: number; size: number }>(
    "SELECT id, size FROM streams WHERE agent_id = $1 AND md5(audience) = md5($2) AND is_notes = $4 AND (is_notes OR key = $3) FOR UPDATE",
    ...streamKey,
  );
  const insert = "INSERT INTO streams (agent_id, audience, key, is_notes) VALUES ($1, $2, $3, $4) RETURNING id, size";
  const { id, size } =
    existingStream ?? ((await sql(insert, ...streamKey))[0] as unknown as { id: number; size: number });
  const [lastPassage] = await sql<Pick<Passage, "time" | "sitting">>(
    "SELECT time, sitting FROM passages WHERE id = $1",
    id * STREAM_SIZE + Math.max(0, size - 1),
  );
  return { id, splitter: new PassageSplitter(id, size, lastPassage) };
}

/** Returns a term that every passage of the stream contains, so that the GIN index can restrict matches to a scope. */
export function formatStreamMarker(streamId: number): string {
  return `'#${streamId}'`;
}

export async function addPassages(sql: Sql, stream: Stream, passages: readonly PendingPassage[]): Promise<void> {
  const batch: LocatedPassage[] = [];
  let termCount = 0;
  for (const { searchable, range, ...location } of passages) {
    for (const passage of stream.splitter.assignIds(searchable, [range])) batch.push({ ...passage, ...location });
    termCount += range.terms.length;
    if (termCount < MAX_BATCH_TERMS && batch.length < MAX_BATCH_PASSAGES) continue;
    await insertPassages(sql, stream, batch.splice(0));
    termCount = 0;
  }
  if (batch.length > 0) await insertPassages(sql, stream, batch);
}

async function insertPassages(
  sql: Sql,
  { id: stream, splitter }: Stream,
  passages: readonly LocatedPassage[],
): Promise<void> {
  // Terms contain only letters and digits, so they need no escaping inside quotes.
  const formatTsvector = (terms: string[]): string =>
    `${formatStreamMarker(stream)} ${terms.map((term, index) => `'${term}':${index + 1}`).join(" ")}`;
  const rows = passages.map(
    ({ id, transcript, position, entryId, start, end, role, time, length, speaker, sitting, terms }) => [
      ...[id, transcript, position, escapeText(entryId), start, end, role, Math.abs(time) < 1e16 ? time : 0, length],
      ...[speaker?.replaceAll("\0", ""), sitting, formatTsvector(terms)],
    ],
  );
  await sql(
    `WITH added AS (
       INSERT INTO passages SELECT * FROM unnest($3::bigint[], $4::bigint[], $5::int[], $6::text[], $7::int[], $8::int[],
         $9::text[], $10::bigint[], $11::int[], $12::text[], $13::bigint[], $14::tsvector[]))
     UPDATE streams SET size = $2 WHERE id = $1`,
    ...[stream, splitter.size, ...toColumns(rows, 12)],
  );
}

export async function dropStreams(sql: Sql, condition: string, ...values: unknown[]): Promise<void> {
  await sql(
    `WITH dropped AS (DELETE FROM streams WHERE ${condition} RETURNING id::bigint * ${STREAM_SIZE} AS first)
     DELETE FROM passages USING dropped WHERE id >= first AND id < first + ${STREAM_SIZE}`,
    ...values,
  );
}
