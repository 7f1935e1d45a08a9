import type { Catalog } from "../models/catalog.ts";
import { createInputError, describeError } from "../platform/error.ts";
import { isRecord } from "../platform/record.ts";
import { RunAbortedError } from "../queue/run-outcome.ts";
import type { SessionQueueRegistry } from "../queue/session-queue-registry.ts";
import type { Fence } from "../storage/fence.ts";
import type { JobState } from "../storage/records.ts";
import { checkJob, getJobSessionKey, type Job, type JobDraft } from "./job.ts";
import { JobFile, type JobFileContents } from "./job-file.ts";
import { parseTime } from "./schedule.ts";
import type { SchedulerDependencies } from "./scheduler.ts";
import { type LoggedRun, Scheduler } from "./scheduler.ts";

export type ListedJob = Job & {
  state: Omit<JobState, "schedule" | "running" | "scheduledAtMs" | "clockEpoch"> & { runningAtMs?: number };
};

/** Allows for the delay between a client computing "now" and this check. */
const PAST_TOLERANCE_MS = 60_000;

export interface CronDependencies extends SchedulerDependencies {
  queues: Pick<SessionQueueRegistry, "accept" | "cancel" | "resume">;
  catalog: Catalog;
}

/** The job API for operators and the `schedule` tool. */
export class Cron {
  readonly scheduler: Scheduler;
  readonly #dependencies: CronDependencies;
  readonly #jobFile: JobFile;

