import type { Config } from "../config/config.ts";
import { createInputError } from "../platform/error.ts";
import type { Address } from "../storage/input.ts";
import { encodeIdSegment, escapeId, escapeReservedId, getMainKey, isReservedWord, type KeyParts } from "./key.ts";

/** The source and sender of a channel message. `channel` is lower-case; ids are case-sensitive. */
export interface Origin extends Address {
  senderId: string;
}

type SenderIdentity = { channel: string | undefined; senderId: string };
type ChatKeyParts = Pick<KeyParts, "agentId" | "channel" | "account" | "kind" | "peer">;

export function isOwner(config: Config, { channel, senderId }: Origin): boolean {
  return config.session.owners.includes(`${channel}:${senderId}`);
}

export function resolveSessionKey(config: Config, origin: Origin): string {
  const { channel, chatType, chatId, threadId } = origin;
  if (isReservedWord(channel))
    throw createInputError(`"${channel}" is reserved in session keys and cannot name a channel.`);
  const agentId = resolveAgentId(config, origin);
  const baseKey =
    chatType === "direct"
      ? buildDirectKey(config, agentId, origin)
      : formatChatKey({
          agentId,
          channel,
          account: encodeAccount(origin.accountId),
          kind: chatType,
          peer: escapeId(chatId),
        });
  if (threadId === undefined) return baseKey;
  if (channel === "telegram" && chatType === "group") return `${baseKey}:topic:${escapeId(threadId)}`;
  if (channel === "telegram" && chatType === "direct")
    return `${baseKey}:thread:${escapeId(chatId)}:${escapeId(threadId)}`;
  return `${baseKey}:thread:${escapeId(threadId)}`;
}

/** The key of an imported session whose ids have unknown case: lower-case, except for percent escapes. */
export function foldKeyCase(key: string): string {
  return key.toLowerCase().replace(/%[\da-f]{2}/g, (escapeSequence) => escapeSequence.toUpperCase());
}

/** The segments that identify a chat: `[<channel>:[<account>:]]<kind>:<peer>`. All values are already escaped. */
export function formatChatKey({ agentId, channel, account, kind, peer }: ChatKeyParts): string {
  return ["agent", agentId, channel, account, kind, peer].filter((segment) => segment !== undefined).join(":");
}

/** The account segment of a key. The default account has none. */
export function encodeAccount(accountId: string | undefined): string | undefined {
  const account = normalizeAccountId({ accountId });
  return account === "default" ? undefined : encodeIdSegment(account).toLowerCase();
}

/** The name of the first entry of `session.identityLinks` that lists the sender. */
export function findLinkName({ session }: Config, { channel, senderId }: SenderIdentity): string | undefined {
  // An id with a colon must not match `channel:id`.
  const identities = [`${channel}:${senderId}`, ...(senderId.includes(":") ? [] : [senderId])];
  return Object.entries(session.identityLinks).find(([, ids]) => ids.some((id) => identities.includes(id)))?.[0];
}

/** The peer segment of a sender's direct chat: the name of their identity link, or else their id. */
export function encodePeer(config: Config, sender: SenderIdentity): string {
  const linkName = findLinkName(config, sender);
  if (linkName !== undefined) return escapeId(linkName);
  const peer = escapeId(sender.senderId);
  // An unlinked sender whose id equals a link's name must not get that link's key.
  return Object.hasOwn(config.session.identityLinks, sender.senderId) ? escapeReservedId(peer) : peer;
}

function buildDirectKey(config: Config, agentId: string, origin: Origin): string {
  const scope = config.session.dmScope ?? (isOwner(config, origin) ? "main" : "per-channel-peer");
  if (scope === "main") return getMainKey(config, agentId);
  const account = encodeAccount(origin.accountId) ?? (scope === "per-account-channel-peer" ? "default" : undefined);
  const parts = { agentId, kind: "direct", peer: encodePeer(config, origin) } as const;
  // An id is unique only within its account. Only an identity link states that two accounts have the same person.
  const isPerPeer = scope === "per-peer" && (account === undefined || findLinkName(config, origin) !== undefined);
  return formatChatKey(isPerPeer ? parts : { ...parts, channel: origin.channel, account });
}

function normalizeAccountId({ accountId }: Pick<Address, "accountId">): string {
  return accountId?.toLowerCase() || "default";
}

/** A peer binding takes precedence over an account binding, and that over a channel binding. */
function resolveAgentId(config: Config, origin: Origin): string {
  const peerId = origin.chatType === "direct" ? origin.senderId : origin.chatId;
  let bestMatch = { agentId: config.defaultAgent.id, rank: -1 };
  for (const { agentId, match } of config.bindings) {
    const account = match.accountId === "*" ? undefined : match.accountId?.toLowerCase();
    const isMatch =
      match.channel === origin.channel &&
      (account === undefined || account === normalizeAccountId(origin)) &&
      (!match.peer || (match.peer.kind === origin.chatType && match.peer.id === peerId));
    const rank = (match.peer ? 2 : 0) + (account ? 1 : 0);
    if (isMatch && rank > bestMatch.rank) bestMatch = { agentId, rank };
  }
  return bestMatch.agentId;
}
