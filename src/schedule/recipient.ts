import { type ChatType, normalizeChatType } from "../config/choices.ts";
import type { Config } from "../config/config.ts";
import { createInputError } from "../platform/error.ts";
import { resolveAudience } from "../sessions/audience.ts";
import { findLinkName, resolveSessionKey } from "../sessions/route.ts";
import type { Address, Recipient } from "../storage/input.ts";
import type { RowStore } from "../storage/storage.ts";
import type { Audience } from "../transcript/entry.ts";

/** The configured destination of a reply. Without `to`, it is the session's last inbound chat. */
export interface DeliveryTarget {
  channel?: string;
  to?: string;
  accountId?: string;
  threadId?: string;
  chatType?: ChatType;
}

/** The channel of the owner's own clients. */
export const WEBCHAT = "webchat";

/** Returns undefined unless `channel` and `to` name a chat. An id with a leading minus is a group, as on Telegram. */
export function getExplicitRecipient(
  config: Config,
  { channel, to, accountId, threadId, chatType }: DeliveryTarget,
): Recipient | undefined {
  if (!channel || !to || channel === WEBCHAT) return undefined;
  const address: Address = {
    channel,
    accountId,
    chatId: to,
    threadId,
    chatType: chatType ?? (to.startsWith("-") ? "group" : "direct"),
  };
  return { key: resolveSessionKey(config, { ...address, senderId: to }), address };
}

export async function resolveRecipient(
  { config, storage }: { config: Config; storage: RowStore },
  key: string,
  target: DeliveryTarget,
): Promise<Recipient> {
  const explicitRecipient = getExplicitRecipient(config, target);
  if (explicitRecipient) return explicitRecipient;
  const { channel = "last" } = target;
  const row = await storage.getRow(key);
  const { lastChannel, lastTo, lastAccountId, lastThreadId, chatType = "direct" } = row ?? {};
  const isLastSenderAllowed = isAudienceMember(
    config,
    resolveAudience(config, key),
    row?.lastSender ?? `${lastChannel}:${lastTo}`,
  );
  if (lastChannel && lastTo && isLastSenderAllowed && ["last", lastChannel].includes(channel)) {
    const chatFields = { accountId: lastAccountId, chatId: lastTo, threadId: lastThreadId?.toString() };
    return { key, address: { channel: lastChannel, chatType: normalizeChatType(chatType), ...chatFields } };
  }
  if (!["last", WEBCHAT].includes(channel))
    throw createInputError(`There is no chat to send to on ${channel}. Name one with "to".`);
  return { key, address: { channel: WEBCHAT, chatType: "direct", chatId: key } };
}

/** The last sender may since have left `session.owners` or an identity link, or may share the owner's session. */
function isAudienceMember(config: Config, audience: Audience, identity: string): boolean {
  if (audience === "owner") return config.session.owners.includes(identity);
  if (!audience.startsWith("person:linked:")) return true;
  const [channel, ...idParts] = identity.split(":");
  return findLinkName(config, { channel, senderId: idParts.join(":") }) === audience.slice("person:linked:".length);
}
