import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { LRUCache } from "lru-cache";
import { StaleWriteError } from "../../fence.ts";
import { StorageInterruptedError } from "../../interrupted-error.ts";
import type { Sql } from "../database.ts";

const LEASE_EXPIRY = "now() + interval '10 seconds'";
/** An expiry beyond one minute was written before the server's clock was set back. */
const IS_UNEXPIRED = "claims.until BETWEEN now() AND now() + interval '1 minute'";
const RENEW_INTERVAL_MS = 3000;
const MAX_BACKOFF_MS = 200;

/**
 * Exclusive leases on session keys and named tasks. An expired lease can be taken over, which changes its fencing token
 * (`fence`). Every write checks the token, so a process that resumes after a pause cannot append.
 */
export class Leases {
  readonly #sql: Sql;
  /** The leases that this process holds. */
  readonly #keyByFence = new Map<string, string>();
  /** Fences whose release failed, by key. Other processes wait for them to expire; this one can reacquire at once. */
  readonly #unreleasedFences = new LRUCache<string, string>({ max: 10_000 });
  readonly #timer: NodeJS.Timeout;
  #isClosed = false;

  constructor(sql: Sql) {
    this.#sql = sql;
    this.#timer = setInterval(() => this.#renewLeases(), RENEW_INTERVAL_MS).unref();
  }

  /** Returns the fence, or undefined if `key` is held or another process is its next waiter. */
  async tryAcquire(key: string, { isNext = false } = {}): Promise<string | undefined> {
    if (this.#isClosed) throw new StorageInterruptedError("Tidemark is shutting down.");
    const fence = randomUUID();
    const rows = await this.#sql(
      `INSERT INTO claims SELECT md5($1), $2, ${LEASE_EXPIRY} WHERE NOT EXISTS (SELECT FROM claims WHERE id = md5($4) AND ${IS_UNEXPIRED})
       ON CONFLICT (id) DO UPDATE SET fence = $2, until = excluded.until WHERE NOT (${IS_UNEXPIRED}) OR claims.fence = $3 RETURNING 1`,
      ...[key, fence, this.#unreleasedFences.get(key), isNext ? null : getWaiterLeaseKey(key)],
    );
    if (rows.length === 0) return undefined;
    this.#keyByFence.set(fence, key);
    return fence;
  }

  /** Waits until `key` is free, and returns the fence. */
  async acquire(key: string, { signal, isNext }: { signal?: AbortSignal; isNext?: boolean } = {}): Promise<string> {
    for (let backoffMs = 2; ; backoffMs = Math.min(MAX_BACKOFF_MS, backoffMs * 2)) {
      const fence = await this.tryAcquire(key, { isNext });
      if (fence) return fence;
      await sleep(backoffMs);
      signal?.throwIfAborted();
    }
  }

  /** Like `acquire`, but registers as next waiter, which the holder can detect and cannot overtake. */
  async acquireWithPriority(key: string): Promise<string> {
    const fence = await this.tryAcquire(key);
    if (fence) return fence;
    const waiterFence = await this.acquire(getWaiterLeaseKey(key));
    return this.acquire(key, { isNext: true }).finally(() => this.release(getWaiterLeaseKey(key), waiterFence));
  }

  async hasWaiter(key: string): Promise<boolean> {
    return (
      (await this.#sql(`SELECT FROM claims WHERE id = md5($1) AND ${IS_UNEXPIRED}`, getWaiterLeaseKey(key))).length > 0
    );
  }

  /** Throws unless `fence` is current, and blocks any takeover until the transaction of `sql` ends. */
  async assertHeld(sql: Sql, key: string, fence = this.#findFence(key)): Promise<void> {
    const rows = await sql("SELECT FROM claims WHERE id = md5($1) AND fence = $2 FOR UPDATE", key, fence);
    if (rows.length === 0)
      throw new StaleWriteError(`Write rejected: this gateway has lost its claim to ${key.trim()}.`);
  }

  async release(key: string, fence: string): Promise<void> {
    this.#keyByFence.delete(fence);
    await this.#sql("DELETE FROM claims WHERE id = md5($1) AND fence = $2", key, fence).catch(() =>
      this.#unreleasedFences.set(key, fence),
    );
  }

  /** Releases all held leases, so that no process waits for them to expire. */
  async close(): Promise<void> {
    this.#isClosed = true;
    clearInterval(this.#timer);
    if (this.#keyByFence.size > 0)
      await this.#sql("DELETE FROM claims WHERE fence = ANY ($1)", [...this.#keyByFence.keys()]);
  }

  #findFence(key: string): string | undefined {
    return this.#keyByFence.entries().find(([, heldKey]) => heldKey === key)?.[0];
  }

  #renewLeases(): void {
    if (this.#keyByFence.size === 0) return;
    // A locked row belongs to a write in progress, and is renewed in the next interval.
    const heldLeasesQuery = "SELECT id FROM claims WHERE fence = ANY ($1) FOR UPDATE SKIP LOCKED";
    this.#sql(`UPDATE claims SET until = ${LEASE_EXPIRY} WHERE id IN (${heldLeasesQuery})`, [
      ...this.#keyByFence.keys(),
    ]).catch(() => {});
  }
}

/** The key under which a named lease is stored. No session key begins with a space. */
export function getLeaseKey(name: string): string {
  return ` ${name}`;
}

/** Waiter priority is also a lease, so it expires if the waiting process dies. */
function getWaiterLeaseKey(key: string): string {
  return ` next ${key}`;
}
