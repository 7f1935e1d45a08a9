import { readFileSync } from "node:fs";
import { zstdDecompressSync } from "node:zlib";
import { parseObject } from "../../platform/record.ts";
import { pluralize } from "../../platform/text.ts";
import type { SqliteConnection } from "../../storage/files/sqlite/connection.ts";
import type { IncomingTranscript } from "../../storage/session-importer.ts";
import { formatNameList, getFields } from "../lenient-fields.ts";
import type { SourceSession } from "../source.ts";
import { type AgentSource, attachOrphanTranscripts, createEmptyTranscript, removeAgentPrefix } from "./agent-source.ts";
import { createEventLog, type EventLog, splitAtResets } from "./event-log.ts";

/** One session id of a key, with its events. */
interface SessionWindow {
  id: string;
  key: string;
  endedAt: number;
}

interface Archive extends SessionWindow {
  reason: string;
  encoding: string;
  blob: Uint8Array;
}

const SELECT_NODES = `SELECT session_key AS key, current_session_id AS id, updated_at AS updatedAt, label, entry_json AS json
  FROM session_nodes`;
const SELECT_WINDOWS = "SELECT session_id AS id, session_key AS key, updated_at AS endedAt FROM session_windows";
const SELECT_ARCHIVES = `SELECT session_id AS id, session_key AS key, created_at AS endedAt, reason, encoding, archive_blob AS blob
  FROM session_transcript_archives`;
const SELECT_EVENTS = `SELECT seq, CAST(event_json AS BLOB) AS json, event_zstd AS compressedBytes FROM transcript_events
  WHERE session_id = ? AND seq >= ? AND seq < ? ORDER BY seq LIMIT ?`;
const PAGE_SIZE = 200;

/** Reads an agent database of OpenClaw 2026.9. */
export function readSqliteSessions(agent: AgentSource, sql: SqliteConnection): SourceSession[] {
  const { agentId, leftOut } = agent;
  const coldArchives = readColdArchives(agent, sql);
  const resetRows = Map.groupBy(
    sql.all<{ id: string; seq: number }>(
      "SELECT session_id AS id, seq FROM transcript_event_identities WHERE event_type = 'reset' ORDER BY seq",
    ),
    ({ id }) => id,
  );
  const windows = sql.all<SessionWindow>(SELECT_WINDOWS).map((window) => {
    const events =
      coldArchives.get(window.id) ?? openStoredEvents(agent, sql, window.id, resetRows.get(window.id) ?? []);
    return { ...window, transcripts: splitAtResets(window, events) };
  });
  const archives = sql.all<Archive>(SELECT_ARCHIVES).map(({ blob, encoding, reason, ...window }) => {
    const readLines = (): string[] =>
      String(encoding === "zstd" ? zstdDecompressSync(blob) : Buffer.from(blob)).split("\n");
    const transcripts = splitAtResets(window, createEventLog(readLines)).map((transcript) => ({
      ...transcript,
      isDeleted: reason !== "reset",
    }));
    return { ...window, id: undefined, transcripts };
  });
  const windowsByKey = Map.groupBy([...windows, ...archives], ({ key }) => key);

  const nodes = sql.all<{ key: string; id: string; updatedAt: number; label: string | null; json: string }>(
    SELECT_NODES,
  );
  const sessions = nodes.map(({ key, id, updatedAt, label, json }): SourceSession => {
    const keyWindows = (windowsByKey.get(key) ?? []).sort((a, b) => b.endedAt - a.endedAt);
    windowsByKey.delete(key);
    const [currentTranscript = createEmptyTranscript(id), ...earlierSegments] =
      keyWindows.find((window) => window.id === id)?.transcripts ?? [];
    const olderTranscripts = keyWindows.flatMap((window): IncomingTranscript[] =>
      window.id === id ? [] : window.transcripts,
    );
    const fields = { updatedAt, label: label ?? undefined, ...parseObject(json) };
    return {
      agentId,
      name: removeAgentPrefix(key),
      fields,
      transcripts: [currentTranscript, ...earlierSegments, ...olderTranscripts],
    };
  });
  const pendingInputs = sql.all(
    "SELECT 1 FROM session_pending_inputs WHERE state != 'cancelled' AND consumed_event_id IS NULL",
  );
  if (pendingInputs.length > 0)
    leftOut.push(`${pluralize(pendingInputs.length, "message")} that OpenClaw had not yet processed.`);
  const orphans = [...windowsByKey.values()].flat().flatMap(({ transcripts }) => transcripts);
  return attachOrphanTranscripts(agent, sessions, orphans);
}

function openStoredEvents(
  { leftOut }: AgentSource,
  sql: SqliteConnection,
  id: string,
  resetRows: { seq: number }[],
): EventLog {
  const decompressEvent = (compressedBytes: Uint8Array, seq: number): Buffer => {
    try {
      return zstdDecompressSync(compressedBytes);
    } catch {
      const warning = `Event ${seq} of the session ${id}, which is damaged.`;
      if (!leftOut.includes(warning)) leftOut.push(warning);
      // Transcript readers skip an unparsable line, whereas a missing line would truncate the history.
      return Buffer.from("(damaged)");
    }
  };
  return {
    resetPositions: resetRows.map(({ seq }) => seq),
    *readRange(from, to) {
      // The first page has one event, because callers often need only the header.
      for (let nextSeq = from, limit = 1; ; limit = PAGE_SIZE) {
        const page = sql.all<{ seq: number; json?: Uint8Array; compressedBytes: Uint8Array }>(
          SELECT_EVENTS,
          id,
          nextSeq,
          to,
          limit,
        );
        for (const { seq, json, compressedBytes } of page) {
          yield json ? Buffer.from(json.buffer, json.byteOffset, json.length) : decompressEvent(compressedBytes, seq);
          nextSeq = seq + 1;
        }
        if (page.length < limit) return;
      }
    },
  };
}

/** OpenClaw compresses the events of a long-idle session, with other records, into one blob or file. */
function readColdArchives({ directory, agentId, leftOut }: AgentSource, sql: SqliteConnection): Map<string, EventLog> {
  const rows = sql.all<{ id: string; name: string; blob: Uint8Array | null }>(
    "SELECT session_id AS id, archive_name AS name, archive_blob AS blob FROM session_transcript_cold_archives",
  );
  const eventsById = new Map<string, EventLog>();
  const missingNames: string[] = [];
  for (const { id, name, blob } of rows) {
    const path = directory.resolvePath("agents", agentId, "sessions/cold", name);
    const compressedBytes = blob ?? (path && readFileSync(path));
    if (!compressedBytes) missingNames.push(name);
    else
      eventsById.set(
        id,
        createEventLog(() => decompressColdArchive(compressedBytes)),
      );
  }
  leftOut.push(...formatNameList("Cold archives whose files are missing", missingNames));
  return eventsById;
}

function decompressColdArchive(compressedBytes: Uint8Array): string[] {
  const records = String(zstdDecompressSync(compressedBytes)).split("\n").map(parseObject);
  return records.flatMap((record) => (record?.kind === "event" ? [String(getFields(record, "row").event_json)] : []));
}
