import type { Config } from "../config/config.ts";
import type { Clock } from "../platform/clock.ts";
import { HOUR_MS } from "../platform/clock.ts";
import { deriveUuid } from "../platform/derive-uuid.ts";
import { getErrorCode } from "../platform/error.ts";
import { sum } from "../platform/record.ts";
import type { RunRegistry } from "../queue/run-registry.ts";
import type { SessionQueueRegistry } from "../queue/session-queue-registry.ts";
import type { Caller } from "../sessions/caller.ts";
import { buildConversationKey, resolveSender } from "../sessions/caller.ts";
import type { SessionLifecycle } from "../sessions/lifecycle/session-lifecycle.ts";
import { resolveBranchPoint } from "../sessions/lifecycle/tree.ts";
import type { Session } from "../sessions/session.ts";
import type { SessionLoader } from "../sessions/session-loader.ts";
import type { ApiRequest, Input } from "../storage/input.ts";
import type { StoredRecord } from "../storage/records.ts";
import type { HistoryStore, InboxStore, RecordStore, SessionStore } from "../storage/storage.ts";
import { toContextMessage } from "../transcript/context-messages.ts";
import { type Entry, getEntryMetadata } from "../transcript/entry.ts";
import { computeHistoryId, HISTORY_ID_PATTERN } from "../transcript/history-ids.ts";
import { findLatestCompaction, selectLiveBranch } from "../transcript/live-branch.ts";
import { type Block, getContentText, type Message, toBlocks } from "../transcript/message.ts";
import type { RequestOptions } from "../transcript/setup.ts";
import { hashSystemPrompt } from "../turn/api-turn.ts";
import type { Receipt } from "./chat-service.ts";

export interface ConversationRequest extends Pick<Input, "thinkingLevel"> {
  caller: Caller;
  /** Ends with the message that the model must answer. */
  messages: Message[];
  setup: RequestOptions;
  /** Idempotency key: a repeated id returns the first reply. Only a failed or aborted run is executed again. */
  runId?: string;
  /** The caller marked this request as a possible duplicate. */
  isRetry?: boolean;
}

type EnqueueRequest = (key: string, runId: string, program: Omit<ApiRequest, "setup">) => Promise<Receipt>;

/** Much longer than any client's retry period. */
const RETRY_RECORD_TTL_MS = HOUR_MS;
/** In characters. Two unrelated callers do not share a prefix of this length by chance. */
const MIN_UNIQUE_PREFIX_LENGTH = 2000;

export interface HistoryMatcherDependencies {
  config: Config;
  storage: SessionStore & HistoryStore & InboxStore & RecordStore;
  sessionLoader: SessionLoader;
  lifecycle: SessionLifecycle;
  queues: Pick<SessionQueueRegistry, "runTask">;
  runs: Pick<RunRegistry, "waitForOutcome">;
  clock: Clock;
  newId(): string;
}

/**
 * Finds the session for a request that repeats its whole history. Each message id is a hash of the caller and of the
 * history up to that message, so a few lookups find the longest prefix that this caller has stored.
 */
export class HistoryPrefixMatcher {
  readonly #dependencies: HistoryMatcherDependencies;

  constructor(dependencies: HistoryMatcherDependencies) {
    this.#dependencies = dependencies;
  }

