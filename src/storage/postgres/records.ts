import {
  type RecordChange,
  type RecordKind,
  type Records,
  SESSION_RECORD_KINDS,
  type StoredRecord,
} from "../records.ts";
import type { Pin } from "../storage.ts";
import type { Leases } from "./cluster/leases.ts";
import { type Database, escapeText, type Sql, toColumns } from "./database.ts";
import { createFencedTransaction } from "./fencing.ts";

/** `checkPrecondition` runs in the transaction of each change, before its writes. */
export function createRecords(
  database: Database,
  leases: Leases,
  checkPrecondition?: (sql: Sql) => Promise<void>,
): Records {
  const selectRecords = async <Kind extends RecordKind>(
    where: string,
    ...values: string[]
  ): Promise<StoredRecord<Kind>[]> =>
    (await database.query<{ record: string }>(`SELECT record FROM records WHERE kind = $1 ${where}`, ...values)).map(
      ({ record }) => JSON.parse(record),
    );
  return {
    list: (kind, key) =>
      key === undefined
        ? selectRecords("ORDER BY seq", kind)
        : selectRecords("AND md5(key) = md5($2) ORDER BY seq", kind, key),
    find: (kind, id) => selectRecords("AND id = $2 ORDER BY seq DESC LIMIT 20", kind, escapeText(id)),
    change: (change, fence) =>
      createFencedTransaction(database, leases)(fence, async (sql) => {
        await checkPrecondition?.(sql);
        await changeRecords(sql, change);
      }),
  };
}

export async function changeRecords(sql: Sql, { drop = [], put = [] }: RecordChange): Promise<void> {
  for (const { kind, key, id } of drop) {
    await sql(
      "DELETE FROM records WHERE kind = $1 AND md5(key) = md5($2) AND id = coalesce($3, id)",
      kind,
      key,
      id && escapeText(id),
    );
  }
  if (put.length === 0) return;
  // One statement cannot change a row twice.
  const uniqueRecords = new Map(put.map((record) => [JSON.stringify([record.kind, record.key, record.id]), record]));
  const rows = Array.from(uniqueRecords.values(), ({ expiresAt, ...record }) => [
    record.kind,
    record.key,
    escapeText(record.id),
    JSON.stringify(record),
    expiresAt,
  ]);
  await sql(
    `INSERT INTO records (kind, key, id, record, expires_at)
     SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::bigint[])
     ON CONFLICT (kind, md5(key), id) DO UPDATE SET seq = excluded.seq, record = excluded.record, expires_at = excluded.expires_at`,
    ...toColumns(rows, 5),
  );
}

/** An indexable SQL condition: `key` is in the text array `$1`. */
export const KEY_IN_LIST = "md5(key) = ANY (ARRAY(SELECT md5(unnest($1::text[]))))";

export async function dropSessionRecords(sql: Sql, keys: readonly string[]): Promise<void> {
  await sql(`DELETE FROM records WHERE kind = ANY ($2) AND ${KEY_IN_LIST}`, keys, SESSION_RECORD_KINDS);
}

export async function readPins(sql: Sql, key: string): Promise<Pin[]> {
  const [row] = await sql<{ pins: string }>("SELECT pins FROM pins WHERE md5(key) = md5($1)", key);
  return JSON.parse(row?.pins ?? "[]");
}

export async function savePins(sql: Sql, key: string, pins: readonly Pin[]): Promise<void> {
  if (pins.length === 0) await sql("DELETE FROM pins WHERE md5(key) = md5($1)", key);
  else
    await sql(
      "INSERT INTO pins VALUES ($1, $2) ON CONFLICT (md5(key)) DO UPDATE SET pins = $2",
      key,
      JSON.stringify(pins),
    );
}
