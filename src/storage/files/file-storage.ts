import { join } from "node:path";
import { type Config, getAgent, resolvePath } from "../../config/config.ts";
import type { Clock } from "../../platform/clock.ts";
import type { Log } from "../../platform/log.ts";
import type { Audience } from "../../transcript/entry.ts";
import type { InboxItem, Input, Outcome, RunCompletion } from "../input.ts";
import { parseAgentId } from "../key.ts";
import type { Records } from "../records.ts";
import type { SessionRow } from "../row.ts";
import { interceptWrites } from "../shared/intercept-writes.ts";
import { TextFileCache } from "../shared/text-file-cache.ts";
import type { Transcript } from "../shared/transcript.ts";
import { readSessionData } from "../shared/user-data.ts";
import { createPastSession, readSessionEntries, walkSession } from "../shared/walk-session.ts";
import type { Spending } from "../spending.ts";
import type * as api from "../storage.ts";
import type { FileStorageDependencies } from "./dependencies.ts";
import { createDirectory, toStorageError } from "./disk.ts";
import { DiskDirectory } from "./disk-directory.ts";
import { eraseUserData } from "./erase-user-data.ts";
import { FileClaim } from "./file-claim.ts";
import { FileImporter } from "./file-importer.ts";
import { FileRelocator } from "./file-relocator.ts";
import { FileRetentionStore } from "./file-retention-store.ts";
import { createJobFiles } from "./job-files.ts";
import { InboxTable } from "./journal/inbox-table.ts";
import { Journal } from "./journal/journal.ts";
import { JournalRepair, openJournal } from "./journal/journal-repair.ts";
import { readPins } from "./journal/pin-table.ts";
import { RecordTable } from "./journal/record-table.ts";
import { RowTable } from "./journal/row-table.ts";
import { createSpendingTable } from "./journal/spending-table.ts";
import { runMaintenanceLoop } from "./maintenance-loop.ts";
import { OwnerLock } from "./owner-lock.ts";
import { retireAgent } from "./retire-agent.ts";
import { FileSearch } from "./search/file-search.ts";
import { StateLayout } from "./state-layout.ts";
import { StoreFile } from "./store/store-file.ts";
import { walkSessionFiles, walkSessions } from "./transcripts/lineage.ts";
import { findSessionPath } from "./transcripts/start-transcript.ts";
import { createTranscriptReader } from "./transcripts/transcript-reader.ts";
import { Transcripts } from "./transcripts/transcripts.ts";
import { LockPayload } from "./transcripts/write-lock.ts";
import { findUserData } from "./user-data.ts";

export interface FileStorageOptions {
  config: Config;
  clock: Clock;
  log: Log;
  /** Opens a directory that another process owns. Every write fails. */
  readOnly?: boolean;
  /** The only agent's sessions directory, if it is outside the state directory. */
  sessionsDir?: string;
}

/** Single-machine storage in a state directory. */
export class FileStorage implements api.Storage {
  readonly search: FileSearch;
  readonly records: Records;
  readonly spending: Spending;
  readonly jobs: api.JobFiles;
  readonly retention: FileRetentionStore;
  readonly importer: FileImporter;
  readonly relocator: FileRelocator;
  readonly #options: FileStorageOptions;
  readonly #lock?: OwnerLock;
  readonly #repair?: JournalRepair;
  readonly #lockPayload: LockPayload;
  readonly #dependencies: FileStorageDependencies;
  readonly #stores = new Map<string, StoreFile>();
  readonly #textFiles = new TextFileCache();
  readonly #pendingFileWrites = new Set<Promise<void>>();
  readonly #closeController = new AbortController();

