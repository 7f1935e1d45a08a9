import type { TelegramSettings } from "../../config/channel-schema.ts";
import type { Config } from "../../config/config.ts";
import { createConfigError } from "../../config/read-config.ts";
import type { Env } from "../../config/state-dir.ts";
import type { Log } from "../../platform/log.ts";
import type { Channel } from "../../sessions/channel.ts";
import type { Address } from "../../storage/input.ts";
import { Bot, TelegramError } from "./bot.ts";
import { toChatTarget } from "./chat-target.ts";
import { parseMarkdown, type StyledText } from "./markdown.ts";
import { Poller } from "./poller.ts";
import { splitMarkdown } from "./split.ts";
import { findToken } from "./token.ts";

const TOKEN_CHECK_TIMEOUT_MS = 3000;

/** Rejects if the token is invalid. If Telegram is unreachable, the channel retries after it starts. */
export async function createTelegramChannel(
  config: Config,
  settings: TelegramSettings,
  env: Env,
  log: Log,
): Promise<Channel> {
  const { token, source } = findToken(settings, config.stateDir, env);
  const bot = new Bot(token, settings.apiRoot);
  await bot
    .call("getMe", undefined, AbortSignal.timeout(TOKEN_CHECK_TIMEOUT_MS))
    .catch(({ status, message }: TelegramError) => {
      if (status === 401 || status === 404) throw createConfigError(source, [message]);
      log.warn({ channel: "telegram" }, `${message} Starting without a verified bot token.`);
    });
  const poller = new Poller(bot, config, settings);

  /** Edits the draft, or sends a new message if there is no editable draft. Returns the message id. */
  async function sendOrEditMessage(
    address: Address,
    body: StyledText,
    draftId: string | undefined,
    signal: AbortSignal,
  ): Promise<string> {
    const content = { ...body, link_preview_options: { is_disabled: !settings.linkPreview } };
    if (draftId !== undefined) {
      try {
        await bot.call("editMessageText", { chat_id: address.chatId, message_id: Number(draftId), ...content }, signal);
        return draftId;
      } catch (error) {
        if (isBadRequest(error, /not modified/)) return draftId;
        if (!isBadRequest(error, /not found|can't be edited|MESSAGE_ID_INVALID/)) throw error;
      }
    }
    return String((await bot.call("sendMessage", { ...toChatTarget(address), ...content }, signal)).message_id);
  }

  /** If Telegram rejects an entity, such as a link URL, resends the Markdown as plain text. */
  async function showMarkdown(
    address: Address,
    text: string,
    draftId: string | undefined,
    signal: AbortSignal,
  ): Promise<string> {
    const body = parseMarkdown(text);
    return sendOrEditMessage(address, body, draftId, signal).catch((error: unknown) => {
      if (body.entities.length === 0 || !isBadRequest(error)) throw error;
      return sendOrEditMessage(address, { text, entities: [] }, draftId, signal);
    });
  }

  const drafts: Channel["drafts"] = {
    show: showMarkdown,
    async remove({ chatId }, draftId, signal) {
      await bot
        .call("deleteMessage", { chat_id: chatId, message_id: Number(draftId) }, signal)
        .catch((error: unknown) => {
          if (!isBadRequest(error, /not found/)) throw error;
        });
    },
  };
  return {
    id: "telegram",
    accountId: "default",
    listen: (host) => poller.listen(host),
    split: splitMarkdown,
    async send({ address, text, draft }, signal) {
      await showMarkdown(address, text, draft, signal).catch((error: TelegramError) => {
        if (!error.migratedChatId) throw error;
        // A supergroup has its own message ids, so the draft id would refer to another message.
        return showMarkdown({ ...address, chatId: error.migratedChatId }, text, undefined, signal);
      });
    },
    async typing({ chatId, threadId }, signal) {
      // Unlike `sendMessage`, `sendChatAction` needs the thread id of the General topic.
      const message_thread_id = threadId ? Number(threadId) : undefined;
      await bot.call("sendChatAction", { chat_id: chatId, message_thread_id, action: "typing" }, signal);
    },
    drafts: settings.streaming === "off" ? undefined : drafts,
  };
}

function isBadRequest(error: unknown, messagePattern = /./): boolean {
  return error instanceof TelegramError && error.status === 400 && messagePattern.test(error.message);
}
