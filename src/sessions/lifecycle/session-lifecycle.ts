import type { Config } from "../../config/config.ts";
import type { MeasuredContext } from "../../context/measured-context.ts";
import type { Clock } from "../../platform/clock.ts";
import type { Log } from "../../platform/log.ts";
import { pick } from "../../platform/record.ts";
import type { Input } from "../../storage/input.ts";
import { SESSION_RECORD_KINDS } from "../../storage/records.ts";
import type { SessionRow } from "../../storage/row.ts";
import type { HistoryStore, SessionStore } from "../../storage/storage.ts";
import { type Entry, type EntryDraft, getFormatVersion } from "../../transcript/entry.ts";
import type { Content } from "../../transcript/message.ts";
import { resolveAudience } from "../audience.ts";
import type { ClassifiedInput } from "../input-policy.ts";
import { parseKey } from "../key.ts";
import { resetRow } from "../row-changes.ts";
import type { Session, Snapshot } from "../session.ts";
import type { SessionLoader } from "../session-loader.ts";
import { getExpiryReason, getSessionTimes, resolveResetPolicy } from "./expiry.ts";
import { type ForkOptions, INHERITED_ROW_FIELDS, removePendingToolCalls } from "./fork.ts";
import { buildResetExcerpt, RESET_EXCERPT_MAX_IDLE_MS } from "./reset-excerpt.ts";
import { type BranchPoint, findUndoPoint } from "./tree.ts";

export interface SessionLifecycleDependencies {
  config: Config;
  storage: SessionStore & HistoryStore;
  sessionLoader: SessionLoader;
  clock: Clock;
  log: Log;
  newId(): string;
  measureContext(session: Snapshot): Promise<MeasuredContext>;
  /** Called before the live branch of `key` is replaced, which makes a pending compaction stale. */
  onBeforeBranchChange(key: string): void;
  /** Called after a reset with the session that ended, whose memory flush may be due. */
  onSessionEnd(endedSession: Snapshot): void;
  emit(event: { type: "session"; key: string; change: "create" | "reset" | "branch" }): void;
}

interface NewSessionOptions {
  row?: Partial<SessionRow>;
  entries?: EntryDraft[];
  /** An earlier session of the key to continue, with its live branch. */
  resumeFrom?: { source: string; copiedEntries: readonly Entry[] };
}

/** Every operation that starts a transcript for a claimed session or replaces its live branch. */
export class SessionLifecycle {
  readonly #dependencies: SessionLifecycleDependencies;

  constructor(dependencies: SessionLifecycleDependencies) {
    this.#dependencies = dependencies;
  }

  /** Ensures a row and an appendable transcript. Returns a notice for the user if the history is lost. */
  async ensureWritable(session: Session): Promise<string | undefined> {
    const { log } = this.#dependencies;
    const { storedSession, key } = session;
    if (!storedSession) {
      await this.#startFirstSession(session);
    } else if (storedSession.bytes === 0) {
      const start = {
        kind: "fresh",
        sessionId: storedSession.row.sessionId,
        audience: session.snapshot.audience,
      } as const;
      await session.commit({ start, row: (row) => ({ ...row, totalTokens: undefined }) });
      if (!storedSession.row.totalTokens) return undefined;
      log.warn({ key, sessionId: start.sessionId }, "The session's transcript is missing. A new one was started.");
      return "The transcript of this conversation is missing, so it goes on without its history.";
    } else if (!storedSession.header && storedSession.entries.length === 0) {
      log.warn({ key }, "The session's transcript has no valid JSON line. The file is left unchanged.");
      return "The transcript of this conversation could not be read, so it goes on without its history.";
    } else if (getFormatVersion(storedSession.header) === 1) {
      await this.continueInSuccessor(session);
    }
    return undefined;
  }

  /**
   * Starts a new session if the key's audience may not read its transcript: a row was copied by hand with its
   * `sessionFile`, or a sender is no longer an owner or no longer in an identity link.
   */
  async resetOnAudienceMismatch(session: Session): Promise<void> {
    const { config, log, onBeforeBranchChange } = this.#dependencies;
    const { key } = session;
    const origin = session.storedSession?.header?.tidemark;
    if (!origin) return;
    // An edited header can have any value for `audience`, or none.
    const isRevocable = origin.audience === "owner" || String(origin.audience).startsWith("person:linked:");
    if (origin.sessionKey === key && !(isRevocable && ["direct", "user"].includes(parseKey(key).kind))) return;
    if (["owner", origin.audience].includes(resolveAudience(config, key))) return;
    log.warn(
      { key },
      `The transcript was created for another audience (in ${origin.sessionKey}). Starting a new session.`,
    );
    onBeforeBranchChange(key);
    await this.#startSession(session);
  }