  async routeRequest(
    { caller, messages, setup, runId: callerRunId, isRetry }: ConversationRequest,
    enqueueRequest: EnqueueRequest,
  ): Promise<Receipt> {
    const { config, storage, clock, newId } = this.#dependencies;
    // The hash includes `isOwner`, so a caller whose owner status changes continues in a session of the new audience.
    let historyHash = `${buildConversationKey(config, caller, "any")} ${resolveSender(config, caller).isOwner}`;
    const hashedMessages = messages.map((message) => {
      historyHash = computeHistoryId(historyHash, message);
      return { id: historyHash, message };
    });
    const requestId = deriveUuid([historyHash, setup, callerRunId]);
    const previousReceipt = (isRetry || callerRunId !== undefined) && (await this.#findCompletedAttempt(requestId));
    if (previousReceipt) return previousReceipt;

    const continueSession = async (key: string, storedCount: number, runId = newId()): Promise<Receipt> => {
      const attemptRecord = {
        kind: "point",
        key,
        id: requestId,
        value: { runId },
        expiresAt: clock.now() + RETRY_RECORD_TTL_MS,
      } as const;
      // Concurrent, so that both writes share one fsync.
      const [receipt] = await Promise.all([
        enqueueRequest(key, runId, { messages: hashedMessages.slice(storedCount), through: historyHash }),
        storage.records.change({ put: [attemptRecord] }),
      ]);
      return receipt;
    };
    const createSessionKey = (): string =>
      buildConversationKey(config, caller, this.#dependencies.sessionLoader.createEntryId());
    for (const [index, { id, message }] of [...hashedMessages.entries()].reverse()) {
      const canShareSession = async ({ key, value }: StoredRecord<"head" | "point">): Promise<boolean> =>
        caller.user !== undefined ||
        value.prompt === hashSystemPrompt(setup) ||
        this.#isSafeToShare(key, messages.slice(0, index + 1));
      for (const headRecord of await storage.records.find("head", id)) {
        if (!(await canShareSession(headRecord)) || !(await storage.readSession(headRecord.key))?.entries.length)
          continue;
        // The run id derives from the session's last run, and an inbox deduplicates run ids. So only one of two
        // requests with this history continues the session, even if they reach different gateways.
        const receipt = await continueSession(headRecord.key, index + 1, deriveUuid([headRecord.value.runId]));
        if (!receipt.isRepeat) return receipt;
      }
      // Fork only at an assistant message: the messages after it are stored again with the current time.
      for (const prefixRecord of message.role === "assistant" ? await storage.records.find("point", id) : []) {
        const key = createSessionKey();
        if ((await canShareSession(prefixRecord)) && (await this.#forkSession(prefixRecord.key, id, key)))
          return continueSession(key, index + 1);
      }
    }
    return continueSession(createSessionKey(), 0);
  }

  /** Returns the receipt of an earlier attempt of `requestId` that produced a reply. Waits if it is still running. */
  async #findCompletedAttempt(requestId: string): Promise<Receipt | undefined> {
    const { storage, runs } = this.#dependencies;
    const [attempt] = await storage.records.find("point", requestId);
    if (!attempt) return undefined;
    const { key } = attempt;
    const { runId } = attempt.value;
    const isRunning = (await storage.listInbox(key)).some(({ input }) => input.runId === runId);
    const outcome = await (isRunning ? runs.waitForOutcome(key, runId) : storage.getOutcome(key, runId));
    return outcome?.completion && { key, runId, isRepeat: true, outcome };
  }

  /**
   * An anonymous caller with a different system prompt may be the same caller or a different one with the same opening
   * messages. The difference matters only if the session holds content that its caller never received.
   */
  async #isSafeToShare(key: string, sharedMessages: readonly Message[]): Promise<boolean> {
    if (sum(sharedMessages, ({ content }) => getContentText(content).length) >= MIN_UNIQUE_PREFIX_LENGTH) return true;
    const { entries = [] } = (await this.#dependencies.storage.readSession(key)) ?? {};
    return entries.every(
      (entry) =>
        entry.type === "message" &&
        HISTORY_ID_PATTERN.test(entry.id) &&
        !toBlocks<Block>(toContextMessage(entry)?.content ?? "").some(({ type }) => type === "thinking"),
    );
  }

  /** Forks `sourceKey` at `entryId` into `key`. Returns false if the entry no longer exists. */
  async #forkSession(sourceKey: string, entryId: string, key: string): Promise<boolean> {
    const dependencies = this.#dependencies;
    const parent = await dependencies.sessionLoader.readSnapshot(sourceKey);
    const branchPoint = await resolveBranchPoint(dependencies.storage, parent, entryId, { after: true }).catch(
      (error: unknown) => {
        if (getErrorCode(error) !== "invalid_request") throw error;
      },
    );
    if (!branchPoint) return false;
    await dependencies.queues.runTask(key, async (session) => {
      if (session.snapshot.audience !== parent.audience) return this.#copyHistory(session, sourceKey, entryId);
      const injectedPinTexts = new Set(
        branchPoint.entries.flatMap((entry) => getEntryMetadata(entry).briefed?.pins ?? []),
      );
      const pins = (await dependencies.storage.listPins(sourceKey)).filter(({ text }) => injectedPinTexts.has(text));
      await dependencies.lifecycle.startFork(session, {
        parent,
        entries: appendLaterCompaction(branchPoint.entries, parent.entries),
        pins,
      });
    });
    return true;
  }

  /** Anonymous callers share no data, not even a search index, so each gets a full copy of the common prefix. */
  async #copyHistory(session: Session, sourceKey: string, entryId: string): Promise<void> {
    const ancestors = await Array.fromAsync(
      this.#dependencies.storage.walkBranch(sourceKey, { entryId }),
      ({ entry }) => entry,
    );
    await this.#dependencies.lifecycle.ensureWritable(session);
    await session.commit({ entries: ancestors.reverse().map((entry) => ({ ...entry, parentId: undefined })) });
  }
}

/** Reuses a compaction from after the fork point if it summarises only `prefixEntries`, which saves a model call. */
function appendLaterCompaction(prefixEntries: Entry[], liveEntries: readonly Entry[]): Entry[] {
  const compaction = findLatestCompaction(liveEntries);
  const isInPrefix = (id: string | undefined): boolean => prefixEntries.some((entry) => entry.id === id);
  if (!compaction || isInPrefix(compaction.id) || !isInPrefix(compaction.firstKeptEntryId)) return prefixEntries;
  return selectLiveBranch([...prefixEntries, { ...compaction, parentId: prefixEntries.at(-1)?.id ?? null }]);
}
