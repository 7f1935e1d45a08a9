import type { CompactionResult } from "../compaction/background/commit-compaction.ts";
import type { CompactionScheduler } from "../compaction/background/compaction-scheduler.ts";
import type { Config } from "../config/config.ts";
import { type Agent, getAgent } from "../config/config.ts";
import type { ContextReport } from "../context/context-report.ts";
import type { Catalog } from "../models/catalog.ts";
import { getCredential, resolveModelRef } from "../models/model-selection.ts";
import { createInputError } from "../platform/error.ts";
import { pick } from "../platform/record.ts";
import type { EngineEvent } from "../queue/events.ts";
import { RunAbortedError } from "../queue/run-outcome.ts";
import type { SessionQueueRegistry } from "../queue/session-queue-registry.ts";
import { type SearchRequest, type SearchResult, searchHistory } from "../recall/search.ts";
import { canonicalizeKey, getMainKey } from "../sessions/key.ts";
import type { SessionLifecycle } from "../sessions/lifecycle/session-lifecycle.ts";
import { buildModelOverride } from "../sessions/row-changes.ts";
import { parseAgentId } from "../storage/key.ts";
import type { Preferences, SessionRow } from "../storage/row.ts";
import type { SearchScope } from "../storage/search.ts";
import type { HistoryStore, KeyedRow, RowQuery, RowStore, Storage } from "../storage/storage.ts";
import { getContentText } from "../transcript/message.ts";
import { type Checkpoint, findCheckpoint, iterateCheckpoints } from "./inspection/checkpoints.ts";
import { type ExportPage, readExportPage } from "./inspection/export.ts";
import { readHistory } from "./inspection/history.ts";

export interface SessionSummary extends KeyedRow {
  agent: Agent;
  /** The model that the next turn will use, as `provider/id`. */
  modelRef: string;
  isRunning: boolean;
}

/** A field that is present and undefined is cleared. */
export interface SessionPatch extends Preferences {
  model?: string;
}

/** A preview reads only the end of a transcript, so that a list costs the same however long its sessions are. */
const PREVIEW_MESSAGE_COUNT = 20;

export interface SessionServiceDependencies {
  config: Config;
  storage: RowStore & HistoryStore & Pick<Storage, "search">;
  catalog: Catalog;
  lifecycle: SessionLifecycle;
  compactions: CompactionScheduler;
  queues: SessionQueueRegistry;
  reportContext(key: string): Promise<ContextReport>;
  emit(event: EngineEvent): void;
}

/** Reads and modifies sessions outside a turn. Accepts session keys in any form that a client may send. */
export class SessionService {
  readonly #dependencies: SessionServiceDependencies;

  constructor(dependencies: SessionServiceDependencies) {
    this.#dependencies = dependencies;
  }

  /** Reads no transcript. */
  async list(query: RowQuery): Promise<{ sessions: SessionSummary[]; total: number }> {
    const { config, storage } = this.#dependencies;
    const agentId = query.agentId === undefined ? undefined : getAgent(config, query.agentId).id;
    const { rows, total } = await storage.listRows({ ...query, agentId });
    return {
      sessions: rows.filter(({ key }) => config.agents.has(parseAgentId(key))).map((row) => this.#toSummary(row)),
      total,
    };
  }

  async get(sessionKey: string): Promise<SessionSummary | undefined> {
    const key = this.#resolveKey(sessionKey);
    const row = await this.#dependencies.storage.getRow(key);
    return row && this.#toSummary({ key, row });
  }

  /** `title` is the earliest of the user's recent messages. */
  async getPreview(key: string): Promise<{ title?: string; lastMessage?: string }> {
    const { items } = await readHistory(this.#dependencies.storage, key, {
      limit: PREVIEW_MESSAGE_COUNT,
      omitImages: true,
    });
    const messages = items
      .flatMap((item) => (item.kind === "message" && item.message.role !== "toolResult" ? [item.message] : []))
      .map(({ role, content }) => ({ role, text: getContentText(content) }))
      .filter(({ text }) => text);
    return { title: messages.find(({ role }) => role === "user")?.text, lastMessage: messages.at(-1)?.text };
  }

  /** Throws if the session exists. It inherits the levels and the user-selected model of `parentKey`, if given. */
  async create(key: string, patch: SessionPatch, parentKey?: string): Promise<SessionSummary> {
    if (await this.get(key)) throw createInputError(`The session ${key} exists already.`);
    const parent = parentKey && (await this.get(parentKey));
    return this.patch(key, {
      ...(parent && pick(parent.row, ["thinkingLevel", "verboseLevel", "reasoningLevel"])),
      ...(parent && parent.row.modelOverrideSource === "user" && { model: parent.modelRef }),
      ...patch,
    });
  }