  /** Moves the live branch to a new transcript. The conversation keeps its entry ids, timestamps and counters. */
  async continueInSuccessor(session: Session): Promise<void> {
    const { clock, newId } = this.#dependencies;
    const { audience, entries, row } = session.snapshot;
    const { startedAt } = getSessionTimes(row, session.storedSession?.header?.timestamp, clock.now());
    // The root of a successor has no parent in its file; `continuesAfter` names its parent in the predecessor.
    const rootParentId = session.storedSession?.header?.tidemark?.continuesAfter ?? null;
    const copiedEntries = entries.map((entry, index) =>
      index ? entry : { ...entry, parentId: entry.parentId ?? rootParentId },
    );
    await session.commit({
      start: { kind: "successor", sessionId: newId(), audience, copiedEntries },
      row: (currentRow) => ({ ...currentRow, sessionStartedAt: startedAt }),
    });
  }

  /** Archives the conversation and starts another under the same key. */
  async resetSession(session: Session, options?: NewSessionOptions): Promise<void> {
    const { onBeforeBranchChange, onSessionEnd, emit } = this.#dependencies;
    const { key, snapshot: endedSession } = session;
    onBeforeBranchChange(key);
    await this.#startSession(session, options);
    onSessionEnd(endedSession);
    emit({ type: "session", key, change: "reset" });
  }

  /** Starts the session of an isolated run, once for each run id. The previous run gets no memory flush. */
  async startIsolatedSession(session: Session, { runId, machine }: Input): Promise<void> {
    if (!machine?.isolatedFor || session.snapshot.row.startedByRun === runId) return;
    const { storage, clock, newId, onBeforeBranchChange, emit } = this.#dependencies;
    onBeforeBranchChange(session.key);
    const change = session.storedSession ? "reset" : "create";
    await session.commit({
      start: { kind: "fresh", sessionId: newId(), audience: machine.isolatedFor },
      pins: machine.to ? await storage.listPins(machine.to.key) : [],
      row: (row) => ({ ...resetRow(row, clock.now(), { isIsolated: true }), startedByRun: runId }),
    });
    emit({ type: "session", key: session.key, change });
  }

  /** Resets a session that had expired when a user's message arrived. Returns a notice for the user. */
  async resetIfExpired(session: Session, input: ClassifiedInput): Promise<string | undefined> {
    const { config, clock } = this.#dependencies;
    const { storedSession, key } = session;
    if (!storedSession || !input.policy.resetsExpiredSession) return undefined;
    const times = getSessionTimes(storedSession.row, storedSession.header?.timestamp, clock.now());
    const reason = getExpiryReason(
      resolveResetPolicy(config.session, key, input.address?.channel),
      times,
      input.receivedAt,
    );
    if (!reason) return undefined;
    const wasRecentlyActive = input.receivedAt - times.lastInteractionAt < RESET_EXCERPT_MAX_IDLE_MS;
    const content = wasRecentlyActive ? buildResetExcerpt(storedSession.entries) : undefined;
    await this.resetSession(session, {
      entries: content ? [{ type: "custom_message", customType: "tidemark.handover", content, display: false }] : [],
    });
    if (storedSession.entries.length === 0) return undefined;
    const cause = reason === "daily" ? "by the daily reset" : "after a pause";
    return `A new session was started ${cause}. The earlier conversation is archived.`;
  }

  /** Starts `session` with the context, audience and pins of `parent`. */
  async startFork(session: Session, { parent, entries, row, pins }: ForkOptions): Promise<void> {
    const { storage, clock, newId, emit } = this.#dependencies;
    const { key: parentKey, audience } = parent;
    const start = { sessionId: newId(), audience };
    await session.commit({
      start:
        entries.length > 0
          ? { ...start, kind: "fork", copiedEntries: entries, source: parentKey }
          : { ...start, kind: "fresh" },
      fence: { session: { key: parentKey, sessionId: parent.row.sessionId } },
      pins: pins ?? (await storage.listPins(parentKey)),
      row: (currentRow) => ({
        ...resetRow(currentRow, clock.now()),
        ...pick(parent.row, INHERITED_ROW_FIELDS),
        parentSessionKey: parentKey,
        ...row,
      }),
    });
    emit({ type: "session", key: session.key, change: "create" });
  }

