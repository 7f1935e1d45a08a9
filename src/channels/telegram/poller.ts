import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import type { Message, Update, User } from "grammy/types";
import { LRUCache } from "lru-cache";
import { parseCommand } from "../../commands/parse.ts";
import type { TelegramSettings } from "../../config/channel-schema.ts";
import type { Config } from "../../config/config.ts";
import { describeError, getErrorCode } from "../../platform/error.ts";
import { toExcerpt } from "../../platform/text.ts";
import { waitWithTimeout } from "../../platform/wait-with-timeout.ts";
import type { ChannelHost, InboundMessage } from "../../sessions/channel.ts";
import { checkAdmission } from "./admission.ts";
import type { Bot, TelegramError } from "./bot.ts";
import { toChatTarget } from "./chat-target.ts";
import { type ParsedMessage, parseMessage, replaceImageWithNote } from "./parse-message.ts";

const POLL_TIMEOUT_S = 25;
/** `getUpdates` returns at most this many updates, starting at the oldest unconfirmed one. */
const MAX_UPDATES = 100;
/** While an update is unconfirmed, `getUpdates` returns immediately, so polling needs a delay. */
const RETRY_INTERVAL_MS = 500;
const REJECTION_INTERVAL_MS = 60_000;
const MAX_DOWNLOAD_ATTEMPTS = 3;

/**
 * Long-polls for updates. An `offset` confirms all earlier updates, so it stays at the first one that is not yet
 * stored. Later updates are processed concurrently, in order within each chat.
 */
export class Poller {
  readonly #bot: Bot;
  readonly #config: Config;
  readonly #settings: TelegramSettings;
  readonly #lastRejectionAt = new LRUCache<string, number>({ max: 1000 });
  /** The last unfinished message of each chat or topic. */
  readonly #queueTails = new Map<string, Promise<unknown>>();
  #isWindowFull = false;

  constructor(bot: Bot, config: Config, settings: TelegramSettings) {
    this.#bot = bot;
    this.#config = config;
    this.#settings = settings;
  }

  async listen(parentHost: ChannelHost): Promise<void> {
    const failureController = new AbortController();
    const signal = AbortSignal.any([parentHost.signal, failureController.signal]);
    setMaxListeners(0, signal);
    const botUser = await this.#bot.call("getMe", undefined, signal);
    const pendingUpdates = new Map<number, Promise<void>>();
    const startUpdate = ({ update_id: id, message }: Update): void => {
      const task = message && this.#handleMessage(message, botUser, { ...parentHost, signal });
      const finishUpdate = (): void => void pendingUpdates.delete(id);
      if (task) pendingUpdates.set(id, task.then(finishUpdate, failureController.abort.bind(failureController)));
    };
    try {
      let updates: Update[] = [];
      while (!signal.aborted) {
        // After a week without updates Telegram picks the next id at random, so each offset is used only once.
        const lastUpdate = updates.at(-1);
        const offset =
          updates.find(({ update_id: id }) => pendingUpdates.has(id))?.update_id ??
          (lastUpdate && lastUpdate.update_id + 1);
        const startedIds = new Set(updates.map(({ update_id: id }) => id));
        const query = { offset, limit: MAX_UPDATES, timeout: POLL_TIMEOUT_S, allowed_updates: ["message"] } as const;
        updates = await this.#bot.call("getUpdates", query, signal);
        const newUpdates = updates.filter(({ update_id: id }) => !startedIds.has(id));
        this.#isWindowFull = updates.length >= MAX_UPDATES && newUpdates.length === 0;
        newUpdates.forEach(startUpdate);
        await waitWithTimeout(RETRY_INTERVAL_MS, Promise.all(pendingUpdates.values()));
      }
    } catch (error) {
      failureController.abort(error);
    }
    await Promise.all(pendingUpdates.values());
    this.#queueTails.clear();
    if (!parentHost.signal.aborted) throw failureController.signal.reason;
  }

