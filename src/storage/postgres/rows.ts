import { parseAgentId } from "../key.ts";
import type { SessionRow } from "../row.ts";
import { buildFilterText, normalizeFilterText } from "../shared/row-filter.ts";
import { getNextUpdatedAt } from "../shared/write-batch.ts";
import type { RowPage, RowQuery } from "../storage.ts";
import { escapeText, type Sql } from "./database.ts";
import { dropSessionRecords, KEY_IN_LIST } from "./records.ts";
import { dropStreams } from "./search/streams.ts";

/** `searched` is JSON-escaped. This pattern keeps a match from starting inside an escape, such as at the n of `\n`. */
const ESCAPE_BOUNDARY_PATTERN = String.raw`^(?:[^\\]|\\[^u]|\\u....)*`;

export async function readRow(sql: Sql, key: string, lock: "" | "FOR UPDATE" = ""): Promise<SessionRow | undefined> {
  const [result] = await sql<{ row: string }>(`SELECT row FROM sessions WHERE md5(key) = md5($1) ${lock}`, key);
  return result && JSON.parse(result.row);
}

/** Stores `newRow` with a new `updatedAt` and returns it. The caller must have locked `oldRow`. */
export async function changeRow(
  sql: Sql,
  key: string,
  [oldRow, newRow]: (SessionRow | undefined)[],
  now: number,
  transcriptId?: number,
): Promise<SessionRow | undefined> {
  if (!newRow || newRow === oldRow) return oldRow;
  const row = { ...newRow, updatedAt: getNextUpdatedAt(oldRow?.updatedAt ?? 0, now) };
  await saveRow(sql, key, row, transcriptId);
  return row;
}

export async function saveRow(sql: Sql, key: string, row: SessionRow, transcriptId?: number): Promise<void> {
  const { label, displayName, subject, updatedAt } = row;
  await sql(
    `INSERT INTO sessions VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (md5(key)) DO UPDATE
     SET updated_at = $3, transcript = coalesce($4, sessions.transcript), label = $5, searched = $6, row = $7`,
    ...[key, parseAgentId(key), Math.round(updatedAt), transcriptId, label && escapeText(label)],
    ...[escapeText(buildFilterText(key, [label, displayName, subject])), JSON.stringify(row)],
  );
}

/** Removes rows with their session records and search streams. Their transcripts are unlinked, not deleted. */
export async function removeRows(sql: Sql, keys: readonly string[]): Promise<void> {
  await sql(`DELETE FROM sessions WHERE ${KEY_IN_LIST}`, keys);
  await sql(`UPDATE transcripts SET is_linked = false WHERE ${KEY_IN_LIST}`, keys);
  await dropSessionRecords(sql, keys);
  await dropStreams(sql, `NOT is_notes AND ${KEY_IN_LIST}`, keys);
}

export async function listRows(
  sql: Sql,
  { agentId, updatedSince, label, search, limit, offset = 0 }: RowQuery,
): Promise<RowPage> {
  const searchText = search && escapeText(normalizeFilterText(search));
  const fromClause = `FROM sessions WHERE agent_id = coalesce($1, agent_id) AND updated_at >= $2
    AND ($3::text IS NULL OR label = $3) AND ($4::text IS NULL OR CASE
      WHEN strpos(searched, $4) = 0 THEN false WHEN strpos(searched, chr(92)) = 0 THEN true ELSE searched ~ $5 END)`;
  const values = [
    agentId,
    Math.min(Math.max(Math.ceil(updatedSince ?? -Infinity), Number.MIN_SAFE_INTEGER), Number.MAX_SAFE_INTEGER),
    label && escapeText(label),
    searchText,
    searchText && ESCAPE_BOUNDARY_PATTERN + searchText.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"),
  ];
  const [rows, [countRow]] = await Promise.all([
    sql<{ key: string; row: string }>(
      `SELECT key, row ${fromClause} ORDER BY updated_at DESC, key COLLATE "C" LIMIT $6 OFFSET $7`,
      ...values,
      limit < 0 ? null : limit,
      offset,
    ),
    sql<{ total: number }>(`SELECT count(*) AS total ${fromClause}`, ...values),
  ]);
  return { rows: rows.map(({ key, row }) => ({ key, row: JSON.parse(row) })), total: countRow?.total ?? 0 };
}
