import { hash, randomUUID } from "node:crypto";
import type { Clock } from "../../platform/clock.ts";
import type { Spending, UsageAmount } from "../spending.ts";
import { type Database, type Sql, toColumns } from "./database.ts";
import { blockErasure } from "./fencing.ts";

const FLUSH_DELAY_MS = 1000;
const MAX_CLOCK_SKEW_MS = 60_000;

type PendingAmount = Required<Parameters<Spending["add"]>[0]> & UsageAmount;

/** Every turn updates the same few rows, so amounts are buffered and written once a second. */
export class PostgresSpending implements Spending {
  readonly #database: Database;
  readonly #clock: Clock;
  #pendingAmounts: PendingAmount[] = [];
  #flushPromise: Promise<void> = Promise.resolve();
  #timer?: NodeJS.Timeout;

  constructor(database: Database, clock: Clock) {
    this.#database = database;
    this.#clock = clock;
  }

  add: Spending["add"] = ({ person = "", requestedAt = this.#clock.now(), ...target }, amount) => {
    this.#pendingAmounts.push({ ...target, person, requestedAt, ...amount });
    // The timer is not unref'd: a program that exits without `close` must still store its last amounts.
    this.#timer ??= setTimeout(() => this.flush().catch(() => {}), FLUSH_DELAY_MS);
  };

  getTotals: Spending["getTotals"] = async ({ period, agentId, person }) => {
    await this.flush();
    return this.#database.query(
      `SELECT purpose, sum(calls) AS calls, sum(input) AS "inputTokens", sum(output) AS "outputTokens", sum(cost) AS "costUsd",
         sum(unpriced) AS "unpricedCalls"
       FROM spending WHERE agent_id = $1 AND day BETWEEN $2 AND $2 || '~' AND person = coalesce($3, person)
       GROUP BY purpose ORDER BY purpose`,
      ...[agentId, period, person],
    );
  };

  /** Amounts that cannot be written are retried by the next flush. */
  flush(): Promise<void> {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    const writePending = async (): Promise<void> => {
      const rows = this.#pendingAmounts.splice(0);
      if (rows.length === 0) return;
      await this.#database
        .transaction((sql) => addSpending(sql, rows, this.#clock.now()))
        .catch((error: unknown) => {
          this.#pendingAmounts = rows.concat(this.#pendingAmounts);
          throw error;
        });
    };
    this.#flushPromise = this.#flushPromise.then(writePending, writePending);
    return this.#flushPromise;
  }
}

/** Replaces each person by a random id, so that the agent's totals stay correct. Call under `lockForErasure`. */
export async function anonymizeSpending(sql: Sql, people: readonly string[], now: number): Promise<void> {
  for (const person of people) {
    await sql("UPDATE spending SET person = $2 WHERE person = $1", person, randomUUID());
    await sql(
      "INSERT INTO erasures VALUES ($1, $2) ON CONFLICT (bucket) DO UPDATE SET erased_at = $2",
      getErasureBucket(person),
      now,
    );
  }
}

function getErasureBucket(person: string): number {
  return hash("sha256", person, "buffer").readUInt16BE();
}

/** Rows are locked in one order, so two gateways cannot deadlock. */
async function addSpending(sql: Sql, amounts: readonly PendingAmount[], now: number): Promise<void> {
  await blockErasure(sql);
  // An erasure time in the future comes from a wrong clock, and would exempt the bucket from per-person caps.
  const erasures = await sql<{ bucket: number; erased_at: number }>(
    "SELECT bucket, erased_at FROM erasures WHERE bucket = ANY ($1) AND erased_at <= $2",
    amounts.map(({ person }) => getErasureBucket(person)),
    now + MAX_CLOCK_SKEW_MS,
  );
  const erasedAtByBucket = new Map(erasures.map(({ bucket, erased_at }) => [bucket, erased_at]));
  const rows = amounts.map(({ agentId, day, person, purpose, requestedAt, ...amount }) => {
    const isErased = requestedAt <= (erasedAtByBucket.get(getErasureBucket(person)) ?? Number.NEGATIVE_INFINITY);
    return [
      ...[agentId, day, isErased ? "" : person, purpose, amount.calls],
      ...[Math.round(amount.inputTokens), Math.round(amount.outputTokens), amount.costUsd, amount.unpricedCalls],
    ];
  });
  await sql(
    `INSERT INTO spending AS old SELECT a, d, p, u, sum(calls), sum(input), sum(output), sum(cost), sum(unpriced)
     FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::bigint[], $6::bigint[], $7::bigint[], $8::float8[], $9::bigint[])
       AS new (a, d, p, u, calls, input, output, cost, unpriced) GROUP BY a, d, p, u ORDER BY a, d, p, u
     ON CONFLICT (agent_id, day, person, purpose) DO UPDATE SET calls = old.calls + excluded.calls, input = old.input + excluded.input,
       output = old.output + excluded.output, cost = old.cost + excluded.cost, unpriced = old.unpriced + excluded.unpriced`,
    ...toColumns(rows, 9),
  );
}
