import type { Audience, Header } from "../../transcript/entry.ts";
import type { StoredRecord } from "../records.ts";
import type { Relocator, SessionMove } from "../relocation.ts";
import { isNote } from "../shared/file-names.ts";
import {
  linkEarlierSession,
  mergePins,
  orderMergedSessions,
  planFileMerge,
  relocateHeader,
  relocateRecordValue,
} from "../shared/relocation.ts";
import { type ClaimDependencies, readCurrentSession } from "./claim.ts";
import { escapeText, type Sql } from "./database.ts";
import { getDirectoryName } from "./directory.ts";
import { readPins, savePins } from "./records.ts";
import { readRow, saveRow } from "./rows.ts";
import { dropStreams } from "./search/streams.ts";
import { archiveSession, listLinkedTranscripts, parseHeader } from "./transcripts.ts";

/** Each operation is one transaction. */
export function createRelocator({ database, clock }: ClaimDependencies): Relocator {
  return {
    moveSession: (move) => database.transaction((sql) => moveSession(sql, move, clock.now())),
    moveInput: (from, to, runId) => database.transaction((sql) => moveInputsAndRecords(sql, from, to, runId)),
    mergeAudience: (agentId, from, to) => database.transaction((sql) => mergeAudience(sql, agentId, from, to)),
  };
}

async function moveSession(sql: Sql, move: SessionMove, now: number): Promise<void> {
  const { from, to } = move;
  for (const key of [from, to]) await readRow(sql, key, "FOR UPDATE");
  const source = await readCurrentSession(sql, from);
  if (!source) return;
  source.row = { ...source.row, ...move.rowPatch };
  const target = from === to ? undefined : await readCurrentSession(sql, to);
  const [current, earlier] = orderMergedSessions(source, target, ({ transcript }) => transcript !== undefined);
  const currentIds = new Set((await listLinkedTranscripts(sql, current === source ? from : to)).map(({ id }) => id));

  for (const transcript of await listLinkedTranscripts(sql, from)) {
    const header = parseHeader(transcript);
    if (header) await replaceHeader(sql, transcript.id, relocateHeader(header, move));
    await sql("UPDATE transcripts SET key = $2, indexed = 0 WHERE id = $1", transcript.id, to);
  }
  await dropStreams(sql, "md5(key) = md5($1) AND NOT is_notes", from);

  let { earlierSessionFile } = current.row;
  if (earlier?.transcript) {
    const name = await archiveSession(sql, to, earlier.transcript, now);
    // A backup writes these transcripts to files, which are linked by their headers alone.
    const oldestTranscript = (await listLinkedTranscripts(sql, to)).findLast(
      ({ id, is_last }) => currentIds.has(id) && is_last,
    );
    const header = oldestTranscript && parseHeader(oldestTranscript);
    if (header) await replaceHeader(sql, oldestTranscript.id, linkEarlierSession(header, name, move));
    earlierSessionFile ??= name;
  }
  if (from !== to) {
    await savePins(sql, to, mergePins(await readPins(sql, to), await readPins(sql, from)));
    await savePins(sql, from, []);
    await moveInputsAndRecords(sql, from, to);
    await sql("DELETE FROM sessions WHERE md5(key) = md5($1)", from);
  }
  await updateRecords(sql, to, undefined, (record) => ({ ...record, value: relocateRecordValue(record.value, move) }));
  await saveRow(sql, to, { ...current.row, earlierSessionFile }, current.transcript?.id);
}

async function replaceHeader(sql: Sql, transcriptId: number, header: Header): Promise<void> {
  const line = JSON.stringify(header);
  await sql(
    `UPDATE transcripts SET header = $2, audience = coalesce($3, audience),
       bytes = bytes + octet_length($2::text) - coalesce(octet_length(header), 0) WHERE id = $1`,
    ...[transcriptId, line, header.tidemark?.audience],
  );
  await sql("UPDATE lines SET line = $2 WHERE transcript = $1 AND position = 0", transcriptId, line);
}

