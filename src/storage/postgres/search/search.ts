import { setTimeout as sleep } from "node:timers/promises";
import type { Audience } from "../../../transcript/entry.ts";
import type { Corpus, SearchIndex, SearchScope } from "../../search.ts";
import type { Directory } from "../../storage.ts";
import type { Database } from "../database.ts";
import { openCorpus } from "./corpus.ts";
import { indexNextBatch } from "./indexing.ts";

/** Postgres's full-text search finds the candidates. A search first brings its own scope up to date. */
export class PostgresSearch implements SearchIndex {
  readonly #database: Database;
  readonly #getDirectory: (agentId: string, audience: Audience) => Directory;
  #resolveAudience?: (key: string) => Audience;

  constructor(database: Database, getDirectory: (agentId: string, audience: Audience) => Directory) {
    this.#database = database;
    this.#getDirectory = getDirectory;
  }

  start(resolveAudience: (key: string) => Audience): void {
    this.#resolveAudience = resolveAudience;
  }

  /** Returns whether `scope` was fully indexed within `timeoutMs`. */
  async indexScope(scope: SearchScope, timeoutMs: number): Promise<boolean> {
    const deadline = performance.now() + timeoutMs;
    while (this.#resolveAudience && (await indexNextBatch(this.#database, scope, this.#resolveAudience))) {
      if (performance.now() > deadline) return false;
      await sleep(1);
    }
    return true;
  }

  async withCorpus<T>(scope: SearchScope, timeoutMs: number, callback: (corpus: Corpus) => Promise<T>): Promise<T> {
    const isComplete = await this.indexScope(scope, timeoutMs);
    return callback(await openCorpus(this.#database.query, scope, { isComplete, getDirectory: this.#getDirectory }));
  }
}
