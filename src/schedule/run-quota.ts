import type { Config } from "../config/config.ts";
import type { Clock } from "../platform/clock.ts";
import { DAY_MS } from "../platform/clock.ts";
import { createInputError } from "../platform/error.ts";
import { KeyedMutex } from "../platform/keyed-mutex.ts";
import { sum } from "../platform/record.ts";
import { getPersonId } from "../sessions/person-id.ts";
import type { RecordStore } from "../storage/storage.ts";
import { getJobSessionKey, type Job } from "./job.ts";
import { getJobFence, type RunResult } from "./run-job.ts";
import { getNextRunTime } from "./schedule.ts";

export interface RunQuotaDependencies {
  config: Config;
  storage: RecordStore;
  clock: Clock;
}

/** Enforces `cron.maxRunsPerPersonPerDay` over a sliding window of 24 hours. */
export class RunQuota {
  readonly #dependencies: RunQuotaDependencies;
  readonly #mutex = new KeyedMutex();

  constructor(dependencies: RunQuotaDependencies) {
    this.#dependencies = dependencies;
  }

  /**
   * Counts `runId` once against the quota of the job's creator. If the quota is exhausted, returns the result to log
   * and the time at which it next allows a run.
   */
  async reserveRun(job: Job, runId: string): Promise<{ result: RunResult; retryAtMs: number } | undefined> {
    const { config, storage, clock } = this.#dependencies;
    const key = getLimitedPersonId(config, job);
    if (key === undefined) return undefined;
    return this.#mutex.run(key, async () => {
      const now = clock.now();
      const runs = await storage.records.list("scheduledRun", key);
      if (runs.some(({ id }) => id === runId)) return undefined;
      const { counted: recentRuns = [], expired: expiredRuns } = Object.groupBy(runs, ({ value }) =>
        Math.abs(now - value.startedAt) < DAY_MS ? "counted" : "expired",
      );
      const limit = config.cron.maxRunsPerPersonPerDay;
      if (recentRuns.length >= limit) {
        const error = `Its creator has had ${recentRuns.length} scheduled runs in 24 hours, and cron.maxRunsPerPersonPerDay is ${limit}.`;
        return {
          result: {
            status: "skipped",
            error,
            sessionKey: getJobSessionKey(config, job),
            deliveryStatus: "not-delivered",
          },
          retryAtMs: Math.min(now, recentRuns[0]?.value.startedAt ?? now) + DAY_MS,
        };
      }
      const run = { kind: "scheduledRun", key, id: runId, value: { startedAt: now }, expiresAt: now + DAY_MS } as const;
      await storage.records.change({ drop: expiredRuns, put: [run] }, getJobFence(job));
      return undefined;
    });
  }

  /** Throws if the creator's jobs, with `newJob`, would exceed the quota in the 24 hours from its first run. */
  checkNewJob(newJob: Job, existingJobs: readonly Job[]): void {
    const { config, clock } = this.#dependencies;
    const personId = getLimitedPersonId(config, newJob);
    if (personId === undefined) return;
    const limit = config.cron.maxRunsPerPersonPerDay;
    const windowStart = this.#getNextTime(newJob, clock.now()) ?? clock.now();
    const jobs = [newJob, ...existingJobs.filter((job) => job.enabled && getLimitedPersonId(config, job) === personId)];
    const runCount = sum(
      jobs,
      (job) =>
        this.#iterateRunTimes(job, windowStart)
          .take(limit + 1)
          .toArray().length,
    );
    if (runCount > limit) {
      throw createInputError(
        `The job was not saved: with it, your jobs in all chats would run more than ${limit} times in 24 hours (cron.maxRunsPerPersonPerDay). Use a longer interval, or cancel another job.`,
      );
    }
  }

  /** Deletes the run counts of a person, given as an identity or a link name. */
  async erasePerson(person: string): Promise<void> {
    const { config, storage } = this.#dependencies;
    // Records from before an identity was linked have that identity as their key.
    const runs = await storage.records.list("scheduledRun");
    await storage.records.change({
      drop: runs.filter(({ key }) => getPersonId(config, key) === getPersonId(config, person)),
    });
  }

  *#iterateRunTimes(job: Job, windowStart: number): Generator<number> {
    for (let previousTime = windowStart - 1; ;) {
      const time = this.#getNextTime(job, previousTime);
      if (time === undefined || time <= previousTime || time >= windowStart + DAY_MS) return;
      yield time;
      previousTime = time;
    }
  }

  #getNextTime(job: Job, afterMs: number): number | undefined {
    return getNextRunTime(job, afterMs, this.#dependencies.config.agents.get(job.agentId)?.userTimezone);
  }
}

/** Undefined for a job of the operator or of an owner, which has no quota. */
function getLimitedPersonId(config: Config, { askedBy }: Job): string | undefined {
  return !askedBy || config.session.owners.includes(askedBy) ? undefined : getPersonId(config, askedBy);
}