  /** Creates the session if it does not exist. Does not wait for a running turn. */
  async patch(sessionKey: string, patch: SessionPatch): Promise<SessionSummary> {
    const dependencies = this.#dependencies;
    const key = this.#resolveKey(sessionKey);
    const { model, ...preferences } = patch;
    const rowChanges: Partial<SessionRow> = preferences;
    if ("model" in patch) {
      const modelRef =
        model && dependencies.catalog.resolveRef(getAgent(dependencies.config, parseAgentId(key)), model);
      Object.assign(rowChanges, buildModelOverride(modelRef && (await dependencies.catalog.get(modelRef)).ref));
    }
    if ("authProfileOverride" in patch) {
      rowChanges.authProfileOverrideSource = getCredential(dependencies, patch.authProfileOverride) && "user";
    }
    const updateRow = (): Promise<SessionRow | undefined> =>
      dependencies.storage.updateSessionStoreEntry(key, (row) => ({ ...row, ...rowChanges }));
    const row =
      (await updateRow()) ??
      (await dependencies.queues.runTask(key, async (session) => {
        await dependencies.lifecycle.ensureWritable(session);
        return (await updateRow()) ?? session.snapshot.row;
      }));
    dependencies.emit({ type: "session", key, change: "patch" });
    return this.#toSummary({ key, row });
  }

  /** Aborts active and queued runs and starts a new session. */
  async reset(sessionKey: string): Promise<SessionSummary> {
    const { queues } = this.#dependencies;
    const key = this.#resolveKey(sessionKey);
    await queues.cancel(key, new RunAbortedError("rpc"));
    return queues.runTask(
      key,
      async (session) => {
        await this.#dependencies.lifecycle.resetSession(session);
        return this.#toSummary({ key, row: session.snapshot.row });
      },
      { isReset: true },
    );
  }

  /** Turns continue to run while the compaction is pending. */
  async compact(sessionKey: string, instructions?: string): Promise<CompactionResult> {
    const { queues, compactions } = this.#dependencies;
    return (
      await queues.runTask(this.#resolveKey(sessionKey), (session) =>
        compactions.requestCompaction(session, instructions),
      )
    ).result;
  }

  /** Aborts all runs and removes the row. Returns the archive paths, or undefined if the session does not exist. */
  async delete(sessionKey: string, { archive = true } = {}): Promise<string[] | undefined> {
    const { config, queues, compactions, emit } = this.#dependencies;
    const key = this.#resolveKey(sessionKey);
    if (key === getMainKey(config, parseAgentId(key)))
      throw createInputError(`Cannot delete the main session (${key}). Reset it instead.`);
    await queues.cancel(key, new RunAbortedError("rpc"));
    return queues.runTask(key, async (session) => {
      if (!session.storedSession) return undefined;
      compactions.discard(key, new RunAbortedError("rpc"));
      const archivePaths = await session.remove({ archive });
      emit({ type: "session", key, change: "delete" });
      return archivePaths;
    });
  }

  async getContextReport(sessionKey: string): Promise<ContextReport> {
    return this.#dependencies.reportContext(this.#resolveKey(sessionKey));
  }

  /** Returns the latest `limit` compactions, newest first. */
  async listCheckpoints(sessionKey: string, limit = 25): Promise<Checkpoint[]> {
    const checkpoints: Checkpoint[] = [];
    for await (const getCheckpoint of iterateCheckpoints(this.#dependencies.storage, this.#resolveKey(sessionKey))) {
      if (checkpoints.push(getCheckpoint) >= limit) break;
    }
    return checkpoints;
  }

  async getCheckpoint(sessionKey: string, id: string): Promise<Checkpoint> {
    return findCheckpoint(this.#dependencies.storage, this.#resolveKey(sessionKey), id);
  }

  /** Searches every audience of `agentId` (default: all agents), unless `keys` or `audience` narrows the scope. */
  async search({
    keys,
    agentId,
    audience,
    ...request
  }: SearchScope & Pick<SearchRequest, "query" | "limit"> & Partial<SearchRequest>): Promise<SearchResult> {
    const { config, storage } = this.#dependencies;
    const scope = {
      keys: keys?.map((key) => this.#resolveKey(key)),
      agentId: agentId && getAgent(config, agentId).id,
      audience,
    };
    return searchHistory(storage.search, scope, { snippetLength: 300, waitMs: 2000, ...request });
  }

  export(sessionKey: string, options: { cursor?: string; sessionId?: string } = {}): Promise<ExportPage> {
    return readExportPage(this.#dependencies.storage, this.#resolveKey(sessionKey), options);
  }

  getStoreLocation(agentId: string): string {
    return this.#dependencies.storage.getStoreLocation(agentId);
  }

  #resolveKey(sessionKey: string): string {
    return canonicalizeKey(this.#dependencies.config, sessionKey);
  }

  #toSummary({ key, row }: KeyedRow): SessionSummary {
    const agent = getAgent(this.#dependencies.config, parseAgentId(key));
    return {
      key,
      row,
      agent,
      modelRef: resolveModelRef(this.#dependencies, { agent, row }),
      isRunning: this.#dependencies.queues.isRunning(key),
    };
  }
}
