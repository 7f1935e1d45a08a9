import { parseCommand } from "../../commands/parse.ts";
import type { TelegramSettings } from "../../config/channel-schema.ts";
import type { Config } from "../../config/config.ts";
import { isOwner } from "../../sessions/route.ts";
import type { ParsedMessage } from "./parse-message.ts";

/** Returns true to accept the message, false to ignore it, or the text of a rejection reply. */
export function checkAdmission(
  config: Config,
  settings: TelegramSettings,
  parsedMessage: ParsedMessage,
): boolean | string {
  const { incoming, isAddressed } = parsedMessage;
  const { chatType, chatId, threadId = "", senderId } = incoming;
  const isSenderAllowed = (ids: string[]): boolean =>
    ids.includes("*") || ids.includes(senderId) || isOwner(config, { ...incoming, channel: "telegram" });
  const rejectionPrefix = `This bot is private. Your Telegram id is ${senderId}; its owner can add that to channels.telegram`;
  if (chatType === "direct") {
    if (settings.dmPolicy === "disabled") return false;
    return settings.dmPolicy === "open" || isSenderAllowed(settings.allowFrom) || `${rejectionPrefix}.allowFrom.`;
  }

  const { groups } = settings;
  const group = groups[chatId];
  const rules = { ...groups["*"], ...group, ...group?.topics?.[threadId] };
  const policy = rules.groupPolicy ?? settings.groupPolicy;
  if (policy === "disabled" || rules.enabled === false) return false;
  if (!group && !groups["*"] && Object.keys(groups).length > 0)
    return isAddressed && `This group's id is ${chatId}. The bot's owner can add that to channels.telegram.groups.`;
  const allowedIds = rules.allowFrom ?? (policy === "open" ? ["*"] : (settings.groupAllowFrom ?? settings.allowFrom));
  if (!isSenderAllowed(allowedIds)) {
    const configKey = rules.allowFrom ? "groups" : settings.groupAllowFrom ? "groupAllowFrom" : "allowFrom";
    return isAddressed && `${rejectionPrefix}.${configKey}.`;
  }
  return isAddressed || rules.requireMention === false || parseCommand(config, incoming) !== undefined;
}
