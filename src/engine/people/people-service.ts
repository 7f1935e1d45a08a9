import type { Config } from "../../config/config.ts";
import type { Clock } from "../../platform/clock.ts";
import { createInputError } from "../../platform/error.ts";
import type { EngineEvent } from "../../queue/events.ts";
import { RunAbortedError } from "../../queue/run-outcome.ts";
import type { Cron } from "../../schedule/cron.ts";
import type { Job } from "../../schedule/job.ts";
import { resolveJobAudience } from "../../schedule/run-job.ts";
import { getPersonId } from "../../sessions/person-id.ts";
import { createPersonSelector } from "../../sessions/person-selector.ts";
import { parseAgentId } from "../../storage/key.ts";
import { checkExportSize } from "../../storage/shared/export-limit.ts";
import type { AudienceSelector, ExportedFile, InboxStore, UserData, UserDataStore } from "../../storage/storage.ts";
import type { SessionWorkServices } from "../runs/stop-session-work.ts";
import { stopAllWork } from "../runs/stop-session-work.ts";

interface FileContent {
  agentId: string;
  name: string;
  text: string;
}

/** A job that fails validation is exported as stored. */
type StoredJob = Job | (Record<string, unknown> & { id: string });

export interface PersonExport {
  person: string;
  exportedAt: string;
  sessions: UserData["sessions"];
  /** The raw transcripts, including archives and forks. */
  transcripts: FileContent[];
  /** The files in the person's directory, including memory notes. */
  files: FileContent[];
  jobs: (StoredJob & { runs: object[] })[];
}

export interface ErasureReport {
  keys: string[];
  transcripts: number;
  files: number;
  jobs: number;
}

export interface PeopleServiceDependencies extends SessionWorkServices {
  config: Config;
  storage: UserDataStore & InboxStore;
  clock: Clock;
  emit(event: EngineEvent): void;
}

/** Exports or erases all data about one person. Messages in a group belong to the group and are excluded. */
export class PeopleService {
  readonly #dependencies: PeopleServiceDependencies;

  readonly #cron: Cron;

  constructor(dependencies: PeopleServiceDependencies, cron: Cron) {
    this.#cron = cron;
    this.#dependencies = dependencies;
  }

  async export(person: string): Promise<PersonExport> {
    const { storage, config, clock } = this.#dependencies;
    const selector = createPersonSelector(config, person);
    const { sessions, transcripts, files } = await storage.collectUserData(selector);
    let totalBytes = 0;
    const readFiles = (exportedFiles: ExportedFile[]): Promise<FileContent[]> =>
      Array.fromAsync(exportedFiles, async ({ agentId, name, read }) => {
        const text = await read();
        totalBytes += Buffer.byteLength(text);
        checkExportSize(totalBytes);
        return { agentId, name, text };
      });
    return {
      person,
      exportedAt: new Date(clock.now()).toISOString(),
      sessions,
      transcripts: await readFiles(transcripts),
      files: await readFiles(files),
      jobs: await Array.fromAsync(await this.#findJobs(person, selector), async (job) => ({
        ...job,
        runs: await this.#cron.listRuns(job.id),
      })),
    };
  }

  /** Cancels the person's runs and erases their data. Their messages are rejected until it finishes. */
  async forget(person: string, { dryRun = false } = {}): Promise<ErasureReport> {
    const { storage, config, queues, emit } = this.#dependencies;
    const selector = createPersonSelector(config, person);
    const jobs = await this.#findJobs(person, selector);
    const buildReport = async (): Promise<ErasureReport> => {
      const { sessions, transcripts, files } = await storage.collectUserData(selector);
      if (config.session.dmScope === "main" && sessions.length + files.length + jobs.length === 0)
        throw createInputError(
          `With session.dmScope "main", the messages of ${person} are in the main session and cannot be erased separately.`,
        );
      return {
        keys: sessions.map(({ key }) => key),
        transcripts: transcripts.length,
        files: files.length,
        jobs: jobs.length,
      };
    };
    if (dryRun) return buildReport();
    const stoppedKeys = new Set<string>();
    const unblockKeys = queues.blockKeys(
      (key) => stoppedKeys.has(key) || selector.includes(selector.resolveAudience(key)),
    );
    try {
      for (;;) {
        const report = await buildReport();
        // A turn may have started a sub-agent before it was stopped.
        const newKeys = report.keys.filter((key) => !stoppedKeys.has(key));
        for (const key of newKeys) stoppedKeys.add(key);
        await Promise.all(
          newKeys
            .filter((key) => config.agents.has(parseAgentId(key)))
            .map((key) => stopAllWork(this.#dependencies, key)),
        );
        if (newKeys.length > 0) continue;
        await this.#cancelRunsInSharedSessions(person);
        for (const { id } of await this.#findJobs(person, selector))
          await this.#cron.remove(id).then(() => this.#cron.scheduler.waitForRun(id));
        await this.#cron.scheduler.quota.erasePerson(person);
        await storage.eraseUserData(selector);
        for (const key of report.keys) emit({ type: "session", key, change: "delete" });
        return report;
      }
    } finally {
      unblockKeys();
    }
  }

  /** The person's run in a group could otherwise add a job or a spending row after the erasure. */
  async #cancelRunsInSharedSessions(person: string): Promise<void> {
    const { storage, config, queues } = this.#dependencies;
    for (const key of await storage.listPendingKeys()) {
      if (!config.agents.has(parseAgentId(key))) continue;
      for (const senderId of new Set((await storage.listInbox(key)).map(({ input }) => input.sender.id)))
        if (this.#isSamePerson(person, senderId)) await queues.cancel(key, new RunAbortedError("rpc"), { senderId });
    }
  }

  #isSamePerson(person: string, senderId: unknown): boolean {
    const { config } = this.#dependencies;
    return typeof senderId === "string" && getPersonId(config, senderId) === getPersonId(config, person);
  }

  /** The jobs that run for the person's audiences, and those that the person created in any chat. */
  async #findJobs(person: string, selector: AudienceSelector): Promise<StoredJob[]> {
    const { config } = this.#dependencies;
    const { jobs, ids, problems } = await this.#cron.read();
    if (!ids) throw createInputError(`${problems} The job file may contain jobs of ${person}, so repair it first.`);
    const invalidJobs = (await this.#cron.readRawJobs()).filter(
      (rawJob): rawJob is typeof rawJob & { id: string } =>
        typeof rawJob.id === "string" && !jobs.some(({ id }) => id === rawJob.id),
    );
    return [
      ...jobs.filter(
        (job) => this.#isSamePerson(person, job.askedBy) || selector.includes(resolveJobAudience(config, job)),
      ),
      ...invalidJobs.filter(({ askedBy }) => this.#isSamePerson(person, askedBy)),
    ];
  }
}
