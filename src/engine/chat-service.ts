import { hash } from "node:crypto";
import type { Coordinator } from "../cluster/coordinator.ts";
import { extractDirectives, isStopRequest, type NewInput } from "../commands/directives.ts";
import type { CompactionScheduler } from "../compaction/background/compaction-scheduler.ts";
import type { QueueMode } from "../config/choices.ts";
import type { Catalog } from "../models/catalog.ts";
import type { Clock } from "../platform/clock.ts";
import { createInputError, TidemarkError } from "../platform/error.ts";
import { getOwnProperty } from "../platform/record.ts";
import { RunAbortedError } from "../queue/run-outcome.ts";
import type { RunRegistry } from "../queue/run-registry.ts";
import type { SessionQueueRegistry } from "../queue/session-queue-registry.ts";
import { getSourcePolicy } from "../sessions/input-policy.ts";
import { canonicalizeKey } from "../sessions/key.ts";
import { isOwner, type Origin, resolveSessionKey } from "../sessions/route.ts";
import type { Input, Outcome } from "../storage/input.ts";
import type { HistoryStore, InboxStore } from "../storage/storage.ts";
import { checkMessage } from "../transcript/check-message.ts";
import { createTextBlock } from "../transcript/message.ts";
import { type HistoryPage, type HistoryQuery, readHistory } from "./inspection/history.ts";
import type { IdentityMigration } from "./people/identity-migration.ts";
import { ImportedKeyResolver, type ImportedKeyResolverDependencies } from "./people/imported-key-resolver.ts";

/** A message from the owner, who can address any session. */
export interface OwnerMessage extends Pick<Input, "text" | "images" | "thinkingLevel" | "timeoutMs"> {
  /** Idempotency key, scoped to the session. */
  runId?: string;
  queueMode?: QueueMode;
}

export interface ChannelMessage extends Origin, Pick<Input, "text" | "images"> {
  senderName?: string;
  /** Unique within its chat. */
  messageId: string;
}

export interface Receipt {
  key: string;
  runId: string;
  isRepeat: boolean;
  /** Set if `isRepeat` is true and the original run has ended. */
  outcome?: Outcome;
}

interface ChatServiceDependencies extends ImportedKeyResolverDependencies {
  storage: ImportedKeyResolverDependencies["storage"] & InboxStore & HistoryStore;
  coordinator: Pick<Coordinator, "acceptInOrder">;
  catalog: Catalog;
  clock: Clock;
  queues: Pick<SessionQueueRegistry, "accept" | "cancel">;
  runs: RunRegistry;
  compactions: Pick<CompactionScheduler, "discard">;
  newId(): string;
}

/** Accepts messages into session inboxes and reports the outcomes of their runs. */
export class ChatService {
  readonly #dependencies: ChatServiceDependencies;
  readonly #migration: IdentityMigration;
  readonly #importedKeys: ImportedKeyResolver;
  #isShuttingDown = false;

  constructor(dependencies: ChatServiceDependencies, migration: IdentityMigration) {
    this.#migration = migration;
    this.#dependencies = dependencies;
    this.#importedKeys = new ImportedKeyResolver(dependencies);
  }

  /** Resolves when the message is durable. */
  async send(sessionKey: string, { runId = this.#dependencies.newId(), ...message }: OwnerMessage): Promise<Receipt> {
    return this.accept(canonicalizeKey(this.#dependencies.config, sessionKey), {
      ...message,
      runId,
      sender: { isOwner: true },
    });
  }

  /** Resolves when the message is durable. */
  async receive(channelMessage: ChannelMessage): Promise<Receipt> {
    const { config } = this.#dependencies;
    const { text, images, senderId, senderName, messageId, ...address } = channelMessage;
    const messageIdentity = JSON.stringify([
      address.channel,
      address.accountId ?? "default",
      address.chatId,
      messageId,
    ]);
    const runId = hash("sha256", messageIdentity).slice(0, 32);
    const sender = { id: `${address.channel}:${senderId}`, name: senderName, isOwner: isOwner(config, channelMessage) };
    const key = resolveSessionKey(config, channelMessage);
    return this.#dependencies.coordinator.acceptInOrder(key, async () => {
      // A gateway listens before it resumes, and during the migration `key` may hold another account's session.
      await this.#migration.ensureComplete();
      await this.#importedKeys.claimSession(key);
      return this.#enqueueInput(key, { runId, text, images, sender, address });
    });
  }

  /** Aborting `signal` cancels the wait, not the run. */
  waitForOutcome({ key, runId }: Pick<Receipt, "key" | "runId">, signal?: AbortSignal): Promise<Outcome> {
    return this.#dependencies.runs.waitForOutcome(key, runId, signal);
  }

  /** Aborts the run `runId`, or all runs of the session if it is undefined. Returns the aborted run ids. */
  async abort(sessionKey: string, runId?: string): Promise<string[]> {
    const { config, queues, compactions } = this.#dependencies;
    const key = canonicalizeKey(config, sessionKey);
    const abortReason = new RunAbortedError("rpc");
    const runIds = await queues.cancel(key, abortReason, { runId });
    if (runId === undefined) compactions.discard(key, abortReason);
    return runIds;
  }

  async getHistory(sessionKey: string, query: HistoryQuery = {}): Promise<HistoryPage> {
    return readHistory(this.#dependencies.storage, canonicalizeKey(this.#dependencies.config, sessionKey), query);
  }

  /** Returns the number of acknowledged, unfinished messages in all sessions. */
  getBacklogCount(): Promise<number> {
    return this.#dependencies.storage.countPendingInputs();
  }

  rejectNewMessages(): void {
    this.#isShuttingDown = true;
  }

  /** The only entry point through which external input reaches an inbox. */
  accept(key: string, message: NewInput): Promise<Receipt> {
    return this.#dependencies.coordinator.acceptInOrder(key, () => this.#enqueueInput(key, message));
  }

  async #enqueueInput(key: string, message: NewInput): Promise<Receipt> {
    const { config, storage, catalog, queues, clock } = this.#dependencies;
    if (this.#isShuttingDown)
      throw new TidemarkError("unavailable", "Tidemark is shutting down. Send the message again later.");
    if (!/\S/.test(message.text) && !message.images?.length && !message.program)
      throw createInputError("The message is empty.");
    // `ConversationService` checks the messages of an API request individually, because they can be a whole history.
    checkMessage({ content: [createTextBlock(message.text), ...(message.images ?? [])] });
    const { mode, byChannel } = config.messages.queue;
    const channelMode = getOwnProperty(byChannel, message.address?.channel ?? "webchat");
    const { parsesCommands } = getSourcePolicy(message);
    const input = parsesCommands ? extractDirectives(config, catalog, key, message) : message;
    const [row, shouldStop] = await Promise.all([
      storage.getRow(key),
      parsesCommands && isStopRequest(config, storage, key, message),
    ]);
    const queueMode = input.queueMode ?? row?.queueMode ?? channelMode ?? mode;
    const text = shouldStop ? "/stop" : input.text;
    const acceptance = await queues.accept(key, { ...input, text, queueMode, receivedAt: clock.now() });
    const isRepeat = acceptance.status === "repeat";
    return { key, runId: message.runId, isRepeat, outcome: isRepeat ? acceptance.outcome : undefined };
  }
}