  /** Returns undefined if there is nothing to store. */
  #handleMessage(message: Message, botUser: User, host: ChannelHost): Promise<void> | undefined {
    if (message.migrate_to_chat_id) {
      const description = `The group ${message.chat.id} has become the supergroup ${message.migrate_to_chat_id}`;
      host.log.warn({ channel: "telegram" }, `${description}, with a session of its own. Change its id in the config.`);
    }
    const parsedMessage = parseMessage(message, botUser);
    const decision = parsedMessage && checkAdmission(this.#config, this.#settings, parsedMessage);
    if (!parsedMessage || !decision) return undefined;
    const { incoming } = parsedMessage;
    if (decision !== true)
      return void this.#sendRejection(incoming, decision, host, `${incoming.chatId} ${incoming.senderId}`);
    const queueKey = `${incoming.chatId} ${incoming.threadId}`;
    const previousTail = this.#queueTails.get(queueKey) ?? Promise.resolve();
    // /stop empties a full queue, so it must not wait behind messages that are blocked on that queue.
    const isUrgent = parseCommand(this.#config, incoming)?.command.isImmediate;
    const readyPromise = isUrgent ? waitWithTimeout(RETRY_INTERVAL_MS, previousTail) : previousTail;
    const task = readyPromise.then(async () =>
      this.#submitMessage(await this.#attachImage(parsedMessage, host.signal), host),
    );
    const tail = Promise.all([previousTail, task]);
    this.#queueTails.set(queueKey, tail);
    tail.then(
      () => this.#queueTails.get(queueKey) === tail && this.#queueTails.delete(queueKey),
      () => {},
    );
    return task;
  }

  /** If the download fails, the message is still submitted, with its caption and an error note. */
  async #attachImage({ incoming, image }: ParsedMessage, signal: AbortSignal): Promise<InboundMessage> {
    if (!image) return incoming;
    for (let attempt = 1; ; attempt++) {
      try {
        const content = await this.#bot.downloadFile(image.fileId, signal);
        return { ...incoming, attachments: [{ mimeType: image.mimeType, content }] };
      } catch (error) {
        signal.throwIfAborted();
        if ((error as TelegramError).isPermanent || attempt >= MAX_DOWNLOAD_ATTEMPTS)
          return replaceImageWithNote(incoming, describeError(error));
        await sleep(attempt * RETRY_INTERVAL_MS, null, { signal });
      }
    }
  }

  /** Retries while the session queue is full, unless the unconfirmed update would block other chats' updates. */
  async #submitMessage(incoming: InboundMessage, host: ChannelHost): Promise<void> {
    for (;;) {
      host.signal.throwIfAborted();
      try {
        return await host.receive(incoming);
      } catch (error) {
        const code = getErrorCode(error);
        const isBusy = code === "queue_full" || code === "session_busy";
        if (!isBusy && code !== "invalid_request") throw error;
        if (!isBusy && incoming.attachments)
          return this.#submitMessage(replaceImageWithNote(incoming, describeError(error)), host);
        if (!isBusy || this.#isWindowFull) {
          const cause = isBusy ? "Too many are waiting. Send it again later." : describeError(error);
          const text = `⚠️ Your message "${toExcerpt(incoming.text, 60)}" was not taken. ${cause}`;
          return this.#sendRejection(incoming, text, host, `${incoming.chatId} ${incoming.messageId}`);
        }
      }
      await sleep(RETRY_INTERVAL_MS, null, { signal: host.signal });
    }
  }

  /** Throttled per `throttleKey`. Bypasses the outbox, so that unauthorised senders cause no disk writes. */
  #sendRejection(incoming: InboundMessage, text: string, { signal, log }: ChannelHost, throttleKey: string): void {
    if (
      performance.now() - (this.#lastRejectionAt.get(throttleKey) ?? Number.NEGATIVE_INFINITY) <
      REJECTION_INTERVAL_MS
    )
      return;
    this.#lastRejectionAt.set(throttleKey, performance.now());
    log.info(
      { channel: "telegram", chatId: incoming.chatId, senderId: incoming.senderId },
      "Rejected an inbound message.",
    );
    this.#bot
      .call("sendMessage", { ...toChatTarget(incoming), text }, signal)
      .catch((error: unknown) => signal.aborted || log.warn({ channel: "telegram" }, describeError(error)));
  }
}
