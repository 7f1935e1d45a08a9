import type { InboxItem, Input, Outcome, RunCompletion } from "../input.ts";
import type { AcceptResult } from "../storage.ts";
import { escapeText, type Sql, toColumns } from "./database.ts";

/** Must be called inside a transaction. */
export async function addInput(sql: Sql, key: string, input: Input, maxPending: number): Promise<AcceptResult> {
  // Serialises the inserts of a key, so that inputs become visible in `seq` order.
  await sql("SELECT pg_advisory_xact_lock(hashtextextended($1, 1))", key);
  const [row] = await sql<{ is_added: boolean; is_known: boolean; outcome: string | null }>(
    `WITH known AS (SELECT outcome FROM inputs WHERE md5(key) = md5($1) AND run_id = $2),
     added AS (
       INSERT INTO inputs (key, run_id, received_at, input) SELECT $1, $2, $3, $4
       WHERE NOT EXISTS (SELECT FROM known)
         AND (SELECT count(*) FROM inputs WHERE md5(key) = md5($1) AND input IS NOT NULL AND outcome IS NULL) < $5
       RETURNING 1)
     SELECT EXISTS (SELECT FROM added) AS is_added, EXISTS (SELECT FROM known) AS is_known, (SELECT outcome FROM known)`,
    ...[key, escapeText(input.runId), input.receivedAt, JSON.stringify(input), maxPending],
  );
  if (row?.is_known) return { status: "repeat", outcome: parseOutcome(row) };
  return { status: row?.is_added ? "accepted" : "full" };
}

export async function listInbox(sql: Sql, key: string): Promise<InboxItem[]> {
  const rows = await sql<{ input: string; outcome: string | null }>(
    "SELECT input, outcome FROM inputs WHERE md5(key) = md5($1) AND input IS NOT NULL ORDER BY seq",
    key,
  );
  return rows.map((row) => ({ input: JSON.parse(row.input), outcome: parseOutcome(row) }));
}

export async function listPendingKeys(sql: Sql): Promise<string[]> {
  const rows = await sql<{ key: string }>(
    "SELECT key FROM inputs WHERE input IS NOT NULL GROUP BY key ORDER BY min(seq)",
  );
  return rows.map(({ key }) => key);
}

export async function countPendingInputs(sql: Sql): Promise<number> {
  const [row] = await sql<{ count: number }>("SELECT count(*) FROM inputs WHERE input IS NOT NULL");
  return row?.count ?? 0;
}

export async function getRunStates(
  sql: Sql,
  runs: readonly { key: string; runId: string }[],
): Promise<(Outcome | "open" | undefined)[]> {
  const rows = await sql<{ outcome: string | null }>(
    `SELECT (SELECT coalesce(outcome, '"open"') AS outcome FROM inputs WHERE md5(inputs.key) = md5(run.key) AND run_id = run.id)
     FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS run (key, id, ordinal) ORDER BY ordinal`,
    ...toColumns(
      runs.map(({ key, runId }) => [key, escapeText(runId)]),
      2,
    ),
  );
  return rows.map(parseOutcome);
}

/** A run's first outcome is never overwritten. */
export async function completeRuns(
  sql: Sql,
  key: string,
  completions: readonly RunCompletion[],
  { keepInput }: { keepInput: boolean },
): Promise<void> {
  for (const { runId, outcome } of completions) {
    await sql(
      `UPDATE inputs SET outcome = coalesce(outcome, $3), input = CASE WHEN $4 THEN input END
       WHERE md5(key) = md5($1) AND run_id = $2`,
      ...[key, escapeText(runId), JSON.stringify(outcome), keepInput],
    );
  }
}

function parseOutcome({ outcome }: { outcome: string | null }): Outcome | undefined {
  return outcome === null ? undefined : JSON.parse(outcome);
}
