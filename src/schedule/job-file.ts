import JSON5 from "json5";
import type { Config } from "../config/config.ts";
import { createInputError, createNewerFormatError, describeError } from "../platform/error.ts";
import { isRecord } from "../platform/record.ts";
import type { Fence } from "../storage/fence.ts";
import type { JobFiles } from "../storage/storage.ts";
import { checkJob, type Job } from "./job.ts";

export interface JobFileContents {
  jobs: Job[];
  /** One message per invalid job. Invalid jobs stay in the file. */
  problems: string[];
  /** All ids, including those of invalid jobs. Undefined if the file is unreadable. */
  ids?: ReadonlySet<unknown>;
}

const FORMAT_VERSION = 1;

type RawJob = Record<string, unknown>;

/** Reads and writes `jobs.json`, which users also edit. An unparsable file is never overwritten. */
export class JobFile {
  readonly #store: JobFiles;
  readonly #config: Config;
  #cache: JobFileContents & { text?: string } = { jobs: [], problems: [], ids: new Set() };

  constructor(store: JobFiles, config: Config) {
    this.#store = store;
    this.#config = config;
  }

  /** If the file is unreadable, returns the jobs of the last successful read. */
  async read(): Promise<JobFileContents> {
    try {
      const text = await this.#store.read();
      if (text !== this.#cache.text) this.#cache = { text, ...this.#validateJobs(this.#parseFile(text).jobs) };
      return this.#cache;
    } catch (error) {
      return { jobs: this.#cache.jobs, problems: [describeError(error)] };
    }
  }

  async readRawJobs(): Promise<RawJob[]> {
    return this.#parseFile(await this.#store.read()).jobs;
  }

  async readRawJob(id: string): Promise<RawJob> {
    const [job, duplicate] = (await this.readRawJobs()).filter((rawJob) => rawJob.id === id);
    if (duplicate)
      throw createInputError(`Two jobs in ${this.#store.location} have the id "${id}". Job ids must be unique.`);
    if (!job) throw createInputError(`There is no job "${id}". Run tidemark cron list for the ids.`);
    return job;
  }

  async change(transform: (jobs: RawJob[]) => RawJob[], fence?: Fence): Promise<void> {
    await this.#store.change((text) => {
      const content = this.#parseFile(text);
      return `${JSON.stringify({ version: FORMAT_VERSION, ...content, jobs: transform(content.jobs) }, null, 2)}\n`;
    }, fence);
    await this.read();
  }

  #parseFile(text = ""): { jobs: RawJob[] } {
    let content: unknown;
    try {
      content = JSON5.parse(text.trimEnd() || "{jobs: []}");
    } catch (error) {
      const textBeforeError = text
        .split("\n")
        .slice(0, (error as { lineNumber?: number }).lineNumber)
        .join("\n");
      const [, , jobName] = [...textBeforeError.matchAll(/\b(id|name)["']?\s*:\s*["']([^"'\n]+)/g)].at(-1) ?? [];
      throw createInputError(
        `${this.#store.location} cannot be read${jobName ? `, in or after the job "${jobName}"` : ""}: ${describeError(error)}`,
      );
    }
    if (isRecord(content) && Number(content.version) > FORMAT_VERSION)
      throw createNewerFormatError(this.#store.location, Number(content.version), FORMAT_VERSION);
    if (isRecord(content) && Array.isArray(content.jobs) && content.jobs.every(isRecord))
      return content as { jobs: RawJob[] };
    throw createInputError(`${this.#store.location} cannot be read: expected {"jobs": [{…}, {…}]}`);
  }

  #validateJobs(readRawJob: RawJob[]): JobFileContents {
    const [jobs, problems]: [Job[], string[]] = [[], []];
    const ids = new Set<unknown>();
    for (const [index, rawJob] of readRawJob.entries()) {
      try {
        if (ids.has(rawJob.id) && rawJob.id !== undefined) throw createInputError(`id: "${rawJob.id}" is used twice`);
        ids.add(rawJob.id);
        jobs.push(checkJob(this.#config, rawJob));
      } catch (error) {
        const name = JSON.stringify(rawJob.name ?? rawJob.id) ?? `number ${index + 1}`;
        problems.push(`The job ${name} in ${this.#store.location} does not run: ${describeError(error)}`);
      }
    }
    return { jobs, problems, ids };
  }
}
