import { MB } from "../../platform/limits.ts";
import type { Header } from "../../transcript/entry.ts";
import { parseLine, toHeader } from "../../transcript/line.ts";
import { type ArchiveReason, buildArchiveName, getTranscriptStem, parseArchiveName } from "../shared/file-names.ts";
import { getMaxLineBytes, type Line, OVERSIZED_LINE, type Transcript } from "../shared/transcript.ts";
import { createUnknownSessionError } from "../shared/walk-session.ts";
import { escapeText, type Sql } from "./database.ts";

/** Identifies a transcript within an agent. */
export interface TranscriptName {
  /** The file name that a backup gives it, without the archive suffix. */
  stem: string;
  archive_reason: ArchiveReason | null;
  archived_at: number | null;
}

/** A row of the table `transcripts`. Headers are those of a state directory, so that a backup can copy them. */
export interface TranscriptRow extends TranscriptName {
  id: number;
  header: string | null;
  continues: number | null;
  /** The transcript has no successor. */
  is_last: boolean;
  length: number;
  /** The id of its last entry. */
  leaf: string | null;
  bytes: number;
}

export interface NewLine {
  /** Without its newline. */
  text: string;
  entryId?: string;
}

export const NAME_COLUMNS = "stem, archive_reason, archived_at";
export const TRANSCRIPT_COLUMNS = `t.id, ${NAME_COLUMNS}, t.header, t.continues, t.is_last, t.length, t.leaf, t.bytes`;
const [MIN_PAGE_LINES, MAX_PAGE_LINES] = [64, 512];
/** A page ends with the line that reaches this size. */
const PAGE_BYTES = 2 * MB;
const NEWLINE = Buffer.from("\n");

export function parseHeader({ header }: Pick<TranscriptRow, "header">): Header | undefined {
  return toHeader(parseLine(header ?? ""));
}

/** Returns the name by which headers, exports and backups refer to a transcript. */
export function formatFileName({ stem, archive_reason: reason, archived_at: time }: TranscriptName): string {
  return reason && time !== null && stem.endsWith(".jsonl") ? buildArchiveName(stem, reason, time) : stem;
}

/** The inverse of `formatFileName`. A suffix in another program's format stays in `stem`, which keeps links valid. */
export function parseFileName(fileName: string, writtenAt: number): TranscriptName {
  const { kind = null, time = Math.round(writtenAt) } = parseArchiveName(fileName) ?? {};
  const name = { stem: getTranscriptStem(fileName), archive_reason: kind, archived_at: kind && time };
  return formatFileName(name) === fileName ? name : { ...name, stem: fileName };
}

/** Inserts a transcript without lines. If its name is taken, the stem gets a numeric suffix, as in `id-2.jsonl`. */
export async function addTranscript(
  sql: Sql,
  fields: {
    agentId: string;
    name: Pick<TranscriptName, "stem"> & Partial<TranscriptName>;
    key?: string;
    header?: Header;
    continues?: number;
    isLinked: boolean;
    now: number;
  },
): Promise<TranscriptRow> {
  const { agentId, name, key, header, continues, isLinked, now } = fields;
  for (let attempt = 1; ; attempt++) {
    const stem = attempt === 1 ? name.stem : name.stem.replace(/\.jsonl|$/, `-${attempt}$&`);
    const [row] = await sql<TranscriptRow>(
      `INSERT INTO transcripts AS t (agent_id, ${NAME_COLUMNS}, key, audience, header, continues, is_linked, written_at)
       VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) ON CONFLICT DO NOTHING RETURNING ${TRANSCRIPT_COLUMNS}`,
      ...[agentId, stem, name.archive_reason, name.archived_at, key, header?.tidemark?.audience],
      ...[header && JSON.stringify(header), continues, isLinked, Math.round(now)],
    );
    if (row) return row;
  }
}

/** Returns the updated transcript row. */
export async function appendLines(
  sql: Sql,
  transcript: TranscriptRow,
  lines: readonly NewLine[],
  now: number,
): Promise<TranscriptRow> {
  const ids = lines.map(({ entryId }) => entryId && escapeText(entryId));
  const { id } = transcript;
  const length = transcript.length + lines.length;
  const leaf = ids.findLast(Boolean) ?? transcript.leaf;
  // pg would escape a text[] parameter in several heap copies. A Buffer is sent as it is.
  const content = Buffer.concat(lines.flatMap(({ text }) => [Buffer.from(text), NEWLINE]));
  const bytes = transcript.bytes + content.length;
  await sql(
    `WITH added AS (
       INSERT INTO lines SELECT $1, $2 + ordinal - 1, id, line
       FROM unnest($3::text[], string_to_array(convert_from($4, 'UTF8'), chr(10))) WITH ORDINALITY AS new (id, line, ordinal))
     UPDATE transcripts SET length = $5, leaf = $6, bytes = $7, written_at = $8 WHERE id = $1`,
    ...[id, transcript.length, ids, content.subarray(0, -1), length, leaf, bytes, Math.round(now)],
  );
  return { ...transcript, length, leaf, bytes };
}

