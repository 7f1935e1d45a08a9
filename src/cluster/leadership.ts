import { describeError } from "../platform/error.ts";
import type { Log } from "../platform/log.ts";
import type { Cluster } from "../storage/cluster.ts";

/** `term` aborts when another gateway takes over. */
export type LeaderTask = (term: AbortSignal) => Promise<void>;

const TASK_INTERVAL_MS = 10_000;

/** Runs the tasks that only the leader may run, such as polling a channel. With file storage this process leads. */
export class Leadership {
  readonly #log: Log;
  readonly #cluster?: Cluster;
  readonly #tasks: LeaderTask[] = [];
  #term?: AbortSignal;

  constructor(log: Log, cluster?: Cluster) {
    this.#log = log;
    this.#cluster = cluster;
  }

  /** Call before an irreversible action: a gateway that was paused may not have observed the end of its term. */
  assertLeader(): void {
    if (this.#cluster?.isLeading === false)
      throw new Error("The leadership lease has expired, so another gateway may be running the channels.");
  }

  /** `task` runs when a term begins. In a cluster it is repeated, to resume the work of failed gateways. */
  async addTask(task: LeaderTask): Promise<void> {
    this.#tasks.push(task);
    if (this.#term?.aborted === false) await task(this.#term);
  }

  /** Runs the tasks every `TASK_INTERVAL_MS` until `term` aborts. Without `term`, runs them once and leads forever. */
  beginTerm(term?: AbortSignal): void {
    const termSignal = term ?? new AbortController().signal;
    this.#term = termSignal;
    const runTasks = async (): Promise<void> => {
      for (const task of this.#tasks) {
        if (!termSignal.aborted)
          await task(termSignal).catch((error: unknown) => this.#log.error({}, describeError(error)));
      }
      if (term?.aborted === false) setTimeout(runTasks, TASK_INTERVAL_MS).unref();
    };
    void runTasks();
  }
}