/** Moves all inputs and records unless `runId` is set. If `to` has the same run or record, its copy is retained. */
async function moveInputsAndRecords(sql: Sql, from: string, to: string, runId?: string): Promise<void> {
  const id = runId && escapeText(runId);
  await sql(
    `DELETE FROM inputs AS source WHERE md5(key) = md5($1) AND run_id = coalesce($3, run_id)
     AND EXISTS (SELECT FROM inputs WHERE md5(key) = md5($2) AND run_id = source.run_id)`,
    ...[from, to, id],
  );
  await sql("UPDATE inputs SET key = $2 WHERE md5(key) = md5($1) AND run_id = coalesce($3, run_id)", from, to, id);
  await sql(
    `DELETE FROM records AS source WHERE md5(key) = md5($1) AND id = coalesce($3, id)
     AND EXISTS (SELECT FROM records WHERE kind = source.kind AND md5(key) = md5($2) AND id = source.id)`,
    ...[from, to, id],
  );
  await updateRecords(sql, from, id, (record) => ({ ...record, key: to }));
}

/** Updates in place, which preserves the order and the expiry times. */
async function updateRecords(
  sql: Sql,
  key: string,
  id: string | undefined,
  change: (record: StoredRecord) => { key: string; value: unknown },
): Promise<void> {
  const query = "SELECT kind, id, record FROM records WHERE md5(key) = md5($1) AND id = coalesce($2, id) FOR UPDATE";
  for (const row of await sql<{ kind: string; id: string; record: string }>(query, key, id)) {
    const record = change(JSON.parse(row.record));
    await sql(
      "UPDATE records SET key = $4, record = $5 WHERE kind = $1 AND md5(key) = md5($2) AND id = $3",
      ...[row.kind, key, row.id, record.key, JSON.stringify(record)],
    );
  }
}

async function mergeAudience(sql: Sql, agentId: string, from: Audience, to: Audience): Promise<void> {
  const [source, target] = [getDirectoryName(from), getDirectoryName(to)];
  const readTarget = async (path: string): Promise<Buffer | "directory" | undefined> => {
    const [file] = await sql<{ content: Buffer | null }>(
      `SELECT CASE WHEN path = $3 THEN content END AS content FROM files
       WHERE agent_id = $1 AND folder = $2 AND (path = $3 OR starts_with(path, $3 || '/')) LIMIT 1 FOR UPDATE`,
      ...[agentId, target, path],
    );
    return file && (file.content ?? "directory");
  };
  const listQuery = "SELECT path FROM files WHERE agent_id = $1 AND folder = $2 ORDER BY path FOR UPDATE";
  for (const { path: sourcePath } of await sql<{ path: string }>(listQuery, agentId, source)) {
    const [file] = await sql<{ content: Buffer; is_executable: boolean; written_at: number }>(
      "DELETE FROM files WHERE agent_id = $1 AND folder = $2 AND path = $3 RETURNING content, is_executable, written_at",
      ...[agentId, source, sourcePath],
    );
    const { path, content } = await planFileMerge(sourcePath, file?.content, readTarget);
    await sql(
      `INSERT INTO files (agent_id, folder, path, audience, content, is_executable, written_at, is_unindexed)
       VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (agent_id, folder, path)
       DO UPDATE SET content = $5, audience = $4, written_at = greatest(files.written_at, $7), is_unindexed = $8`,
      ...[agentId, target, path, to, content, file?.is_executable, file?.written_at, isNote(path)],
    );
  }
  await dropStreams(sql, "agent_id = $1 AND md5(audience) = md5($2) AND is_notes", agentId, from);
  await sql(
    `WITH moved AS (DELETE FROM spending WHERE agent_id = $1 AND person = $2 RETURNING *)
     INSERT INTO spending AS s (agent_id, day, person, purpose, calls, input, output, cost, unpriced)
     SELECT agent_id, day, $3, purpose, calls, input, output, cost, unpriced FROM moved
     ON CONFLICT (agent_id, day, person, purpose) DO UPDATE SET calls = s.calls + excluded.calls, input = s.input + excluded.input,
       output = s.output + excluded.output, cost = s.cost + excluded.cost, unpriced = s.unpriced + excluded.unpriced`,
    ...[agentId, from, to],
  );
}
