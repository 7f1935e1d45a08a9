import { join } from "node:path";
import { setImmediate as nextTick } from "node:timers/promises";
import { crc32 } from "node:zlib";
import { describeError } from "../../../platform/error.ts";
import { splitIntoBatches } from "../../../platform/iteration.ts";
import type { Log } from "../../../platform/log.ts";
import { waitWithTimeout } from "../../../platform/wait-with-timeout.ts";
import type { Audience } from "../../../transcript/entry.ts";
import { parseAgentId } from "../../key.ts";
import type { SessionRow } from "../../row.ts";
import type { Corpus, SearchIndex, SearchScope } from "../../search.ts";
import { statIfExists, toStorageError } from "../disk.ts";
import type { RowTable } from "../journal/row-table.ts";
import type { StateLayout } from "../state-layout.ts";
import { type CorpusSources, IndexCorpus } from "./index-corpus.ts";
import { getIndexErrorCode, IndexError } from "./index-error.ts";
import { deleteIndex, IndexFile } from "./index-file.ts";
import { Indexer } from "./indexer.ts";
import type { IndexJob } from "./jobs.ts";
import { findOutdatedKeys } from "./outdated-keys.ts";

interface FileSearchDependencies extends Pick<CorpusSources, "readNote"> {
  layout: StateLayout;
  rows: RowTable;
  log: Log;
  agentIds: readonly string[];
  /** Set if another process maintains the index. */
  readOnly: boolean;
  getAudienceRoot(agentId: string, audience: Audience): string;
}

/** A key that needs indexing. Each change creates a new object, so a change during indexing is detectable. */
interface PendingUpdate {
  audience?: Audience;
  /** Set if the key's indexed data is invalid and must be deleted first. */
  isStale?: boolean;
}

/** A search that waits for the index. */
interface SearchWaiter {
  hasStoppedWaiting: boolean;
}

/** Delay between the first change and the indexing of its batch. A search indexes its scope immediately. */
const BATCH_DELAY_MS = 2000;
const RETRY_INTERVAL_MS = 60_000;
const KEY_BATCH_SIZE = 200;

/** Synchronises `search.sqlite` with the transcripts. The index is derived data and can always be rebuilt. */
export class FileSearch implements SearchIndex {
  readonly #dependencies: FileSearchDependencies;
  readonly #path: string;
  readonly #indexer: Indexer;
  readonly #pendingUpdates = new Map<string, PendingUpdate>();
  #resolveAudience?: (key: string) => Audience;
  #indexFile?: IndexFile;
  /** Undefined until the rows are compared with the index after a start, an external edit or a rebuild. */
  #reconcilePromise?: Promise<void>;
  #timer?: NodeJS.Timeout;
  #rebuildPromise?: Promise<void>;
  #isClosed = false;

  constructor(dependencies: FileSearchDependencies) {
    this.#dependencies = dependencies;
    this.#path = join(dependencies.layout.stateDir, "search.sqlite");
    this.#indexer = new Indexer(this.#path);
  }

  start(resolveAudience: (key: string) => Audience): void {
    this.#resolveAudience = resolveAudience;
    this.#scheduleIndexing(BATCH_DELAY_MS);
  }

  markDirty(key: string, audience?: Audience): void {
    this.#pendingUpdates.set(key, { ...this.#pendingUpdates.get(key), audience });
    this.#scheduleIndexing(BATCH_DELAY_MS);
  }

  scheduleReconcile(): void {
    this.#reconcilePromise = undefined;
    this.#scheduleIndexing(BATCH_DELAY_MS);
  }

  async withCorpus<T>(scope: SearchScope, waitMs: number, callback: (corpus: Corpus) => Promise<T>): Promise<T> {
    for (let attempt = 0; ; attempt++) {
      let isStale = false;
      const onStale = (key: string): void => {
        isStale = true;
        this.#pendingUpdates.set(key, { isStale });
      };
      try {
        const progress = await this.#updateScopeWithTimeout(waitMs, scope);
        const corpus = new IndexCorpus(await this.#openIndex(), scope, {
          readNote: this.#dependencies.readNote,
          onStale,
        });
        const result = await callback(Object.assign(corpus, progress));
        if (!isStale || attempt > 0) return result;
      } catch (error) {
        if (isStale && attempt === 0) continue;
        if (attempt > 0 || getIndexErrorCode(error) !== "index_damaged" || this.#dependencies.readOnly)
          throw toStorageError("search", error);
        await this.#rebuildIndex(error);
      }
    }
  }