/** Returns the file names of the archives. */
export async function archiveTranscripts(
  sql: Sql,
  transcripts: readonly Pick<TranscriptRow, "id" | "stem">[],
  reason: ArchiveReason,
  now: number,
): Promise<string[]> {
  // Imported transcripts can share a stem. Each repeat gets the next millisecond, which keeps the names unique.
  const lastTimeByStem = new Map<string, number>();
  const archives = transcripts.map(({ id, stem }) => {
    const time = (lastTimeByStem.get(stem) ?? Math.trunc(now) - 1) + 1;
    lastTimeByStem.set(stem, time);
    return { id, stem, archive_reason: reason, archived_at: time };
  });
  await sql(
    `UPDATE transcripts SET archive_reason = $1, archived_at = new.time
     FROM unnest($2::bigint[], $3::bigint[]) AS new (id, time) WHERE transcripts.id = new.id`,
    ...[reason, archives.map(({ id }) => id), archives.map(({ archived_at }) => archived_at)],
  );
  return archives.map(formatFileName);
}

/** Archives the session that ends in `latestTranscript`, and returns that transcript's new file name. */
export async function archiveSession(
  sql: Sql,
  key: string,
  latestTranscript: TranscriptRow,
  now: number,
): Promise<string> {
  const transcripts = await listLinkedTranscripts(sql, key);
  // A resumed session continues transcripts that are already archived.
  const liveTranscripts = buildTranscriptChain(latestTranscript, (id) =>
    transcripts.find((row) => row.id === id),
  ).filter((row) => !row.archive_reason);
  return (await archiveTranscripts(sql, liveTranscripts, "reset", now))[0] ?? formatFileName(latestTranscript);
}

/** Returns the transcripts that the row of `key` references, newest first. */
export function listLinkedTranscripts(sql: Sql, key: string): Promise<TranscriptRow[]> {
  return sql(
    `SELECT ${TRANSCRIPT_COLUMNS} FROM transcripts AS t WHERE md5(key) = md5($1) AND is_linked ORDER BY id DESC`,
    key,
  );
}

/** Returns `latestTranscript` and its predecessors, newest first. */
export function buildTranscriptChain<Row extends Pick<TranscriptRow, "id" | "continues">>(
  latestTranscript: Row | undefined,
  getById: (id: number) => Row | undefined,
): Row[] {
  const chain: Row[] = [];
  for (let next = latestTranscript; next; next = next.continues === null ? undefined : getById(next.continues))
    chain.push(next);
  return chain;
}

export function findTranscriptBySessionId(transcripts: readonly TranscriptRow[], sessionId: string): TranscriptRow {
  const transcript = transcripts.find((row) => parseHeader(row)?.id === sessionId);
  if (!transcript) throw createUnknownSessionError(sessionId);
  return transcript;
}

/** Offsets count lines: a line spans `position` to `position + 1`. */
export function openTranscript(sql: Sql, row: TranscriptRow): Transcript {
  // `octet_length` reads a value's header only, so lines past the page are not decompressed.
  const readPage = (from: number, to: number, order: "ASC" | "DESC"): Promise<Line[]> =>
    sql(
      `SELECT CASE WHEN bytes > $4 THEN $5 ELSE line END AS text, position AS start, position + 1 AS end
       FROM (SELECT line, position, octet_length(line) AS bytes, sum(octet_length(line)) OVER (ORDER BY position ${order}) AS total
             FROM lines WHERE transcript = $1 AND position >= $2 AND position < $3) AS sized
       WHERE total - bytes < ${PAGE_BYTES} ORDER BY position ${order}`,
      ...[row.id, from, to, getMaxLineBytes(), OVERSIZED_LINE],
    );
  return {
    name: row.stem,
    header: parseHeader(row),
    size: row.length,
    async *readLinesBackward(end) {
      for (let to = end, lineCount = MIN_PAGE_LINES; to > 0; lineCount = Math.min(lineCount * 2, MAX_PAGE_LINES)) {
        const lines = await readPage(to - lineCount, to, "DESC");
        to = lines.at(-1)?.start ?? to - lineCount;
        yield* lines;
      }
    },
    async *readLinesForward(start) {
      for (let from = start; from < row.length;) {
        const lines = await readPage(from, Math.min(row.length, from + MAX_PAGE_LINES), "ASC");
        from = lines.at(-1)?.end ?? from + MAX_PAGE_LINES;
        yield* lines;
      }
    },
    async findEntryEnd(entryId, maxOffset) {
      const query = `SELECT position FROM lines WHERE transcript = $1 AND entry_id = $2 AND position < $3
        ORDER BY position DESC LIMIT 1`;
      const [line] = await sql<{ position: number }>(query, row.id, escapeText(entryId), maxOffset);
      return line && line.position + 1;
    },
    loadEntryNumbering: async () => (end) => end - 1,
  };
}
