import { mkdirSync } from "node:fs";
import { dirname, join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { zstdCompressSync } from "node:zlib";

/** The columns of an OpenClaw 2026.9 agent database that an import reads. */
const SCHEMA = `
  PRAGMA journal_mode = WAL; PRAGMA user_version = 23;
  CREATE TABLE session_nodes (session_key PRIMARY KEY, current_session_id, updated_at, label, entry_json);
  CREATE TABLE session_windows (session_id PRIMARY KEY, session_key, updated_at);
  CREATE TABLE transcript_events (session_id, seq, event_json, event_zstd, PRIMARY KEY (session_id, seq));
  CREATE TABLE transcript_event_identities (session_id, seq, event_type);
  CREATE TABLE session_transcript_archives (session_id, session_key, created_at, reason, encoding, archive_blob);
  CREATE TABLE session_transcript_cold_archives (session_id, archive_name, archive_blob);
  CREATE TABLE session_pending_inputs (state, consumed_event_id)`;

/** Writes `sessions` as key, id and lines. While the database stays open, they exist only in its write-ahead log. */
export function createAgentDatabase(directory: string, sessions: Iterable<[string, string, string[]]>): DatabaseSync {
  const path = join(directory, "agents/main/agent/openclaw-agent.sqlite");
  mkdirSync(dirname(path), { recursive: true });
  const database = new DatabaseSync(path);
  database.exec(`${SCHEMA}; BEGIN`);
  const insertNode = database.prepare("INSERT INTO session_nodes VALUES (?, ?, 1000, NULL, '{}')");
  const insertWindow = database.prepare("INSERT INTO session_windows VALUES (?, ?, 1000)");
  const insertEvent = database.prepare("INSERT INTO transcript_events VALUES (?, ?, ?, ?)");
  const insertIdentity = database.prepare("INSERT INTO transcript_event_identities VALUES (?, ?, ?)");
  for (const [key, id, lines] of sessions) {
    insertNode.run(key, id);
    insertWindow.run(id, key);
    for (const [seq, line] of lines.entries()) {
      const { type } = JSON.parse(line);
      const isCompressed = type === "compaction";
      insertEvent.run(id, seq, isCompressed ? null : line, isCompressed ? zstdCompressSync(line) : null);
      insertIdentity.run(id, seq, type);
    }
  }
  database.exec("COMMIT");
  return database;
}
