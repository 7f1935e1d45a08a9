import { parseObject } from "../../platform/record.ts";
import { type Fence, StaleWriteError } from "../fence.ts";
import { getLeaseKey, type Leases } from "./cluster/leases.ts";
import { type Database, escapeText, type Sql } from "./database.ts";

/** Advisory locks span the database, so the lock id includes the schema. */
const ERASURE_LOCK_ID = "hashtextextended('erasure ' || current_schema(), 3)";

/** Waits for the fenced writes in progress, and blocks new ones until the transaction ends. */
export async function lockForErasure(sql: Sql): Promise<void> {
  await sql(`SELECT pg_advisory_xact_lock(${ERASURE_LOCK_ID})`);
}

/** Orders the transaction wholly before or wholly after any erasure. */
export async function blockErasure(sql: Sql): Promise<void> {
  await sql(`SELECT pg_advisory_xact_lock_shared(${ERASURE_LOCK_ID})`);
}

export type FencedTransaction = <T>(fence: Fence | undefined, write: (sql: Sql) => Promise<T>) => Promise<T>;

export function createFencedTransaction(database: Database, leases: Leases): FencedTransaction {
  return (fence, write) =>
    database.transaction(async (sql) => {
      if (fence) await checkFence(sql, leases, fence);
      return write(sql);
    });
}

/** Throws `StaleWriteError` unless every precondition of `fence` holds. */
export async function checkFence(sql: Sql, leases: Leases, fence: Fence): Promise<void> {
  const { claimedKey, leaseName, session, run, record } = fence;
  await blockErasure(sql);
  if (claimedKey !== undefined) await leases.assertHeld(sql, claimedKey);
  if (leaseName !== undefined) await leases.assertHeld(sql, getLeaseKey(leaseName));
  if (session && !(await hasSession(sql, session)))
    throw new StaleWriteError(`Write rejected: session ${session.sessionId} has been erased.`);
  if (run) {
    const rows = await sql(
      "SELECT FROM inputs WHERE md5(key) = md5($1) AND run_id = $2",
      run.key,
      escapeText(run.runId),
    );
    if (rows.length === 0) throw new StaleWriteError("Write rejected: the fenced run has been erased.");
  }
  if (record) {
    const query = "SELECT FROM records WHERE kind = $1 AND md5(key) = md5($2) AND id = $3 FOR KEY SHARE";
    const rows = await sql(query, record.kind, record.key, escapeText(record.id));
    if (rows.length === 0)
      throw new StaleWriteError(`Write rejected: the fenced ${record.kind} record has been deleted.`);
  }
}

/** The header of an imported transcript may have another id than its row, so both are searched. */
async function hasSession(sql: Sql, { key, sessionId }: Required<Fence>["session"]): Promise<boolean> {
  const rows = await sql<{ json: string; id_field: string }>(
    `SELECT row AS json, 'sessionId' AS id_field FROM sessions WHERE md5(key) = md5($1)
     UNION ALL SELECT header, 'id' FROM transcripts WHERE md5(key) = md5($1) AND header IS NOT NULL`,
    key,
  );
  return rows.some(({ json, id_field }) => parseObject(json)?.[id_field] === sessionId);
}