  constructor(dependencies: CronDependencies) {
    this.#dependencies = dependencies;
    this.#jobFile = new JobFile(dependencies.storage.jobs, dependencies.config);
    this.scheduler = new Scheduler(dependencies, this.#jobFile);
  }

  read(): Promise<JobFileContents> {
    return this.#jobFile.read();
  }

  /** The entries of the job file as they are written, including those that fail validation. */
  readRawJobs(): Promise<Record<string, unknown>[]> {
    return this.#jobFile.readRawJobs();
  }

  async list(): Promise<{ jobs: ListedJob[]; problems: string[] }> {
    const { jobs, problems } = await this.#jobFile.read();
    return { jobs: await Array.fromAsync(jobs, (job) => this.#attachState(job)), problems };
  }

  async add(draft: JobDraft, fence?: Fence): Promise<ListedJob> {
    const now = this.#dependencies.clock.now();
    const job = await this.#validateJob(
      { id: this.#dependencies.newId(), ...draft, createdAtMs: now, updatedAtMs: now },
      draft,
    );
    this.scheduler.quota.checkNewJob(job, (await this.#jobFile.read()).jobs);
    await this.#jobFile.change((jobs) => [...jobs, { ...job }], fence);
    return this.#publishChange(job);
  }

  /** Merges `schedule` and `payload` if `kind` is unchanged, and `delivery` if `channel` is. Null clears a field. */
  async update(id: string, patch: Record<string, unknown>): Promise<ListedJob> {
    const storedJob = await this.#jobFile.readRawJob(id);
    const mergedSections = Object.entries({ schedule: "kind", payload: "kind", delivery: "channel" }).map(
      ([field, discriminator]) => [field, mergePatch(storedJob[field], patch[field], discriminator)],
    );
    const rawJob = mergePatch(
      storedJob,
      { ...patch, ...Object.fromEntries(mergedSections), updatedAtMs: this.#dependencies.clock.now() },
      "id",
    );
    const job = await this.#validateJob(rawJob, patch);
    await this.#jobFile.change((jobs) =>
      jobs.map((entry) => (entry.id === id ? { ...rawJob, schedule: job.schedule } : entry)),
    );
    return this.#publishChange(job);
  }

  /** Also cancels the job's active run and deletes its run log. */
  async remove(id: string): Promise<void> {
    const { queues, config } = this.#dependencies;
    await this.#jobFile.readRawJob(id);
    const job = (await this.#jobFile.read()).jobs.find((job) => job.id === id);
    await this.#jobFile.change((jobs) => jobs.filter((rawJob) => rawJob.id !== id));
    if (!job) return this.scheduler.deleteJobState(id);
    const { running } = await this.scheduler.getJobState(job);
    if (running)
      await queues.cancel(getJobSessionKey(config, job), new RunAbortedError("rpc"), { runId: running.runId });
    // Not awaited: the run may be queued behind the calling turn, which would deadlock.
    void this.scheduler
      .waitForRun(id)
      .then(() => this.scheduler.deleteJobState(id))
      .catch(() => {});
    await this.scheduler.deleteJobState(id);
  }

  /** Runs the job now without changing its schedule. With `onlyIfDue`, behaves like a scheduled run. */
  async run(id: string, { onlyIfDue = false } = {}): Promise<LoggedRun | undefined> {
    const job = checkJob(this.#dependencies.config, await this.#jobFile.readRawJob(id));
    await this.#dependencies.queues.resume(getJobSessionKey(this.#dependencies.config, job));
    return this.scheduler.run(job, { isForced: !onlyIfDue });
  }

  /** Newest first. */
  async listRuns(id: string): Promise<LoggedRun[]> {
    const listRuns = /^\w[\w.-]*$/.test(id) ? await this.#dependencies.storage.jobs.listRuns(id) : [];
    if (listRuns.length === 0) await this.#jobFile.readRawJob(id);
    return listRuns.reverse() as LoggedRun[];
  }

  async #validateJob(rawJob: Record<string, unknown>, changedFields: object): Promise<Job> {
    const { config, clock, catalog } = this.#dependencies;
    try {
      const job = checkJob(config, rawJob);
      if (job.sessionTarget === "isolated" && job.wakeMode !== "now")
        throw createInputError('wakeMode: "next-heartbeat" requires a sessionTarget other than "isolated"');
      const { mode, to, accountId, threadId, chatType } = job.delivery;
      const [addressField] = Object.entries({ accountId, threadId, chatType }).find(([, value]) => value) ?? [];
      if ("delivery" in changedFields && mode === "announce" && addressField && !to)
        throw createInputError(`delivery.to: needed with delivery.${addressField}`);
      const agent = config.agents.get(job.agentId) ?? config.defaultAgent;
      if (job.payload.kind === "agentTurn" && job.payload.model)
        await catalog.get(catalog.resolveRef(agent, job.payload.model));
      if (job.schedule.kind !== "at" || !("schedule" in changedFields)) return job;
      const runAtMs = parseTime(job.schedule.at, agent.userTimezone);
      if (runAtMs < clock.now() - PAST_TOLERANCE_MS)
        throw createInputError(`schedule: ${job.schedule.at} is in the past`);
      return { ...job, schedule: { kind: "at", at: new Date(runAtMs).toISOString() } };
    } catch (error) {
      throw createInputError(`The job ${JSON.stringify(rawJob.name ?? "")} was not saved: ${describeError(error)}`);
    }
  }

  /** Stores the next run time immediately, so that a run missed while no gateway is running is caught up. */
  async #publishChange(job: Job): Promise<ListedJob> {
    await this.scheduler.saveSchedule(job.id);
    this.scheduler.pollJobs();
    return this.#attachState(job);
  }

  async #attachState(job: Job): Promise<ListedJob> {
    const {
      schedule: _,
      scheduledAtMs: _scheduledAtMs,
      clockEpoch: _clockEpoch,
      running,
      ...state
    } = await this.scheduler.getJobState(job);
    return { ...job, state: { ...state, runningAtMs: running?.startedAt } };
  }
}

/** Drops null fields. If the `discriminator` field changes, no field of `target` is kept. */
function mergePatch(target: unknown, patch: unknown, discriminator: string): Record<string, unknown> {
  const [oldFields, newFields] = [target, patch].map((value) => (isRecord(value) ? value : {}));
  const base =
    (newFields?.[discriminator] ?? oldFields?.[discriminator]) === oldFields?.[discriminator] ? oldFields : {};
  return Object.fromEntries(
    Object.entries({ ...base, ...newFields }).filter(([, value]) => value !== null && value !== undefined),
  );
}