  /** The entries that a thread or sub-agent starts with: none if they exceed its compaction threshold. */
  async selectInheritedEntries(parent: Snapshot, row?: Partial<SessionRow>): Promise<readonly Entry[]> {
    const entries = removePendingToolCalls(parent.entries);
    const child = { ...parent, entries, row: { ...parent.row, ...row } };
    const context = await this.#dependencies.measureContext(child).catch(() => undefined);
    return context && context.tokens <= context.budget.threshold ? entries : [];
  }

  /** Makes `point` the leaf of the active branch and appends `summary`. The previous branch stays in the transcript. */
  async moveToBranchPoint(
    session: Session,
    point: BranchPoint,
    { summary, byRun }: { summary: string; byRun?: string },
  ): Promise<void> {
    const { newId, onBeforeBranchChange, emit } = this.#dependencies;
    await this.ensureWritable(session);
    const { key, entries, audience } = session.snapshot;
    onBeforeBranchChange(key);
    const fromId = entries.at(-1)?.id ?? "root";
    const entry: EntryDraft = { type: "branch_summary", fromId, summary, details: { tidemark: { byRun } } };
    // A successor transcript has only part of the tree, and `point` may be outside it.
    const liveIds = new Set(entries.map(({ id }) => id));
    const isInFile = point.entries.length > 0 && point.entries.every(({ id }) => liveIds.has(id));
    const needsSuccessor = session.storedSession?.header?.tidemark?.continuesAfter !== undefined && !isInFile;
    await session.commit({
      start: needsSuccessor
        ? { kind: "successor", sessionId: newId(), audience, copiedEntries: point.entries }
        : undefined,
      entries: [needsSuccessor ? entry : { ...entry, parentId: point.leafId }],
      row: (row) => ({ ...row, totalTokens: undefined, totalTokensFresh: false }),
      records: { drop: [{ kind: "head", key }] },
    });
    emit({ type: "session", key, change: "branch" });
  }

  /** Returns the user message of the removed turn, or undefined if the session has no turn. */
  async undoLastTurn(session: Session, byRun: string): Promise<Content | undefined> {
    const target = await findUndoPoint(this.#dependencies.storage, session.snapshot);
    if (target) await this.moveToBranchPoint(session, target.point, { summary: target.summary, byRun });
    return target?.point.message;
  }

  /** A thread starts as a fork of its chat. A forum topic starts empty. */
  async #startFirstSession(session: Session): Promise<void> {
    const { storage, sessionLoader, emit } = this.#dependencies;
    const { key, audience } = session.snapshot;
    const { agentId, base } = parseKey(key);
    const parentKey = `agent:${agentId}:${base}`;
    const stored = key.startsWith(`${parentKey}:thread:`) ? await storage.readSession(parentKey) : undefined;
    const parent = stored && sessionLoader.createSnapshot(parentKey, stored);
    if (parent?.audience === audience)
      return this.startFork(session, { parent, entries: await this.selectInheritedEntries(parent) });
    await this.#startSession(session);
    emit({ type: "session", key, change: "create" });
  }

  #startSession(session: Session, { row, entries, resumeFrom }: NewSessionOptions = {}): Promise<void> {
    const { config, clock, newId } = this.#dependencies;
    const { key, storedSession } = session;
    // A sub-agent's audience cannot be derived from its key.
    const isSubagent = storedSession?.row.spawnedBy && parseKey(key).kind === "machine";
    const start = {
      sessionId: newId(),
      audience: isSubagent ? session.snapshot.audience : resolveAudience(config, key),
    };
    return session.commit({
      start: resumeFrom ? { ...start, kind: "resumed", ...resumeFrom } : { ...start, kind: "fresh" },
      entries,
      // These records belong to the session that ends.
      records: storedSession && { drop: SESSION_RECORD_KINDS.map((kind) => ({ kind, key })) },
      row: (currentRow) => ({ ...resetRow(currentRow, clock.now()), ...row }),
    });
  }
}
