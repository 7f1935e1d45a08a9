import type { Clock } from "../../../platform/clock.ts";
import { ClockStepFilter } from "../../../platform/clock-step-filter.ts";
import type { Log } from "../../../platform/log.ts";
import type { Cluster, ClusterWorker, Lease } from "../../cluster.ts";
import { RUN_ID_TTL_MS } from "../../input.ts";
import type { Database, Sql } from "../database.ts";
import { getRunStates } from "../inbox.ts";
import { createRecords } from "../records.ts";
import type { JobQueue } from "./job-queue.ts";
import { getLeaseKey, type Leases } from "./leases.ts";
import type { NotificationBus } from "./notification-bus.ts";

const MAINTENANCE_INTERVAL_MS = 20_000;
const NEW_JOB_MESSAGE = { type: "job" };

export class PostgresCluster implements Cluster {
  readonly #database: Database;
  readonly #bus: NotificationBus;
  readonly #leases: Leases;
  readonly #stepFilter: ClockStepFilter;
  readonly #log: Log;
  #queue?: JobQueue;
  #startPromise?: Promise<void>;

  constructor(database: Database, bus: NotificationBus, leases: Leases, { clock, log }: { clock: Clock; log: Log }) {
    this.#database = database;
    this.#bus = bus;
    this.#leases = leases;
    this.#stepFilter = new ClockStepFilter(clock);
    this.#log = log;
  }

  startWorker(worker: ClusterWorker): Promise<void> {
    this.#startPromise = this.#startQueue(worker);
    return this.#startPromise;
  }

  /** A gateway listens before its queue has started, and an input stored in between would get no job. */
  async waitUntilReady(): Promise<void> {
    await this.#startPromise;
  }

  /** Adds the job for an input, in the input's transaction. A process without a worker runs its own inputs. */
  async enqueue(key: string, sql?: Sql): Promise<void> {
    await this.#queue?.enqueue(key, sql);
  }

  /** Call after the transaction of `enqueue` has committed. */
  notifyWorkers(): void {
    if (!this.#queue) return;
    this.#queue.requestFetch();
    this.#bus.publish(NEW_JOB_MESSAGE);
  }

  stopWorker(): void {
    this.#queue?.stopFetching();
  }

  get isLeading(): boolean {
    return this.#queue?.isLeading ?? false;
  }

  /** Only a gateway gets priority as next waiter. A CLI command or library process would go on to drain the inbox. */
  acquireClaim(key: string): Promise<string> {
    return this.#queue ? this.#leases.acquireWithPriority(key) : this.#leases.acquire(key);
  }

  hasClaimWaiter(key: string): Promise<boolean> {
    return this.#leases.hasWaiter(key);
  }

  async acquireLease(name: string, signal?: AbortSignal): Promise<Lease> {
    return this.#createLease(name, await this.#leases.acquire(getLeaseKey(name), { signal }));
  }

  async tryAcquireLease(name: string): Promise<Lease | undefined> {
    const fence = await this.#leases.tryAcquire(getLeaseKey(name));
    return fence === undefined ? undefined : this.#createLease(name, fence);
  }

  publish(message: object): void {
    this.#bus.publish(message);
  }

  subscribe(listener: (message: unknown) => void): void {
    this.#bus.subscribe(listener);
  }

  getRunStates: Cluster["getRunStates"] = (runs) => getRunStates(this.#database.query, runs);

  async close(): Promise<void> {
    await this.#queue?.close();
    this.notifyWorkers();
    await this.#bus.close();
  }

  #createLease(name: string, fence: string): Lease {
    return {
      records: createRecords(this.#database, this.#leases, (sql) =>
        this.#leases.assertHeld(sql, getLeaseKey(name), fence),
      ),
      release: () => this.#leases.release(getLeaseKey(name), fence),
    };
  }

  async #startQueue(worker: ClusterWorker): Promise<void> {
    const { JobQueue } = await import("./job-queue.ts");
    const startLeaderTasks = (signal: AbortSignal): void => {
      const timer = setInterval(() => this.#runMaintenance().catch(() => {}), MAINTENANCE_INTERVAL_MS).unref();
      signal.addEventListener("abort", () => clearInterval(timer));
      this.#runMaintenance().catch(() => {});
      worker.onLeadershipAcquired(signal);
    };
    const queue = new JobQueue(this.#database, { ...worker, onLeadershipAcquired: startLeaderTasks }, this.#log);
    this.#queue = queue;
    this.#bus.subscribe(
      (message) => (Object(message).type ?? NEW_JOB_MESSAGE.type) === NEW_JOB_MESSAGE.type && queue.requestFetch(),
    );
    // Without the lease, two concurrent first starts of pg-boss would both create its schema.
    const { release } = await this.acquireLease("queue");
    await queue
      .start()
      .finally(release)
      .catch((error: unknown) => Promise.reject(this.#database.toStorageError(error)));
  }

  async #runMaintenance(): Promise<void> {
    const { query } = this.#database;
    const now = this.#stepFilter.getExpiryTime();
    // Finds pending inputs without a job: imported, or left by a CLI command or library process that has exited.
    const unclaimedKeys = await query<{ key: string }>(
      `SELECT DISTINCT key FROM inputs WHERE input IS NOT NULL AND received_at NOT BETWEEN $1 AND $2
       AND NOT EXISTS (SELECT FROM claims WHERE id = md5(key) AND until > now())`,
      now - MAINTENANCE_INTERVAL_MS,
      now + MAINTENANCE_INTERVAL_MS,
    );
    for (const { key } of unclaimedKeys) await this.#queue?.enqueueIfAbsent(key);
    const expiredInputsQuery = "SELECT ctid FROM inputs WHERE received_at < $1 AND input IS NULL LIMIT 100000";
    await query(`DELETE FROM inputs WHERE ctid = ANY (ARRAY(${expiredInputsQuery}))`, now - RUN_ID_TTL_MS);
    await query("DELETE FROM records WHERE expires_at < $1", now);
    await query("DELETE FROM claims WHERE until < now() - interval '1 day'");
  }
}