  static async open(options: FileStorageOptions): Promise<FileStorage> {
    let lock: OwnerLock | undefined;
    try {
      if (!options.readOnly) createDirectory(options.config.stateDir);
      lock = options.readOnly ? undefined : new OwnerLock(options.config.stateDir);
      const layout = new StateLayout(options.config.stateDir, options.sessionsDir);
      const journal = lock
        ? await openJournal(layout, options.clock.now())
        : new Journal(layout.journalPath, { readOnly: true });
      const storage = new FileStorage(options, lock, layout, journal);
      await storage.#withJournalRepair(() => storage.#refreshStores());
      if (lock)
        void runMaintenanceLoop(storage.#dependencies, storage.#stores, options.log, storage.#closeController.signal);
      return storage;
    } catch (error) {
      lock?.release();
      throw toStorageError(`open ${options.config.stateDir}`, error);
    }
  }

  private constructor(options: FileStorageOptions, lock: OwnerLock | undefined, layout: StateLayout, journal: Journal) {
    const { config, clock, log } = options;
    this.#options = options;
    this.#lock = lock;
    this.#lockPayload = new LockPayload(join(config.stateDir, "write-lock.json"));
    const rows = new RowTable(journal);
    const transcripts = new Transcripts({
      limits: config.session.writeLock,
      log,
      payload: this.#lockPayload,
      signal: this.#closeController.signal,
    });
    const inbox = new InboxTable(journal);
    const records = new RecordTable(journal);
    this.records = {
      list: (kind, key) => this.#withJournalRepair(() => records.list(kind, key)),
      find: (kind, id) => this.#withJournalRepair(() => records.find(kind, id)),
      change: (change) => this.#withJournalRepair(() => records.change(change)),
    };
    this.spending = createSpendingTable(journal);
    this.jobs = createJobFiles(resolvePath(config.cron.store, config.stateDir), this.#textFiles);
    this.#dependencies = {
      records,
      layout,
      journal,
      rows,
      transcripts,
      inbox,
      clock,
      withJournalRepair: (operation) => this.#withJournalRepair(operation),
      loadRow: (key) => this.getRow(key),
      onChange: (key, audience) => this.search.markDirty(key, audience),
    };
    this.search = new FileSearch({
      ...{ layout, rows, log, readOnly: !lock, agentIds: [...config.agents.keys()] },
      getAudienceRoot: (agentId, audience) => this.#getAudienceRoot(agentId, audience),
      readNote: (agentId, audience, path) => this.getDirectory(agentId, audience).read(path),
    });
    this.retention = new FileRetentionStore(this.#dependencies, this.#stores, this.search);
    this.relocator = new FileRelocator(this.#dependencies, this.search);
    this.importer = new FileImporter(config, this.#dependencies, this.#stores);
    if (!lock) return;
    const openStores = (): void => {
      const dependencies = { journal, rows, clock, log, onEdit: () => this.search.scheduleReconcile() };
      for (const id of config.agents.keys())
        this.#stores.set(id, new StoreFile(layout.getStorePath(id), id, dependencies));
    };
    this.#repair = new JournalRepair(this.#dependencies, this.#stores, openStores, log);
  }

  /** Publishes the owning gateway's `url` to other processes. */
  publishUrl(url: string): void {
    this.#lock?.announce(url);
  }

  acceptInput(key: string, input: Input, maxPendingInputs: number): Promise<api.AcceptResult> {
    return this.#writeJournal(() => this.#dependencies.inbox.add(key, input, maxPendingInputs));
  }

  listInbox(key: string): Promise<InboxItem[]> {
    return this.#withJournalRepair(() => this.#dependencies.inbox.listPending(key));
  }

  listPendingKeys(): Promise<string[]> {
    return this.#withJournalRepair(() => this.#dependencies.inbox.listKeys());
  }

  countPendingInputs(): Promise<number> {
    return this.#withJournalRepair(() => this.#dependencies.inbox.count());
  }

  getOutcome(key: string, runId: string): Promise<Outcome | undefined> {
    return this.#withJournalRepair(() => this.#dependencies.inbox.find(key, runId)?.outcome);
  }

  storeOutcomes(key: string, completions: RunCompletion[], options: { keepInput: boolean }): Promise<void> {
    return this.#writeJournal(() => this.#dependencies.inbox.completeRuns(key, completions, options));
  }

  async acquireClaim(key: string): Promise<api.Claim> {
    return new FileClaim(key, this.#dependencies);
  }

  readSession(key: string): Promise<api.StoredSession | undefined> {
    return new FileClaim(key, this.#dependencies).load();
  }

  walkBranch(key: string, from?: api.WalkStart, sessionId?: string): AsyncIterable<api.WalkItem> {
    return walkSession(this.#listTranscripts(key, sessionId), from);
  }

  readEntries(key: string, cursor?: string, sessionId?: string): AsyncIterable<api.WalkItem> {
    return readSessionEntries(this.#listTranscripts(key, sessionId), cursor);
  }

  async *listSessions(key: string): AsyncGenerator<api.PastSession> {
    const currentPath = await this.#resolveSessionPath(key);
    for await (const { path, header } of currentPath
      ? walkSessions(currentPath, this.#dependencies.transcripts.getHeader)
      : []) {
      if (header) yield createPastSession(header, () => this.#listTranscriptsFromPath(path));
    }
  }

  getRow(key: string): Promise<SessionRow | undefined> {
    return this.#withJournalRepair(async () => {
      await this.#stores.get(parseAgentId(key))?.refresh();
      return this.#dependencies.rows.get(key);
    });
  }

  listRows(query: api.RowQuery): Promise<{ rows: api.KeyedRow[]; total: number }> {
    return this.#withJournalRepair(async () => {
      await this.#refreshStores();
      return this.#dependencies.rows.list(query);
    });
  }

  async updateSessionStore(agentId: string, change: (rows: Map<string, SessionRow>) => void): Promise<void> {
    const { rows, clock } = this.#dependencies;
    await this.#stores.get(agentId)?.refresh();
    for (const key of await this.#writeJournal(() => rows.changeAll(agentId, change, clock.now())))
      this.search.markDirty(key);
  }

  async updateSessionStoreEntry(key: string, change: api.RowChange): Promise<SessionRow | undefined> {
    const { rows, clock } = this.#dependencies;
    await this.#stores.get(parseAgentId(key))?.refresh();
    return this.#writeJournal(() => rows.change(key, (row) => row && change(row), clock.now()));
  }

  listPins(key: string): Promise<api.Pin[]> {
    return this.#withJournalRepair(() => readPins(this.#dependencies.journal, key));
  }

  getDirectory(agentId: string, audience: Audience): api.Directory {
    const { config } = this.#options;
    const { workspace } = getAgent(config, agentId);
    const directory = new DiskDirectory(
      { root: this.#getAudienceRoot(agentId, audience), workspace, stateDir: config.stateDir },
      this.#textFiles,
    );
    return interceptWrites(directory, (write) => {
      const pendingWrite = write().finally(() => this.#pendingFileWrites.delete(pendingWrite));
      this.#pendingFileWrites.add(pendingWrite);
      return pendingWrite;
    });
  }

  readInstructions(agentId: string, name: api.InstructionFile): Promise<string | undefined> {
    return this.#textFiles.read(join(getAgent(this.#options.config, agentId).workspace, name));
  }

  async collectUserData(selector: api.AudienceSelector): Promise<api.UserData> {
    await this.#refreshStores();
    const { keys, transcripts, files } = await findUserData(this.#dependencies, selector);
    return { sessions: await readSessionData(this, keys), transcripts, files };
  }

  async eraseUserData(selector: api.AudienceSelector): Promise<void> {
    // A cancelled turn or flush does not wait for the write that its tool has started.
    await Promise.allSettled(this.#pendingFileWrites);
    return eraseUserData(this.#dependencies, this.#stores, this.search, selector);
  }

  async archiveAgent(agentId: string): Promise<string | undefined> {
    await this.#stores.get(agentId)?.flush();
    this.#stores.delete(agentId);
    const archivePath = await retireAgent(this.#dependencies, agentId);
    await this.search.dropAgent(agentId);
    return archivePath;
  }

  getStoreLocation(agentId: string): string {
    return this.#dependencies.layout.getStorePath(agentId);
  }

  async close(): Promise<void> {
    if (this.#closeController.signal.aborted) return;
    this.#closeController.abort();
    await this.search.close();
    await this.#repair?.close();
    for (const store of this.#stores.values()) await store.flush();
    await this.#dependencies.journal.close();
    if (this.#lock) this.#lockPayload.remove();
    this.#lock?.release();
  }

  async #withJournalRepair<T>(operation: () => T | Promise<T>): Promise<T> {
    return this.#repair ? this.#repair.withRepair(operation) : operation();
  }

  #writeJournal<T>(change: () => T): Promise<T> {
    return this.#withJournalRepair(() => this.#dependencies.journal.write(change));
  }

  /** Yields the newest transcript first. */
  async *#listTranscripts(key: string, sessionId?: string): AsyncGenerator<Transcript> {
    const path = await this.#resolveSessionPath(key, sessionId);
    if (path) yield* this.#listTranscriptsFromPath(path);
  }

  async *#listTranscriptsFromPath(path: string): AsyncGenerator<Transcript> {
    const { getHeader, indexes } = this.#dependencies.transcripts;
    for await (const file of walkSessionFiles(path, getHeader)) yield createTranscriptReader(file, indexes);
  }

  async #resolveSessionPath(key: string, sessionId?: string): Promise<string | undefined> {
    const row = await this.getRow(key);
    const currentPath = row && this.#dependencies.layout.resolveTranscriptPath(key, row);
    const isCurrent = sessionId === undefined || sessionId === row?.sessionId;
    return currentPath && !isCurrent ? findSessionPath(this.#dependencies, currentPath, sessionId) : currentPath;
  }

  #getAudienceRoot(agentId: string, audience: Audience): string {
    const { workspace } = getAgent(this.#options.config, agentId);
    return audience === "owner" ? workspace : this.#dependencies.layout.getAudienceDirectory(agentId, audience);
  }

  async #refreshStores(): Promise<void> {
    for (const store of this.#stores.values()) await store.refresh();
  }
}
