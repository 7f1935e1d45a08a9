import { setTimeout as sleep } from "node:timers/promises";
import { type Config, getAgent } from "../../config/config.ts";
import type { Clock } from "../../platform/clock.ts";
import { describeError } from "../../platform/error.ts";
import type { Log } from "../../platform/log.ts";
import type { Audience } from "../../transcript/entry.ts";
import type { Fence } from "../fence.ts";
import type { InboxItem, Input, Outcome, RunCompletion } from "../input.ts";
import { StorageInterruptedError } from "../interrupted-error.ts";
import { parseAgentId } from "../key.ts";
import type { Records } from "../records.ts";
import type { Relocator } from "../relocation.ts";
import type { SessionRow } from "../row.ts";
import type { SessionImporter } from "../session-importer.ts";
import { removeOwner, writeOwner } from "../shared/owner.ts";
import type { Transcript } from "../shared/transcript.ts";
import { readSessionData } from "../shared/user-data.ts";
import { createPastSession, readSessionEntries, walkSession } from "../shared/walk-session.ts";
import type * as api from "../storage.ts";
import { type ClaimDependencies, loadSession, PostgresClaim, readCurrentSession, toStoredSession } from "./claim.ts";
import { PostgresCluster } from "./cluster/cluster.ts";
import { Leases } from "./cluster/leases.ts";
import { NotificationBus } from "./cluster/notification-bus.ts";
import { Database, type Sql } from "./database.ts";
import { PostgresDirectory } from "./directory.ts";
import { createFencedTransaction, type FencedTransaction } from "./fencing.ts";
import { createImporter } from "./importer.ts";
import { addInput, completeRuns, countPendingInputs, getRunStates, listInbox, listPendingKeys } from "./inbox.ts";
import { InstructionReader } from "./instruction-reader.ts";
import { createJobFiles } from "./jobs.ts";
import { LiveBranches } from "./live-branches.ts";
import { createRecords, readPins } from "./records.ts";
import { createRelocator } from "./relocator.ts";
import { PostgresRetentionStore } from "./retention-store.ts";
import { changeRow, listRows, readRow, removeRows } from "./rows.ts";
import { migrate } from "./schema.ts";
import { PostgresSearch } from "./search/search.ts";
import { dropStreams } from "./search/streams.ts";
import { PostgresSpending } from "./spending.ts";
import {
  archiveTranscripts,
  buildTranscriptChain,
  findTranscriptBySessionId,
  listLinkedTranscripts,
  openTranscript,
  parseHeader,
  type TranscriptRow,
} from "./transcripts.ts";
import { eraseUserData, findUserData, listAllKeys, removeKeys } from "./user-data.ts";

interface PostgresStorageOptions {
  config: Config;
  clock: Clock;
  log: Log;
}

const INDEX_INTERVAL_MS = 1000;
const INDEX_BUDGET_MS = 250;

/** Storage in a PostgreSQL database, which any number of processes share. */
export class PostgresStorage implements api.Storage {
  readonly database: Database;
  readonly cluster: PostgresCluster;
  readonly search: PostgresSearch;
  readonly records: Records;
  readonly spending: PostgresSpending;
  readonly jobs: api.JobFiles;
  readonly retention: PostgresRetentionStore;
  readonly importer: SessionImporter;
  readonly relocator: Relocator;
  readonly #options: PostgresStorageOptions;
  readonly #dependencies: ClaimDependencies;
  readonly #instructions: InstructionReader;
  readonly #runFenced: FencedTransaction;
  #indexingPromise?: Promise<unknown>;
  #isClosed = false;

  static async open(options: PostgresStorageOptions): Promise<PostgresStorage> {
    const database = new Database(options.config.storage);
    const bus = new NotificationBus(database);
    try {
      // The bus connects first, because the pool would leak a connection that fails for lack of a password.
      await bus.start(() => migrate(database));
    } catch (error) {
      await Promise.all([bus.close(), database.close()]);
      throw error;
    }
    return new PostgresStorage(options, database, bus);
  }

