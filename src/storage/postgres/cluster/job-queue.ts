import { hash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { type Job, PgBoss } from "pg-boss";
import { describeError } from "../../../platform/error.ts";
import type { Log } from "../../../platform/log.ts";
import type { ClusterWorker } from "../../cluster.ts";
import type { Database, Sql } from "../database.ts";
import { ensureSchema } from "../schema.ts";

/** A job only schedules its key. The inbox defines the work and its order, so a job can safely run twice. */
const TURN_QUEUE = "turns";
/** Holds at most one job, which never completes. The gateway that has it is the leader. */
const LEADER_QUEUE = "lead";

// A permanently failed job would block its key, so retries are unlimited. pg-boss allows no shorter heartbeat.
const QUEUE_OPTIONS = { heartbeatSeconds: 10, retryLimit: 2_000_000_000, expireInSeconds: 14 * 86_400 - 1 };
type TurnJob = Job<{ key: string; isLeftOver?: true }>;

const POLL_INTERVAL_MS = 250;
/** How often a gateway at full capacity checks it again. The check does not query the database. */
const CAPACITY_POLL_INTERVAL_MS = 10;
const HEARTBEAT_INTERVAL_MS = 2500;
/** Shorter than `heartbeatSeconds`, so that a disconnected leader stops before the next one starts. */
const LEADERSHIP_TTL_MS = 8000;
const MAX_BATCH_SIZE = 100;
const SLOW_FETCH_MS = 100;
const ANALYZE_INTERVAL_MS = 10_000;

/** Distributes session keys among gateways through pg-boss. */
export class JobQueue {
  readonly #database: Database;
  readonly #schema: string;
  readonly #boss: PgBoss;
  readonly #worker: ClusterWorker;
  readonly #activeJobs = new Set<TurnJob>();
  /** Jobs to requeue once the database is reachable. */
  readonly #failedJobs = new Set<TurnJob>();
  readonly #timers: NodeJS.Timeout[] = [];
  #leadership?: { job: Job; controller: AbortController; timer: NodeJS.Timeout; expiresAt: number };
  #fetchPromise?: Promise<void>;
  #shouldFetch = false;
  #isStopped = false;
  #nextAnalyzeAt = 0;
  #heartbeatPromise: Promise<unknown> = Promise.resolve();

  constructor(database: Database, worker: ClusterWorker, log: Log) {
    this.#database = database;
    this.#schema = `${database.schema}_jobs`;
    this.#worker = worker;
    this.#boss = new PgBoss({
      db: database.pgBossAdapter,
      schema: this.#schema,
      createSchema: false,
      schedule: false,
      superviseIntervalSeconds: 1,
      monitorIntervalSeconds: 1,
    });
    let lastError: string | undefined;
    this.#boss.on("error", (error) => {
      if (describeError(error) !== lastError && !this.#isStopped)
        log.warn({}, `Job queue error: ${describeError(error)}`);
      lastError = describeError(error);
    });
  }

  async start(): Promise<void> {
    await ensureSchema(this.#database.query, this.#schema);
    await this.#boss.start();
    await this.#boss.createQueue(TURN_QUEUE, { ...QUEUE_OPTIONS, policy: "key_strict_fifo" });
    await this.#boss.createQueue(LEADER_QUEUE, { ...QUEUE_OPTIONS, policy: "exclusive" });
    this.#timers.push(
      setInterval(() => this.requestFetch(), POLL_INTERVAL_MS),
      setInterval(() => this.#sendHeartbeats(), HEARTBEAT_INTERVAL_MS),
    );
    this.requestFetch();
    this.#sendHeartbeats();
    await this.#heartbeatPromise;
  }

  get isLeading(): boolean {
    return this.#leadership?.controller.signal.aborted === false && performance.now() < this.#leadership.expiresAt;
  }

  /** If `sql` is set, the job is added in that transaction. */
  async enqueue(key: string, sql?: Sql): Promise<void> {
    await this.#boss.send(
      TURN_QUEUE,
      { key },
      { singletonKey: hash("sha1", key), db: sql && createPgBossAdapter(sql) },
    );
  }

  async enqueueIfAbsent(key: string): Promise<void> {
    const singletonKey = hash("sha1", key);
    if ((await this.#boss.findJobs(TURN_QUEUE, { key: singletonKey, limit: 1 })).length === 0)
      await this.#boss.send(TURN_QUEUE, { key, isLeftOver: true }, { singletonKey });
  }

  /** Fetches jobs up to the worker's capacity. */
  requestFetch(): void {
    this.#shouldFetch = true;
    this.#fetchPromise ??= this.#fetchJobs();
  }

  stopFetching(): void {
    this.#isStopped = true;
  }

  /** Requeues unfinished jobs immediately, so that no gateway waits for their heartbeat to expire. */
  async close(): Promise<void> {
    this.stopFetching();
    this.#leadership?.controller.abort();
    for (const timer of this.#timers) clearInterval(timer);
    await Promise.all([this.#fetchPromise, this.#heartbeatPromise]);
    for (const job of this.#activeJobs) this.#failedJobs.add(job);
    await this.#requeueFailedJobs();
    if (this.#leadership) await this.#boss.deleteJob(LEADER_QUEUE, this.#leadership.job).catch(() => {});
    await this.#boss.stop({ graceful: false });
  }

  async #fetchJobs(): Promise<void> {
    await new Promise(setImmediate);
    while (this.#shouldFetch && !this.#isStopped) {
      const batchSize = Math.min(MAX_BATCH_SIZE, this.#worker.getCapacity());
      if (batchSize <= 0) {
        await sleep(CAPACITY_POLL_INTERVAL_MS);
        continue;
      }
      this.#shouldFetch = false;
      await this.#requeueFailedJobs();
      const startedAt = performance.now();
      const jobs = await this.#boss.fetch<TurnJob["data"]>(TURN_QUEUE, { batchSize }).catch(() => []);
      // `stopFetching` may have been called during the fetch, which can then return jobs added after that call.
      if (this.#isStopped) {
        for (const job of jobs) this.#failedJobs.add(job);
        await this.#requeueFailedJobs();
        break;
      }
      for (const job of jobs) void this.#processJob(job);
      if (performance.now() - startedAt > SLOW_FETCH_MS) await this.#analyzeJobTable().catch(() => {});
      this.#shouldFetch ||= jobs.length === batchSize;
    }
    this.#fetchPromise = undefined;
  }

  /** While the planner's statistics show a nearly empty table, as is usual, a fetch is quadratic in the backlog. */
  async #analyzeJobTable(): Promise<void> {
    if (performance.now() < this.#nextAnalyzeAt) return;
    this.#nextAnalyzeAt = performance.now() + ANALYZE_INTERVAL_MS;
    const queue = await this.#boss.getQueue(TURN_QUEUE);
    await this.#database.query(`ANALYZE (SKIP_LOCKED) "${this.#schema}"."${queue?.table}"`);
  }

  async #processJob(job: TurnJob): Promise<void> {
    this.#activeJobs.add(job);
    try {
      await this.#worker.processKey(job.data.key, job.retryCount > 0 || job.data.isLeftOver === true);
      await this.#boss.deleteJob(TURN_QUEUE, job);
      // The key's next job could not be fetched until now.
      this.requestFetch();
    } catch {
      this.#failedJobs.add(job);
    }
    this.#activeJobs.delete(job);
  }

  async #requeueFailedJobs(): Promise<void> {
    const jobs = [...this.#failedJobs];
    if (jobs.length === 0) return;
    await this.#boss.fail(TURN_QUEUE, jobs).then(
      () => jobs.map((job) => this.#failedJobs.delete(job)),
      () => {},
    );
  }

  #sendHeartbeats(): void {
    const jobs = [...this.#activeJobs];
    this.#heartbeatPromise = Promise.allSettled([
      jobs.length > 0 && this.#boss.touch(TURN_QUEUE, jobs),
      this.#maintainLeadership(),
    ]);
  }

  async #maintainLeadership(): Promise<void> {
    const leadership = this.#leadership;
    // Computed before the query, because the process may be paused before it reads the result.
    const expiresAt = performance.now() + LEADERSHIP_TTL_MS;
    if (leadership && !leadership.controller.signal.aborted) {
      const { affected } = (await this.#boss.touch(LEADER_QUEUE, leadership.job)) as { affected: number };
      if (affected === 0) return leadership.controller.abort();
      leadership.expiresAt = expiresAt;
      return void leadership.timer.refresh();
    }
    if (this.#isStopped) return;
    this.#leadership = undefined;
    await this.#boss.send(LEADER_QUEUE);
    const [job] = await this.#boss.fetch<object>(LEADER_QUEUE);
    if (!job) return;
    const controller = new AbortController();
    this.#leadership = {
      job,
      controller,
      expiresAt,
      timer: setTimeout(() => controller.abort(), LEADERSHIP_TTL_MS).unref(),
    };
    if (!this.#isStopped) this.#worker.onLeadershipAcquired(controller.signal);
  }
}

function createPgBossAdapter(sql: Sql): { executeSql(text: string, values?: unknown[]): Promise<{ rows: unknown[] }> } {
  return { executeSql: async (text, values = []) => ({ rows: await sql(text, ...values) }) };
}
