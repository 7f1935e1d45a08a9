import { extname } from "node:path";
import { Worker } from "node:worker_threads";
import { serializeIndexError } from "./index-error.ts";
import type { IndexJob, IndexRequest, IndexResponse } from "./jobs.ts";

const IDLE_TIMEOUT_MS = 60_000;

/** Client of the indexing thread, which starts on demand and stops after `IDLE_TIMEOUT_MS` without requests. */
export class Indexer {
  readonly #path: string;
  readonly #pendingRequests = new Map<number, (response: IndexResponse) => void>();
  #worker?: Worker;
  #idleTimer?: NodeJS.Timeout;
  #lastId = 0;

  constructor(path: string) {
    this.#path = path;
  }

  /** Never rejects. */
  run(jobs: IndexJob[], isUrgent: boolean): Promise<IndexResponse> {
    clearTimeout(this.#idleTimer);
    const request: IndexRequest = { id: ++this.#lastId, jobs, isUrgent };
    this.#worker ??= this.#startWorker();
    this.#worker.ref();
    this.#worker.postMessage(request);
    return new Promise((resolve) => this.#pendingRequests.set(request.id, resolve));
  }

  /** An interrupted transaction is rolled back, and its jobs are repeated later. */
  async stop(
    error: IndexResponse["error"] = { code: "index_stopped", message: "indexing was stopped" },
  ): Promise<void> {
    const worker = this.#worker;
    this.#worker = undefined;
    for (const id of this.#pendingRequests.keys()) this.#resolveRequest({ id, problems: [], error });
    clearTimeout(this.#idleTimer);
    await worker?.terminate();
  }

  #startWorker(): Worker {
    const scriptUrl = new URL(`./thread${extname(import.meta.url)}`, import.meta.url);
    // Flags of the embedding program, such as --input-type, may not suit a worker.
    const options = {
      workerData: this.#path,
      execArgv: ["--no-warnings"],
      resourceLimits: { maxYoungGenerationSizeMb: 4 },
    };
    return new Worker(scriptUrl, options)
      .on("message", (response: IndexResponse) => this.#resolveRequest(response))
      .on("error", (error: Error) => void this.stop(serializeIndexError(error)));
  }

  #resolveRequest(response: IndexResponse): void {
    this.#pendingRequests.get(response.id)?.(response);
    this.#pendingRequests.delete(response.id);
    if (this.#pendingRequests.size > 0) return;
    this.#worker?.unref();
    this.#idleTimer = setTimeout(() => void this.stop(), IDLE_TIMEOUT_MS).unref();
  }
}