  private constructor(options: PostgresStorageOptions, database: Database, bus: NotificationBus) {
    const { clock } = options;
    const { query } = database;
    this.#options = options;
    this.#dependencies = { database, clock, leases: new Leases(query), branches: new LiveBranches(query) };
    this.#instructions = new InstructionReader(query);
    this.#runFenced = createFencedTransaction(database, this.#dependencies.leases);
    this.database = database;
    this.cluster = new PostgresCluster(database, bus, this.#dependencies.leases, options);
    this.search = new PostgresSearch(database, (agentId, audience) => this.getDirectory(agentId, audience));
    this.records = createRecords(database, this.#dependencies.leases);
    this.spending = new PostgresSpending(database, clock);
    this.jobs = createJobFiles(database, this.#runFenced);
    this.retention = new PostgresRetentionStore(database, clock);
    this.relocator = createRelocator(this.#dependencies);
    this.importer = createImporter(database);
    void this.#runIndexingLoop();
  }

  publishUrl(url: string): void {
    writeOwner(this.#options.config.stateDir, url);
  }

  async acceptInput(key: string, input: Input, maxPending: number, fence?: Fence): Promise<api.AcceptResult> {
    await this.cluster.waitUntilReady();
    const acceptance = await this.#runFenced(fence, async (sql) => {
      const result = await addInput(sql, key, input, maxPending);
      if (result.status === "accepted") await this.cluster.enqueue(key, sql);
      return result;
    });
    if (acceptance.status === "accepted") this.cluster.notifyWorkers();
    return acceptance;
  }

  listInbox(key: string): Promise<InboxItem[]> {
    return listInbox(this.database.query, key);
  }

  listPendingKeys(): Promise<string[]> {
    return listPendingKeys(this.database.query);
  }

  countPendingInputs(): Promise<number> {
    return countPendingInputs(this.database.query);
  }

  async getOutcome(key: string, runId: string): Promise<Outcome | undefined> {
    const [state] = await getRunStates(this.database.query, [{ key, runId }]);
    return state === "open" ? undefined : state;
  }

  storeOutcomes(key: string, completions: RunCompletion[], options: { keepInput: boolean }): Promise<void> {
    return this.database.transaction((sql) => completeRuns(sql, key, completions, options));
  }

  async acquireClaim(key: string): Promise<api.Claim> {
    return new PostgresClaim(key, await this.cluster.acquireClaim(key), this.#dependencies);
  }

  async readSession(key: string): Promise<api.StoredSession | undefined> {
    return toStoredSession(await loadSession(this.#dependencies, key));
  }

  walkBranch(key: string, from?: api.WalkStart, sessionId?: string): AsyncIterable<api.WalkItem> {
    return walkSession(this.#listTranscripts(key, sessionId), from);
  }

  readEntries(key: string, cursor?: string, sessionId?: string): AsyncIterable<api.WalkItem> {
    return readSessionEntries(this.#listTranscripts(key, sessionId), cursor);
  }

  async *listSessions(key: string): AsyncGenerator<api.PastSession> {
    const { query } = this.database;
    const transcripts = new Map((await listLinkedTranscripts(query, key)).map((row) => [row.id, row]));
    // After a merge of two keys, the current session need not be the latest that was stored.
    const currentId = (await readCurrentSession(query, key))?.transcript?.id;
    for (const latestTranscript of [...transcripts.values()].sort(
      (a, b) => Number(b.id === currentId) - Number(a.id === currentId),
    )) {
      const header = latestTranscript.is_last ? parseHeader(latestTranscript) : undefined;
      if (header)
        yield createPastSession(header, () =>
          buildTranscriptChain(latestTranscript, (id) => transcripts.get(id)).map((row) => openTranscript(query, row)),
        );
    }
  }

  getRow(key: string): Promise<SessionRow | undefined> {
    return readRow(this.database.query, key);
  }

  listRows(query: api.RowQuery): Promise<api.RowPage> {
    return listRows(this.database.query, query);
  }

  updateSessionStore(agentId: string, change: (rows: Map<string, SessionRow>) => void): Promise<void> {
    return this.database.transaction(async (sql) => {
      const storedRows = await sql<{ key: string; row: string }>(
        "SELECT key, row FROM sessions WHERE agent_id = $1 ORDER BY key FOR UPDATE",
        agentId,
      );
      const oldRows = new Map(storedRows.map(({ key, row }): [string, SessionRow] => [key, JSON.parse(row)]));
      const newRows = new Map(oldRows);
      change(newRows);
      await removeRows(
        sql,
        [...oldRows.keys()].filter((key) => !newRows.has(key)),
      );
      for (const [key, row] of newRows) await changeRow(sql, key, [oldRows.get(key), row], this.#options.clock.now());
    });
  }

  updateSessionStoreEntry(key: string, change: api.RowChange): Promise<SessionRow | undefined> {
    return this.database.transaction(async (sql) => {
      const row = await readRow(sql, key, "FOR UPDATE");
      return changeRow(sql, key, [row, row && change(row)], this.#options.clock.now());
    });
  }

  listPins(key: string): Promise<api.Pin[]> {
    return readPins(this.database.query, key);
  }

  getDirectory(agentId: string, audience: Audience, fence?: Fence): api.Directory {
    const writeSql: Sql = (text, ...values) => this.#runFenced(fence, (sql) => sql(text, ...values));
    return new PostgresDirectory(this.database.query, writeSql, this.#options.clock, agentId, audience);
  }

  readInstructions(agentId: string, name: api.InstructionFile): Promise<string | undefined> {
    return this.#instructions.read(getAgent(this.#options.config, agentId), name);
  }

  async collectUserData(selector: api.AudienceSelector): Promise<api.UserData> {
    const { keys, transcripts, files } = await findUserData(this.database.query, selector);
    return { sessions: await readSessionData(this, keys), transcripts, files };
  }

  async eraseUserData(selector: api.AudienceSelector): Promise<void> {
    await this.spending.flush();
    await eraseUserData(this.database, selector, this.#options.clock.now());
  }

  /** The transcripts remain as `deleted` archives, which backups include. */
  async archiveAgent(agentId: string): Promise<undefined> {
    await this.database.transaction(async (sql) => {
      const keys = (await listAllKeys(sql)).filter((key) => key.startsWith("agent:") && parseAgentId(key) === agentId);
      await removeKeys(sql, keys);
      const transcripts = await sql<TranscriptRow>(
        "UPDATE transcripts SET is_linked = false WHERE agent_id = $1 AND is_linked RETURNING id, stem",
        agentId,
      );
      await archiveTranscripts(sql, transcripts, "deleted", this.#options.clock.now());
      await dropStreams(sql, "agent_id = $1", agentId);
    });
  }

  getStoreLocation(): string {
    return this.database.location;
  }

  async close(): Promise<void> {
    if (this.#isClosed) return;
    this.#isClosed = true;
    removeOwner(this.#options.config.stateDir);
    await Promise.allSettled([
      this.#dependencies.leases.close(),
      this.#indexingPromise,
      this.spending.flush(),
      this.cluster.close(),
    ]);
    await this.database.close();
  }

  /** Newest first. */
  async *#listTranscripts(key: string, sessionId?: string): AsyncGenerator<Transcript> {
    const { query } = this.database;
    const { row, transcript: current } = (await readCurrentSession(query, key)) ?? {};
    const isCurrent = (sessionId ?? row?.sessionId) === row?.sessionId;
    if (!current) return;
    if (isCurrent) yield openTranscript(query, current);
    if (isCurrent && current.continues === null) return;
    const transcripts = await listLinkedTranscripts(query, key);
    const getById = (id: number | null): TranscriptRow | undefined =>
      transcripts.find((transcript) => transcript.id === id);
    for (const transcript of buildTranscriptChain(
      isCurrent ? getById(current.continues) : findTranscriptBySessionId(transcripts, sessionId ?? ""),
      getById,
    ))
      yield openTranscript(query, transcript);
  }

  async #runIndexingLoop(): Promise<void> {
    for (let lastError: string | undefined; await sleep(INDEX_INTERVAL_MS, true, { ref: false });) {
      if (this.#isClosed) return;
      this.#indexingPromise = this.search.indexScope({}, INDEX_BUDGET_MS).catch((error: unknown) => {
        if (!(error instanceof StorageInterruptedError) && describeError(error) !== lastError)
          this.#options.log.error({}, `Indexing failed. ${describeError(error)}`);
        lastError = describeError(error);
      });
      await this.#indexingPromise;
    }
  }
}
