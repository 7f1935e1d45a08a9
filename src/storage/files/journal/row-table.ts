import type { DatabaseSync } from "node:sqlite";
import { DAY_MS } from "../../../platform/clock.ts";
import { parseAgentId } from "../../key.ts";
import { PREFERENCE_FIELDS, type SessionRow } from "../../row.ts";
import { buildFilterText, normalizeFilterText } from "../../shared/row-filter.ts";
import { getNextUpdatedAt } from "../../shared/write-batch.ts";
import type { KeyedRow, RowQuery } from "../../storage.ts";
import { buildWhereClause } from "../sqlite/connection.ts";
import type { Journal } from "./journal.ts";

/** A row in the journal (`row`) and in `sessions.json` (`written`). Both are JSON text, or null if absent. */
export interface RowRecord {
  key: string;
  updatedAt: number;
  row: string | null;
  written: string | null;
  chosenAt: string;
}

/** The fields of a row that a cleanup reads. */
export interface RowSummary extends Record<"sessionFile" | "chatType" | "checkpoints", string | null> {
  key: string;
  updatedAt: number;
  sessionId: string;
}

const PAGE_SIZE = 500;
const SELECT_RECORDS_SQL = `SELECT rowid, key, updated_at AS updatedAt, row, iif(unwritten, written, row) AS written, chosen_at AS chosenAt
  FROM rows`;

const connectionsWithFilter = new WeakSet<DatabaseSync>();

/** Defines the SQL function `matches_filter`, because SQLite's `lower` converts only ASCII letters. */
function registerFilterFunction(database: DatabaseSync): void {
  if (connectionsWithFilter.has(database)) return;
  connectionsWithFilter.add(database);
  database.function("matches_filter", { deterministic: true }, (key, fields, search) =>
    Number(buildFilterText(String(key), JSON.parse(String(fields))).includes(JSON.parse(String(search)))),
  );
}

/** The journal's `rows` table. Mutating methods must be called inside `journal.write`. */
export class RowTable {
  readonly #journal: Journal;
  #latestTimestamp?: number;

  constructor(journal: Journal) {
    this.#journal = journal;
  }

  get(key: string): SessionRow | undefined {
    const json = this.getRecord(key)?.row;
    return json ? this.#journal.parseJson(json) : undefined;
  }

  /** Applies `change` and updates `updatedAt`. If `change` returns `undefined`, the row is deleted. */
  change(key: string, change: (row?: SessionRow) => SessionRow | undefined, now: number): SessionRow | undefined {
    const record = this.getRecord(key);
    const oldRow: SessionRow | undefined = record?.row ? this.#journal.parseJson(record.row) : undefined;
    const changedRow = change(oldRow);
    if (changedRow === oldRow) return oldRow;
    const updatedAt = getNextUpdatedAt(record?.updatedAt ?? 0, this.#getNextTimestamp(now));
    const newRow = changedRow && { ...changedRow, updatedAt };
    const chosenAt: Record<string, number> = newRow && record ? this.#journal.parseJson(record.chosenAt) : {};
    for (const field of PREFERENCE_FIELDS) if (newRow && newRow[field] !== oldRow?.[field]) chosenAt[field] = updatedAt;
    const row = newRow ? JSON.stringify(newRow) : null;
    this.save({ key, updatedAt, row, written: record?.written ?? null, chosenAt: JSON.stringify(chosenAt) });
    const countDelta = Number(newRow !== undefined) - Number(oldRow !== undefined);
    if (countDelta !== 0) this.#saveCount(parseAgentId(key), this.count(parseAgentId(key)) + countDelta);
    return newRow;
  }

  /** Changes, adds and removes an agent's rows. Returns the keys that changed. */
  changeAll(agentId: string, change: (rows: Map<string, SessionRow>) => void, now: number): string[] {
    const oldRows = new Map(this.list({ agentId, limit: -1 }).rows.map(({ key, row }) => [key, row]));
    const newRows = new Map(oldRows);
    change(newRows);
    const keys = [...new Set([...oldRows.keys(), ...newRows.keys()])].filter(
      (key) => newRows.get(key) !== oldRows.get(key),
    );
    for (const key of keys) this.change(key, () => newRows.get(key), now);
    return keys;
  }

  /**
   * Continues from the latest timestamp while `now` is behind it, or an editor's stale copy would appear newer. A
   * timestamp more than a day ahead of `now` is ignored as invalid.
   */
  #getNextTimestamp(now: number): number {
    const sql = "SELECT max(updated_at) AS time FROM rows WHERE row IS NOT NULL AND updated_at < ?";
    const latestTimestamp =
      this.#latestTimestamp ?? this.#journal.get<{ time: number | null }>(sql, now + DAY_MS)?.time ?? 0;
    this.#latestTimestamp = now < latestTimestamp && latestTimestamp < now + DAY_MS ? latestTimestamp + 1 : now;
    return this.#latestTimestamp;
  }

