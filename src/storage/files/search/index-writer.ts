import type { Audience } from "../../../transcript/entry.ts";
import type { SearchableText } from "../../../transcript/searchable.ts";
import { parseAgentId } from "../../key.ts";
import { PassageSplitter, STREAM_SIZE } from "../../shared/passages.ts";
import { SqliteConnection } from "../sqlite/connection.ts";

export interface FileRecord {
  id: number;
  stream: number;
  stem: string;
  path: string;
  offset: number;
  position: number;
  signature: string | null;
}

export interface EntryLocation {
  entryId: string;
  offset: number;
  bytes: number;
  position: number;
}

/** The indexing thread's connection. */
export class IndexWriter extends SqliteConnection {
  /** Terms of deleted passages stay in the file until it is merged. */
  hasDeletedTerms = false;

  /** An audience's notes form one stream, regardless of the `key` under which they were first indexed. */
  getOrCreateStream(key: string, audience: Audience, isNotes: boolean): number {
    const values = [parseAgentId(key), audience, key, Number(isNotes)];
    const sql = isNotes
      ? "SELECT id FROM streams WHERE audience = ?2 AND agent_id = ?1 AND is_notes = ?4"
      : "SELECT id FROM streams WHERE key = ?3 AND audience = ?2 AND is_notes = ?4";
    const insertSql = "INSERT INTO streams (agent_id, audience, key, is_notes) VALUES (?, ?, ?, ?) RETURNING id";
    return (this.get<{ id: number }>(sql, ...values) ?? this.get<{ id: number }>(insertSql, ...values))?.id ?? 0;
  }

  addFile(stream: number, stem: string, path: string, sessionId: string): FileRecord {
    const sql = "INSERT INTO files (stream, stem, path, session_id) VALUES (?, ?, ?, ?) RETURNING *";
    return this.get(sql, stream, stem, path, sessionId) as FileRecord;
  }

  /** `add` appends a text to the file's stream. `finish` must be called after the last `add`. */
  createAppender({ id: fileId, stream }: FileRecord): {
    add(searchableText: SearchableText, location: EntryLocation, rangeStart?: number, rangeEnd?: number): void;
    finish(): void;
  } {
    const size = this.get<{ size: number }>("SELECT size FROM streams WHERE id = ?", stream)?.size ?? 0;
    const lastId = stream * STREAM_SIZE + Math.max(0, size - 1);
    const cutter = new PassageSplitter(
      stream,
      size,
      this.get("SELECT time, sitting FROM passages WHERE id = ?", lastId),
    );
    return {
      add: (searchableText, { entryId, offset, bytes, position }, rangeStart, rangeEnd) => {
        for (const { id, start, end, role, time, length, speaker, sitting, terms } of cutter.splitText(
          searchableText,
          rangeStart,
          rangeEnd,
        )) {
          const values = [
            id,
            fileId,
            entryId,
            offset,
            bytes,
            position,
            start,
            end,
            role,
            time,
            length,
            speaker,
            sitting,
          ];
          this.run("INSERT INTO passages VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", ...values);
          this.run("INSERT INTO terms (rowid, text) VALUES (?, ?)", BigInt(id), terms.join(" "));
        }
      },
      finish: () => void this.run("UPDATE streams SET size = ? WHERE id = ?", cutter.size, stream),
    };
  }

  removeFile({ id, stream }: FileRecord): void {
    const fromClause = "FROM passages WHERE id BETWEEN ? AND ? AND file = ?";
    const values = [stream * STREAM_SIZE, (stream + 1) * STREAM_SIZE - 1, id];
    this.run(`DELETE FROM terms WHERE rowid IN (SELECT id ${fromClause})`, ...values);
    this.run(`DELETE ${fromClause}`, ...values);
    this.run("DELETE FROM files WHERE id = ?", id);
  }

  removeStream(id: number): void {
    for (const file of this.all<FileRecord>("SELECT * FROM files WHERE stream = ?", id)) this.removeFile(file);
    this.run("DELETE FROM streams WHERE id = ?", id);
    this.hasDeletedTerms = true;
  }

  /** Rewrites all terms, in time proportional to the index size. Must be called outside a transaction. */
  purgeDeletedTerms({ isSecureErase }: { isSecureErase: boolean }): void {
    // Runs twice: during an incremental merge, the first `optimize` only completes it and retains merged terms.
    for (const _ of [1, 2]) this.run("INSERT INTO terms (terms) VALUES ('optimize')");
    // `secure_delete` misses the copy that a row leaves when it moves to another page. VACUUM rebuilds the whole file,
    // which is too large for in-memory temporary storage.
    const vacuumSql = "PRAGMA temp_store = FILE; VACUUM; PRAGMA temp_store = MEMORY";
    this.database.exec(isSecureErase ? vacuumSql : "PRAGMA incremental_vacuum");
    this.truncateWal();
    this.hasDeletedTerms = false;
  }
}
