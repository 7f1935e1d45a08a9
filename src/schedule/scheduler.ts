import { isDeepStrictEqual } from "node:util";
import type { LeaseProvider } from "../cluster/coordinator.ts";
import { ClockStepFilter, isFutureTimestamp } from "../platform/clock-step-filter.ts";
import { describeError } from "../platform/error.ts";
import type { Log } from "../platform/log.ts";
import { Semaphore } from "../platform/semaphore.ts";
import type { EngineEvent } from "../queue/events.ts";
import { ignoreStaleWrite } from "../storage/fence.ts";
import type { JobState, Records, StoredRecord } from "../storage/records.ts";
import type { RecordStore, RowStore, Storage } from "../storage/storage.ts";
import type { Job } from "./job.ts";
import { buildFailureAlert, getRetryDelayMs } from "./job-failures.ts";
import type { JobFile } from "./job-file.ts";
import type { JobRunDependencies } from "./run-job.ts";
import { getJobFence, type RunResult, resolveJobAudience, runJob } from "./run-job.ts";
import { RunQuota } from "./run-quota.ts";
import { getNextRunTime } from "./schedule.ts";

export interface LoggedRun extends RunResult {
  ts: number;
  jobId: string;
  action: "finished";
  runId: string;
  runAtMs: number;
  durationMs: number;
  nextRunAtMs?: number;
}

/** Polling detects manual edits of the job file, and timers missed during system suspend. */
const POLL_INTERVAL_MS = 2000;
/** How long no job starts after a step of the wall clock, in case the step is undone. */
const CLOCK_STEP_CONFIRMATION_MS = 10_000;

export interface SchedulerDependencies extends JobRunDependencies {
  storage: RowStore & RecordStore & Pick<Storage, "jobs">;
  coordinator: LeaseProvider;
  log: Log;
  emit(event: EngineEvent): void;
}

/**
 * Runs due jobs. A run id derives from the scheduled time and is stored before the run starts, and the inbox
 * deduplicates by run id, so a crash neither repeats nor loses a run.
 */
export class Scheduler {
  readonly quota: RunQuota;
  readonly #dependencies: SchedulerDependencies;
  readonly #stepFilter: ClockStepFilter;
  readonly #jobFile: JobFile;
  readonly #semaphore: Semaphore;
  readonly #closeController = new AbortController();
  readonly #activeRuns = new Map<string, Promise<LoggedRun | undefined>>();
  #term?: AbortSignal;
  #pendingPoll?: Promise<void>;
  #cancelTimer?: () => void;
  #loggedProblems: string[] = [];

  constructor(dependencies: SchedulerDependencies, jobFile: JobFile) {
    this.#dependencies = dependencies;
    this.#jobFile = jobFile;
    this.quota = new RunQuota(dependencies);
    this.#stepFilter = new ClockStepFilter(dependencies.clock, CLOCK_STEP_CONFIRMATION_MS);
    this.#semaphore = new Semaphore(dependencies.config.cron.maxConcurrentRuns);
  }