  /** Deletes `keys` and `audiences` so that none of their terms remain in the file. */
  async erase(keys: readonly string[], audiences: Audience[]): Promise<void> {
    if (!statIfExists(this.#path)) return;
    // Jobs submitted earlier must not reinsert the data afterwards.
    await this.#indexer.stop();
    const jobs: IndexJob[] = [
      ...keys.map((key): IndexJob => ({ type: "deleteKey", key })),
      { type: "erase", audiences },
    ];
    await this.#runJobs(jobs, true).catch((error: unknown) => this.#rebuildIndex(error));
  }

  /** Removes `keys` from the index. A key that still has a row is indexed again after its next change. */
  dropKeys(keys: readonly string[]): Promise<void> {
    return this.#runDeleteJobs(keys.map((key) => ({ type: "deleteKey", key })));
  }

  dropFiles(stems: readonly string[]): Promise<void> {
    return this.#runDeleteJobs(stems.map((stem) => ({ type: "deleteFile", stem })));
  }

  dropAgent(agentId: string): Promise<void> {
    this.#dependencies.agentIds = this.#dependencies.agentIds.filter((id) => id !== agentId);
    return this.#runDeleteJobs([{ type: "deleteAgent", agentId }]);
  }

  /** Errors are ignored, because a search that finds the text missing repairs the index. */
  async #runDeleteJobs(jobs: IndexJob[]): Promise<void> {
    for (const batch of statIfExists(this.#path) ? splitIntoBatches(jobs, KEY_BATCH_SIZE) : [])
      await this.#runJobs(batch, true).catch(() => {});
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    clearTimeout(this.#timer);
    await this.#indexer.stop();
    this.#indexFile?.database.close();
    this.#indexFile = undefined;
  }

  #scheduleIndexing(delayMs: number): void {
    if (this.#isClosed || this.#dependencies.readOnly || !this.#resolveAudience) return;
    this.#timer ??= setTimeout(async () => {
      const nextDelayMs = await this.#runBackgroundIndexing();
      this.#timer = undefined;
      if (this.#pendingUpdates.size > 0 || !this.#reconcilePromise) this.#scheduleIndexing(nextDelayMs);
    }, delayMs).unref();
  }

  /** Returns the delay before the next pass, in milliseconds. */
  async #runBackgroundIndexing(): Promise<number> {
    try {
      await this.#reconcile();
      await this.#indexKeys([...this.#pendingUpdates.keys()]);
    } catch (error) {
      const code = this.#isClosed ? "index_stopped" : getIndexErrorCode(error);
      if (code === "index_damaged") await this.#rebuildIndex(error);
      if (code === "index_failed") {
        this.#dependencies.log.error({}, `The search index is not up to date: ${describeError(error)}`);
        return RETRY_INTERVAL_MS;
      }
    }
    return BATCH_DELAY_MS;
  }

  /** Reports whether the index is up to date. Throws only on corruption, as an outdated index is still usable. */
  async #updateScopeWithTimeout(
    timeoutMs: number,
    scope: SearchScope,
  ): Promise<Pick<Corpus, "isComplete" | "failure">> {
    const waiter: SearchWaiter = { hasStoppedWaiting: false };
    try {
      return { isComplete: await waitWithTimeout(timeoutMs, this.#updateScope(scope, waiter)) };
    } catch (error) {
      const code = getIndexErrorCode(error);
      if (code === "index_damaged") throw error;
      // An erasure or a rebuild stops the thread, which restarts on the next request.
      if (code === "index_stopped") return { isComplete: false };
      return { isComplete: false, failure: toStorageError("update the search index", error).message };
    } finally {
      waiter.hasStoppedWaiting = true;
    }
  }

  async #updateScope({ agentId, audience, keys, excludeNotes }: SearchScope, waiter: SearchWaiter): Promise<void> {
    const { readOnly, agentIds, getAudienceRoot } = this.#dependencies;
    if (readOnly) return;
    await this.#reconcile();
    const isInScope = (key: string): boolean =>
      parseAgentId(key) === (agentId ?? parseAgentId(key)) &&
      (!audience || [this.#pendingUpdates.get(key)?.audience, this.#resolveAudience?.(key)].includes(audience));
    await this.#indexKeys(
      (keys ?? [...this.#pendingUpdates.keys()]).filter((key) => this.#pendingUpdates.has(key) && isInScope(key)),
      waiter,
    );
    if (keys || excludeNotes || waiter.hasStoppedWaiting) return;
    // Notes can be edited externally, so every search checks them.
    const notesAudience = audience ?? "owner";
    const createNotesJob = (id: string): IndexJob => ({
      type: "notes",
      key: `agent:${id}:main`,
      audience: notesAudience,
      root: getAudienceRoot(id, notesAudience),
    });
    await this.#runJobs((agentId ? [agentId] : agentIds).map(createNotesJob), true);
  }

  /** Once `waiter` times out, the remaining keys are left to background indexing, or every search would repeat them. */
  async #indexKeys(keys: readonly string[], waiter?: SearchWaiter): Promise<void> {
    for (const keyBatch of splitIntoBatches(keys, KEY_BATCH_SIZE)) {
      if (waiter?.hasStoppedWaiting) return;
      const batch = keyBatch.flatMap((key) =>
        this.#pendingUpdates.has(key) ? { key, update: this.#pendingUpdates.get(key) as PendingUpdate } : [],
      );
      const jobs = batch.flatMap(({ key, update }) => this.#buildJobs(key, update));
      if (jobs.length > 0) await this.#runJobs(jobs, waiter !== undefined);
      for (const { key, update } of batch) this.#completeUpdate(key, update);
    }
  }

  #completeUpdate(key: string, update: PendingUpdate): void {
    const latestUpdate = this.#pendingUpdates.get(key);
    if (latestUpdate === update) this.#pendingUpdates.delete(key);
    // A later request finished first. If it deleted or recreated the key, this request has reverted that change.
    else if (!latestUpdate) this.markDirty(key, update.audience);
  }

  #buildJobs(key: string, update: PendingUpdate): IndexJob[] {
    const { rows, layout, getAudienceRoot, agentIds } = this.#dependencies;
    const row = agentIds.includes(parseAgentId(key)) ? rows.get(key) : undefined;
    const audience = this.#resolveAudience?.(key);
    if (!row || !audience) return [{ type: "deleteKey", key }];
    const jobs: IndexJob[] = update.isStale ? [{ type: "deleteKey", key }] : [];
    update.isStale = false;
    jobs.push({
      type: "key",
      key,
      path: layout.resolveTranscriptPath(key, row),
      version: this.#computeRowVersion(row),
      audience,
    });
    if (audience !== "owner")
      jobs.push({ type: "notes", key, audience, root: getAudienceRoot(parseAgentId(key), audience) });
    return jobs;
  }

  async #runJobs(jobs: IndexJob[], isUrgent: boolean): Promise<void> {
    await this.#openIndex();
    const { problems, error } = await this.#indexer.run(jobs, isUrgent);
    for (const problem of problems) this.#dependencies.log.warn({}, `Cannot index a file: ${problem}`);
    if (error) throw new IndexError(error.code, error.message, error.errcode);
  }

  #reconcile(): Promise<void> {
    this.#reconcilePromise ??= this.#markOutdatedKeys().catch((error: unknown) => {
      this.#reconcilePromise = undefined;
      throw error;
    });
    return this.#reconcilePromise;
  }

  async #markOutdatedKeys(): Promise<void> {
    const { rows, agentIds } = this.#dependencies;
    const file = await this.#openIndex();
    for (const agentId of agentIds) {
      if (this.#isClosed) return;
      for (const keys of findOutdatedKeys(agentId, rows, file, (row) => this.#computeRowVersion(row))) {
        for (const key of keys) this.markDirty(key);
        await nextTick();
        if (this.#isClosed) return;
      }
    }
  }

  /** Includes `#path`, because the index stores paths: moving the state directory invalidates every key. */
  #computeRowVersion({ sessionId, sessionFile = "", updatedAt }: SessionRow): string {
    return `${updatedAt} ${crc32(this.#path + sessionId + sessionFile)}`;
  }

  async #openIndex(): Promise<IndexFile> {
    await this.#rebuildPromise;
    if (this.#isClosed) throw new IndexError("index_stopped", "the search index is closed");
    if (this.#indexFile?.isDeletedOrReplaced)
      throw new IndexError("index_damaged", `${this.#path} was deleted or replaced`);
    // A leftover WAL would be applied to the new database.
    if (!this.#indexFile && !statIfExists(this.#path)) deleteIndex(this.#path);
    this.#indexFile ??= new IndexFile(this.#path);
    return this.#indexFile;
  }

  #rebuildIndex(cause: unknown): Promise<void> {
    this.#rebuildPromise ??= (async () => {
      this.#dependencies.log.warn({}, `Rebuilding the search index from the transcripts: ${describeError(cause)}.`);
      await this.#indexer.stop();
      this.#indexFile?.database.close();
      this.#indexFile = undefined;
      deleteIndex(this.#path);
      this.scheduleReconcile();
    })().finally(() => {
      this.#rebuildPromise = undefined;
    });
    return this.#rebuildPromise;
  }
}