  list({ agentId, updatedSince, label, search, limit, offset = 0 }: RowQuery): { rows: KeyedRow[]; total: number } {
    if (search !== undefined) registerFilterFunction(this.#journal.database);
    const { where, values } = buildWhereClause("row IS NOT NULL", {
      "updated_at >= ?": updatedSince,
      // Both filters pass JSON, which preserves NUL and lone surrogates.
      "row -> 'label' = ?": JSON.stringify(label),
      "matches_filter(key, json_extract(row, '$.label', '$.displayName', '$.subject'), ?)": JSON.stringify(
        search && normalizeFilterText(search),
      ),
      "agent_id = ?": agentId,
    });
    const fromClause = `FROM rows WHERE ${where}`;
    const sql = `SELECT key, row ${fromClause} ORDER BY updated_at DESC LIMIT ? OFFSET ?`;
    const rows = this.#journal.all<{ key: string; row: string }>(sql, ...values, limit, offset);
    const total =
      (updatedSince ?? label ?? search) === undefined
        ? this.count(agentId)
        : (this.#journal.get<{ total: number }>(`SELECT count(*) AS total ${fromClause}`, ...values)?.total ?? 0);
    return { rows: rows.map(({ key, row }) => ({ key, row: this.#journal.parseJson(row) })), total };
  }

  count(agentId?: string): number {
    const sql = "SELECT sum(row_count) AS total FROM stores WHERE agent_id = coalesce(?, agent_id)";
    return this.#journal.get<{ total: number | null }>(sql, agentId ?? null)?.total ?? 0;
  }

  getRecord(key: string): RowRecord | undefined {
    return this.#journal.get(`${SELECT_RECORDS_SQL} WHERE key = ?`, key);
  }

  /** Returns an agent's records in key order, including tombstones. */
  listRecords(agentId: string, afterKey = "", limit = -1): (RowRecord & { rowid: number })[] {
    const sql = `${SELECT_RECORDS_SQL} WHERE key > ? AND key < ? ORDER BY key LIMIT ?`;
    return this.#journal.all(sql, afterKey || `agent:${agentId}:`, `agent:${agentId};`, limit);
  }

  /** Yields the least recently updated first. Reads one page at a time, so that the caller can pause. */
  *listSummaries(agentId: string): Generator<RowSummary> {
    const selectSql = `SELECT rowid, key, updated_at AS updatedAt, row ->> 'sessionId' AS sessionId,
      row ->> 'sessionFile' AS sessionFile, row ->> 'chatType' AS chatType, row ->> 'compactionCheckpoints' AS checkpoints
      FROM rows INDEXED BY recent_rows WHERE row IS NOT NULL AND agent_id = ?1`;
    const readPage = (condition: string, ...values: number[]): (RowSummary & { rowid: number })[] =>
      this.#journal.all(`${selectSql} AND ${condition} LIMIT ${PAGE_SIZE}`, agentId, ...values);
    for (let cursor = { updatedAt: Number.NEGATIVE_INFINITY, rowid: 0 }; ;) {
      // Many rows can share a timestamp, and SQLite would not seek within them for a two-column comparison.
      const tiedRows = readPage("updated_at = ?2 AND rowid > ?3 ORDER BY rowid", cursor.updatedAt, cursor.rowid);
      const rows =
        tiedRows.length > 0
          ? tiedRows
          : readPage("updated_at > ?2 ORDER BY updated_at, agent_id, rowid", cursor.updatedAt);
      if (rows.length === 0) return;
      yield* rows;
      cursor = rows.at(-1) ?? cursor;
    }
  }

  /** Deletes the `rows` whose `updatedAt` is unchanged, and returns their keys. */
  removeUnchanged(agentId: string, rows: readonly { key: string; updatedAt: number }[], now: number): Set<string> {
    const sql = `UPDATE rows SET row = NULL, written = iif(unwritten, written, row), chosen_at = '{}',
      unwritten = iif(unwritten, written, row) IS NOT NULL, updated_at = max(?, updated_at + 1)
      WHERE key = ? AND updated_at = ? AND row IS NOT NULL`;
    const keys = rows
      .filter(({ key, updatedAt }) => this.#journal.run(sql, now, key, updatedAt) > 0)
      .map(({ key }) => key);
    this.#saveCount(agentId, this.count(agentId) - keys.length);
    return new Set(keys);
  }

  /** Records that `sessions.json` now contains `row`. */
  markWritten({ rowid, key, row }: { rowid: number; key: string; row: string | null }): void {
    const sql =
      "UPDATE rows SET unwritten = row IS NOT ?1, written = iif(row IS ?1, NULL, ?1) WHERE rowid = ?2 AND key = ?3";
    this.#journal.run(sql, row, rowid, key);
  }

  /** A caller that adds or removes rows this way must call `recount` afterwards. */
  save({ key, updatedAt, row, written, chosenAt }: RowRecord): void {
    const isUnwritten = row !== written;
    this.#journal.run(
      `INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET updated_at = excluded.updated_at,
        row = excluded.row, unwritten = excluded.unwritten, written = excluded.written, chosen_at = excluded.chosen_at`,
      ...[key, parseAgentId(key), updatedAt, row, Number(isUnwritten), isUnwritten ? written : null, chosenAt],
    );
  }

  recount(agentId: string): void {
    const sql = "SELECT count(*) AS total FROM rows WHERE row IS NOT NULL AND agent_id = ?";
    this.#saveCount(agentId, this.#journal.get<{ total: number }>(sql, agentId)?.total ?? 0);
  }

  #saveCount(agentId: string, rowCount: number): void {
    const sql = "INSERT INTO stores VALUES (?, NULL, ?) ON CONFLICT DO UPDATE SET row_count = excluded.row_count";
    this.#journal.run(sql, agentId, rowCount);
  }

  hasUnwritten(agentId: string): boolean {
    return this.#journal.get("SELECT 1 FROM rows WHERE unwritten AND agent_id = ? LIMIT 1", agentId) !== undefined;
  }

  getSignature(agentId: string): string | undefined {
    const sql = "SELECT signature FROM stores WHERE agent_id = ?";
    return this.#journal.get<{ signature: string | null }>(sql, agentId)?.signature ?? undefined;
  }

  saveSignature(agentId: string, signature: string): void {
    const sql = "INSERT INTO stores VALUES (?, ?, 0) ON CONFLICT DO UPDATE SET signature = excluded.signature";
    this.#journal.run(sql, agentId, signature);
  }

  /** Deletes one batch of tombstones older than `cutoffTime`. Returns whether more may remain. */
  deleteTombstones(cutoffTime: number): boolean {
    const sql = `DELETE FROM rows WHERE rowid IN
      (SELECT rowid FROM rows WHERE row IS NULL AND NOT unwritten AND updated_at < ? LIMIT ${PAGE_SIZE})`;
    return this.#journal.run(sql, cutoffTime) > 0;
  }
}