  /** Schedules jobs until `term` aborts. Runs that have already started continue. */
  start(term: AbortSignal = this.#closeController.signal): void {
    if (this.#dependencies.config.cron.enabled) this.#term = term;
    this.pollJobs();
  }

  /** Starts the due jobs and schedules the next poll. */
  pollJobs(): void {
    if (this.#term?.aborted !== false || this.#closeController.signal.aborted) return;
    const pendingPoll = Promise.resolve(this.#pendingPoll)
      .then(() => this.#startDueJobs())
      .catch((error: unknown) => this.#logProblems([describeError(error)]) ?? POLL_INTERVAL_MS)
      .then((delayMs) => {
        if (this.#pendingPoll === pendingPoll) this.#pendingPoll = undefined;
        this.#cancelTimer?.();
        this.#cancelTimer = this.#dependencies.clock.startTimer(delayMs, () => this.pollJobs());
      });
    this.#pendingPoll = pendingPoll;
  }

  async getJobState(job: Job): Promise<JobState> {
    const [storedRecord] = await this.#dependencies.storage.records.list("job", job.id);
    return this.#computeState(job, storedRecord);
  }

  /** The next run time of a new or changed schedule is computed from the current time. */
  #computeState(job: Job, storedRecord: StoredRecord<"job"> | undefined): JobState {
    const { clock, config } = this.#dependencies;
    const zone =
      job.schedule.kind === "cron" ? (job.schedule.tz ?? config.agents.get(job.agentId)?.userTimezone) : undefined;
    const schedule = JSON.stringify([job.schedule, job.enabled, zone]);
    if (storedRecord?.value.schedule === schedule) return this.#correctForClockStep(job, storedRecord.value);
    return {
      ...storedRecord?.value,
      schedule,
      consecutiveErrors: 0,
      nextRunAtMs: job.enabled ? this.#getNextRunTime(job, clock.now()) : undefined,
      scheduledAtMs: clock.now(),
    };
  }

  /** Recomputes a next time that was computed before the clock was set back. Otherwise returns `state` itself. */
  #correctForClockStep(job: Job, state: JobState): JobState {
    const now = this.#dependencies.clock.now();
    // The state of an earlier version has no scheduledAtMs.
    const scheduledAtMs = state.scheduledAtMs ?? state.lastRunAtMs;
    if (state.nextRunAtMs === undefined || !isFutureTimestamp(scheduledAtMs, now)) return state;
    const clockEpoch = (state.clockEpoch ?? 0) + 1;
    return { ...state, nextRunAtMs: this.#getNextRunTime(job, now), scheduledAtMs: now, clockEpoch };
  }

  /** Stores the next run time of a new or changed schedule. For a running job, a later poll stores it. */
  async saveSchedule(jobId: string): Promise<void> {
    const lease = await this.#dependencies.coordinator.tryAcquireLease(`job ${jobId}`);
    if (!lease) return;
    try {
      const job = await this.#readJob(jobId);
      const state = job && (await this.getJobState(job));
      if (state && !state.running) await lease.records.change({ put: [createJobRecord(jobId, state)] });
    } finally {
      await lease.release();
    }
  }

  /** Joins the job's active run, if any. Resolves to undefined if the job was not due. */
  run(job: Job, { isForced = false } = {}): Promise<LoggedRun | undefined> {
    const runWithJobLease = (): Promise<LoggedRun | undefined> =>
      this.#dependencies.coordinator.runWithLease(`job ${job.id}`, this.#closeController.signal, (records) =>
        this.#executeJob(records, job.id, isForced).catch(async (error: unknown) => {
          // The run of a removed job is expected to fail its fence.
          if (await this.#readJob(job.id)) throw error;
          return ignoreStaleWrite(error);
        }),
      );
    const run =
      this.#activeRuns.get(job.id) ??
      (job.sessionTarget === "isolated"
        ? this.#semaphore.run(this.#closeController.signal, runWithJobLease)
        : runWithJobLease()
      ).finally(() => this.#activeRuns.delete(job.id));
    this.#activeRuns.set(job.id, run);
    return run;
  }

  async waitForRun(jobId: string): Promise<void> {
    await this.#activeRuns.get(jobId)?.catch(() => {});
  }

  get pendingWork(): Promise<unknown> | undefined {
    return (
      this.#pendingPoll ??
      this.#activeRuns
        .values()
        .next()
        .value?.catch(() => {})
    );
  }

  close(): void {
    this.#closeController.abort();
    this.#cancelTimer?.();
  }

  /** Returns the delay until the next poll, in milliseconds. */
  async #startDueJobs(): Promise<number> {
    const { clock, storage } = this.#dependencies;
    const { jobs, problems } = await this.#jobFile.read();
    this.#logProblems(problems);
    if (this.#stepFilter.hasUnconfirmedStep()) return POLL_INTERVAL_MS;
    let delayMs = POLL_INTERVAL_MS;
    for (const job of jobs.filter(({ id }) => !this.#activeRuns.has(id))) {
      const [storedRecord] = await storage.records.list("job", job.id);
      const state = this.#computeState(job, storedRecord);
      if (state !== storedRecord?.value && !this.#activeRuns.has(job.id)) await this.saveSchedule(job.id);
      const remainingMs = (state.nextRunAtMs ?? Number.POSITIVE_INFINITY) - clock.now();
      if (state.running || remainingMs <= 0)
        this.run(job).catch((error: unknown) => this.#logProblems([describeError(error)]));
      else delayMs = Math.min(delayMs, remainingMs);
    }
    return delayMs;
  }

  async #executeJob(records: Records, jobId: string, isForced: boolean): Promise<LoggedRun | undefined> {
    const { clock, storage, config, newId } = this.#dependencies;
    // Reread the job, which may have changed while it waited for the semaphore.
    const job = await this.#readJob(jobId);
    if (!job) return undefined;
    let state = await this.getJobState(job);
    const wasInterrupted = state.running !== undefined;
    if (!state.running && !isForced && (state.nextRunAtMs ?? Number.POSITIVE_INFINITY) > clock.now()) return undefined;
    const slotId = state.clockEpoch ? `${state.nextRunAtMs}.${state.clockEpoch}` : state.nextRunAtMs;
    const activeRun = state.running ?? {
      runId: `cron:${jobId}:${isForced ? newId() : slotId}`,
      startedAt: clock.now(),
      isForced,
    };
    await records.change({ put: [createJobRecord(jobId, { ...state, running: activeRun })] });
    // A removal between the read and this write has left the record, which would let the run pass its fence.
    if ((await this.#jobFile.read()).ids?.has(jobId) === false) return void (await this.deleteJobState(jobId));
    const quotaRejection = activeRun.isForced ? undefined : await this.quota.reserveRun(job, activeRun.runId);
    const result =
      quotaRejection?.result ?? (await runJob(this.#dependencies, job, activeRun.runId, this.#closeController.signal));

    const now = clock.now();
    const consecutiveErrors = result.status === "error" ? (state.consecutiveErrors ?? 0) + 1 : 0;
    const consecutiveSkipped = result.status === "skipped" ? (state.consecutiveSkipped ?? 0) + 1 : undefined;
    const retryDelayMs = getRetryDelayMs(config.cron.retry, result, consecutiveErrors);
    // Only a one-off job is retried. The run id derives from the scheduled time, so `retryAt` must be later.
    const retryAt = retryDelayMs === undefined ? undefined : Math.max(now + retryDelayMs, (state.nextRunAtMs ?? 0) + 1);
    const nextScheduledAtMs =
      job.schedule.kind === "at" ? (quotaRejection?.retryAtMs ?? retryAt) : this.#getNextRunTime(job, now);
    const nextRunAtMs = activeRun.isForced || !job.enabled ? state.nextRunAtMs : nextScheduledAtMs;
    const { runId, startedAt: runAtMs } = activeRun;
    const run: LoggedRun = {
      ts: now,
      jobId,
      action: "finished",
      ...result,
      runId,
      runAtMs,
      durationMs: Math.max(0, now - runAtMs),
      nextRunAtMs,
    };
    const isLogged =
      wasInterrupted && ((await storage.jobs.listRuns(jobId)).at(-1) as LoggedRun | undefined)?.runId === runId;
    if (!isLogged) await storage.jobs.logRun(jobId, run, config.cron.runLog, getJobFence(job));
    const scheduledAtMs = activeRun.isForced ? (state.scheduledAtMs ?? state.lastRunAtMs) : now;
    state = { ...state, running: undefined, nextRunAtMs, scheduledAtMs, consecutiveErrors, consecutiveSkipped };
    await this.#finishRun(
      records,
      job,
      { ...state, lastRunAtMs: runAtMs, lastStatus: result.status, lastError: result.error },
      runId,
    );
    if (result.status === "ok" && !activeRun.isForced && (job.deleteAfterRun ?? job.schedule.kind === "at")) {
      // Keep only an operator's run log: without its job, a log cannot be attributed to a user for erasure.
      const isOperatorJob = !job.sessionTarget.startsWith("session:") && resolveJobAudience(config, job) === "owner";
      // Keep a job that was edited during the run, and any duplicate with the same id.
      const isUnchanged = isDeepStrictEqual(await this.#readJob(jobId), job);
      if (isUnchanged)
        await this.#jobFile.change((jobs) => jobs.filter((rawJob) => rawJob !== jobs.find(({ id }) => id === jobId)));
      if (!(await this.#jobFile.read()).ids?.has(jobId)) await this.deleteJobState(jobId, { keepsLog: isOperatorJob });
    }
    return run;
  }

  /** Stores the alert atomically with the final state, so that a crash neither loses nor repeats it. */
  async #finishRun(records: Records, job: Job, state: JobState, runId: string): Promise<void> {
    const alert = await buildFailureAlert(this.#dependencies, job, state, runId);
    if (!alert) return records.change({ put: [createJobRecord(job.id, state)] }, getJobFence(job));
    await records.change(
      { put: [createJobRecord(job.id, { ...state, lastFailureAlertAtMs: alert.value.at }), alert] },
      getJobFence(job),
    );
    this.#dependencies.emit({ type: "outbound", key: alert.key, id: alert.id, message: alert.value });
  }

  async deleteJobState(jobId: string, { keepsLog = false } = {}): Promise<void> {
    const { records, jobs } = this.#dependencies.storage;
    await records.change({ drop: [{ kind: "job", key: jobId }] });
    if (!keepsLog) await jobs.removeRuns(jobId);
  }

  async #readJob(jobId: string): Promise<Job | undefined> {
    return (await this.#jobFile.read()).jobs.find(({ id }) => id === jobId);
  }

  #getNextRunTime(job: Job, now: number): number | undefined {
    return getNextRunTime(job, now, this.#dependencies.config.agents.get(job.agentId)?.userTimezone);
  }

  #logProblems(problems: string[]): undefined {
    if (this.#closeController.signal.aborted) return;
    for (const problem of problems)
      if (!this.#loggedProblems.includes(problem)) this.#dependencies.log.error({}, problem);
    this.#loggedProblems = problems;
  }
}

function createJobRecord(jobId: string, value: JobState): StoredRecord<"job"> {
  return { kind: "job", key: jobId, id: "", value };
}
