import {
  type RecordChange,
  type RecordKind,
  type Records,
  SESSION_RECORD_KINDS,
  type StoredRecord,
} from "../../records.ts";
import type { Journal } from "./journal.ts";

export class RecordTable implements Records {
  readonly #journal: Journal;

  constructor(journal: Journal) {
    this.#journal = journal;
  }

  async list<Kind extends RecordKind>(kind: Kind, key?: string): Promise<StoredRecord<Kind>[]> {
    const sql = `SELECT kind, key, id, value FROM records WHERE kind = ? ${key === undefined ? "" : "AND key = ?"} ORDER BY seq`;
    return this.#selectRecords(sql, kind, ...(key === undefined ? [] : [key]));
  }

  async find<Kind extends RecordKind>(kind: Kind, id: string): Promise<StoredRecord<Kind>[]> {
    return this.#selectRecords(
      "SELECT kind, key, id, value FROM records INDEXED BY records_by_id WHERE id = ? AND kind = ? ORDER BY seq DESC LIMIT 20",
      id,
      kind,
    );
  }

  change(change: RecordChange): Promise<void> {
    return this.#journal.write(() => this.apply(change));
  }

  /** Must be called inside `journal.write`. */
  apply({ drop = [], put = [] }: RecordChange): void {
    for (const { kind, key, id } of drop) {
      const sql = `DELETE FROM records WHERE kind = ? AND key = ? ${id === undefined ? "" : "AND id = ?"}`;
      this.#journal.run(sql, kind, key, ...(id === undefined ? [] : [id]));
    }
    for (const { kind, key, id, value, expiresAt = null } of put) {
      const sql = "INSERT OR REPLACE INTO records VALUES (NULL, ?, ?, ?, ?, ?)";
      this.#journal.run(sql, kind, key, id, JSON.stringify(value), expiresAt);
    }
  }

  /** Must be called inside `journal.write`. */
  deleteSessionRecords(keys: readonly string[]): void {
    const sql = "DELETE FROM records WHERE kind = ? AND key IN (SELECT value FROM json_each(?))";
    for (const kind of SESSION_RECORD_KINDS) this.#journal.run(sql, kind, JSON.stringify(keys));
  }

  /** Must be called inside `journal.write`. */
  deleteExpired(now: number): void {
    this.#journal.run("DELETE FROM records WHERE expires_at < ?", now);
  }

  #selectRecords<Kind extends RecordKind>(sql: string, ...values: string[]): StoredRecord<Kind>[] {
    return this.#journal
      .all<{ value: string }>(sql, ...values)
      .map((record) => ({ ...record, value: this.#journal.parseJson(record.value) }) as StoredRecord<Kind>);
  }
}
