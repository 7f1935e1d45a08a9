import type { Audience } from "../../transcript/entry.ts";
import { checkExportSize } from "../shared/export-limit.ts";
import { selectUserData, type UserDataIndex } from "../shared/user-data.ts";
import type { AudienceSelector, ExportedFile, UserData } from "../storage.ts";
import type { Database, Sql } from "./database.ts";
import { getDirectoryName } from "./directory.ts";
import { lockForErasure } from "./fencing.ts";
import { KEY_IN_LIST } from "./records.ts";
import { dropStreams } from "./search/streams.ts";
import { anonymizeSpending } from "./spending.ts";
import { formatFileName, NAME_COLUMNS, type TranscriptName } from "./transcripts.ts";

type StoredTranscript = TranscriptName & { id: number; agent_id: string; key: string; audience: Audience | null };

export async function findUserData(
  sql: Sql,
  selector: AudienceSelector,
): Promise<Omit<UserData, "sessions"> & { keys: string[] }> {
  const { keys, audiences, transcripts } = await selectStoredData(sql, selector);
  const files = await sql<{ agent_id: string; path: string; content: Buffer }>(
    "SELECT agent_id, path, content FROM files WHERE folder = ANY ($1)",
    audiences.map(getDirectoryName),
  );
  const readTranscript = async (id: number): Promise<string> => {
    const [transcript] = await sql<{ bytes: number }>("SELECT bytes FROM transcripts WHERE id = $1", id);
    checkExportSize(transcript?.bytes ?? 0);
    const lines = await sql<{ line: string }>("SELECT line FROM lines WHERE transcript = $1 ORDER BY position", id);
    return lines.map(({ line }) => `${line}\n`).join("");
  };
  return {
    keys,
    transcripts: transcripts.map(
      (row): ExportedFile => ({ agentId: row.agent_id, name: formatFileName(row), read: () => readTranscript(row.id) }),
    ),
    files: files.map(
      ({ agent_id, path, content }): ExportedFile => ({
        agentId: agent_id,
        name: path,
        read: async () => String(content),
      }),
    ),
  };
}

export async function eraseUserData(database: Database, selector: AudienceSelector, now: number): Promise<void> {
  await database.transaction(async (sql) => {
    await lockForErasure(sql);
    let selection = await selectStoredData(sql, selector);
    // Until its claim is revoked, another gateway can add a transcript or a sub-agent.
    for (let revokedKeys = new Set<string>(); selection.keys.some((key) => !revokedKeys.has(key));) {
      revokedKeys = new Set(selection.keys);
      await revokeClaims(sql, selection.keys);
      selection = await selectStoredData(sql, selector);
    }
    const { keys, audiences, transcripts } = selection;
    await removeKeys(sql, keys);
    await removeQueueJobs(sql, database.schema, keys);
    // Transcripts of other audiences stay, but must not become the history of a later session with the same key.
    await sql(`UPDATE transcripts SET is_linked = false WHERE ${KEY_IN_LIST}`, keys);
    await sql(
      "DELETE FROM transcripts WHERE id = ANY ($1)",
      transcripts.map(({ id }) => id),
    );
    await sql("DELETE FROM files WHERE folder = ANY ($1)", audiences.map(getDirectoryName));
    await dropStreams(sql, "audience = ANY ($1)", audiences);
    await anonymizeSpending(sql, audiences, now);
  });
}

/** Ends the claims to `keys`. The inserted rows block new claims until the transaction ends. */
async function revokeClaims(sql: Sql, keys: readonly string[]): Promise<void> {
  await sql(
    `INSERT INTO claims SELECT md5(key), gen_random_uuid(), now() FROM unnest($1::text[]) AS key
     ON CONFLICT (id) DO UPDATE SET fence = excluded.fence`,
    keys,
  );
  await sql("DELETE FROM claims WHERE id = ANY (ARRAY(SELECT md5(unnest($1::text[]))))", keys);
}

/** A pg-boss job contains its session key. The table exists once a gateway has started. */
async function removeQueueJobs(sql: Sql, schema: string, keys: readonly string[]): Promise<void> {
  const table = `"${schema}_jobs".job`;
  const tables = await sql("SELECT WHERE to_regclass($1) IS NOT NULL", table);
  if (tables.length > 0) await sql(`DELETE FROM ${table} WHERE data ->> 'key' = ANY ($1)`, keys);
}

/** Revokes the claims first, so that a turn on another gateway cannot write afterwards. */
export async function removeKeys(sql: Sql, keys: readonly string[]): Promise<void> {
  await revokeClaims(sql, keys);
  for (const table of ["inputs", "pins", "records", "sessions"])
    await sql(`DELETE FROM ${table} WHERE ${KEY_IN_LIST}`, keys);
  await dropStreams(sql, `NOT is_notes AND ${KEY_IN_LIST}`, keys);
}

export async function listAllKeys(sql: Sql): Promise<string[]> {
  const query =
    "SELECT key FROM sessions UNION SELECT key FROM inputs UNION SELECT key FROM pins UNION SELECT key FROM records";
  return (await sql<{ key: string }>(query)).map(({ key }) => key);
}

async function selectStoredData(sql: Sql, selector: AudienceSelector): Promise<UserDataIndex<StoredTranscript>> {
  const audiences = await sql<{ audience: Audience }>(
    "SELECT person AS audience FROM spending UNION SELECT audience FROM files WHERE audience IS NOT NULL",
  );
  return selectUserData(selector, {
    keys: await listAllKeys(sql),
    audiences: audiences.map(({ audience }) => audience),
    transcripts: await sql<StoredTranscript>(
      `SELECT id, agent_id, ${NAME_COLUMNS}, key, audience FROM transcripts WHERE key IS NOT NULL`,
    ),
  });
}
