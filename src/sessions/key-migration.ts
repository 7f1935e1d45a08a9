import { unescape as unescapeId } from "node:querystring";
import type { Config } from "../config/config.ts";
import { getOwnProperty } from "../platform/record.ts";
import type { SessionRow } from "../storage/row.ts";
import type { Audience } from "../transcript/entry.ts";
import { DETACHED_PEER_PREFIX, resolveAudience } from "./audience.ts";
import { escapeId, parseKey } from "./key.ts";
import { encodeAccount, encodePeer, findLinkName, formatChatKey } from "./route.ts";

// Computes the key that a stored chat has under the current accounts and identity links. Nothing here does I/O.

/** The fields of a row that identify who last wrote to a chat. */
export type StoredRoute = Pick<SessionRow, "lastChannel" | "lastAccountId" | "lastSender">;

export interface KeyMigration {
  from: string;
  to: string;
  fromAudience: Audience;
  toAudience: Audience;
}

/** Whether `planKeyMigration` needs the transcript's audience to tell a link's name from a sender's id. */
export function hasAmbiguousPeer(config: Config, key: string, route: StoredRoute): boolean {
  const { kind, peer = "" } = parseKey(key);
  const id = unescapeId(peer);
  return kind === "direct" && (hasLink(config, id) || (parseSenderId(route) ?? id) !== id);
}

/** Undefined if neither the key nor the audience changes. `storedAudience` is that of the current transcript. */
export function planKeyMigration(
  config: Config,
  key: string,
  route: StoredRoute,
  storedAudience?: Audience,
): KeyMigration | undefined {
  const parts = parseKey(key);
  if (parts.peer === undefined) return undefined;
  const { peer, audience, isLinked } = resolvePeer(config, key, route, storedAudience);
  const targetKey = buildKey(
    config,
    key,
    route,
    { peer, isLinked },
    parts.account ?? encodeAccount(route.lastAccountId),
  );
  const expectedAudience = resolveAudience(config, targetKey);
  // The owner's workspace is never merged with another audience, in either direction.
  const toAudience = audience === "owner" || expectedAudience === "owner" ? audience : expectedAudience;
  return targetKey === key && toAudience === audience
    ? undefined
    : { from: key, to: targetKey, fromAudience: audience, toAudience };
}

/** The current key of the chat in which `route.lastSender` wrote a message or a reminder that is stored under `key`. */
export function resolveSenderKey(config: Config, key: string, route: StoredRoute): string {
  const { kind, peer, account } = parseKey(key);
  const senderId = parseSenderId(route);
  if (peer === undefined || senderId === undefined) return key;
  const resolvedPeer =
    kind === "direct" ? resolveSender(config, route.lastChannel, senderId) : { peer, isLinked: false };
  const senderAccount = encodeAccount(route.lastAccountId) ?? (account === "default" ? account : undefined);
  return buildKey(config, key, route, resolvedPeer, senderAccount);
}

/** The audiences that the identities of each link have while unlinked, with the link's audience. */
export function listLinkedAudiences(config: Config): [from: Audience, to: Audience][] {
  return Object.values(config.session.identityLinks)
    .flat()
    .flatMap((identity): [Audience, Audience][] => {
      const [, channel, senderId] = /^([\w-]+):(.+)$/s.exec(identity) ?? [];
      if (senderId === undefined) return [];
      const peer = encodePeer(config, { channel, senderId });
      const to = resolveAudience(config, `agent:${config.defaultAgent.id}:direct:${peer}`);
      const prefixes = to === "owner" ? [] : [channel, `${channel}:default`];
      return prefixes.map((prefix) => [`person:${prefix}:direct:${escapeId(senderId)}`, to]);
    });
}

interface ResolvedPeer {
  peer: string;
  isLinked: boolean;
}

function resolvePeer(
  config: Config,
  key: string,
  route: StoredRoute,
  storedAudience: Audience | undefined,
): ResolvedPeer & { audience: Audience } {
  const { kind, base, channel = route.lastChannel, peer = "" } = parseKey(key);
  const audience = resolveAudience(config, key);
  if (kind !== "direct") return { peer, audience, isLinked: false };
  const isDetached = peer.startsWith(DETACHED_PEER_PREFIX);
  const id = unescapeId(isDetached ? peer.slice(DETACHED_PEER_PREFIX.length) : peer);
  if (isDetached || (storedAudience === `person:linked:${id}` && peer === escapeId(id))) {
    const prefix = hasLink(config, id) ? "" : DETACHED_PEER_PREFIX;
    return { peer: prefix + escapeId(id), audience: `person:linked:${id}`, isLinked: true };
  }
  const isLinkName = hasLink(config, id) && peer === escapeId(id);
  const unlinkedAudience: Audience = storedAudience === "owner" ? "owner" : `person:${base}`;
  // The session belongs to the link, unless an actual sender with that id wrote it.
  if (isLinkName && parseSenderId(route) !== id)
    return { peer, audience: storedAudience ? unlinkedAudience : audience, isLinked: true };
  const resolvedPeer = resolveSender(config, channel, id);
  // A key that a client named keeps its spelling.
  if (!resolvedPeer.isLinked && !isLinkName && parseSenderId(route) !== id) return { peer, audience, isLinked: false };
  return { ...resolvedPeer, audience: audience === "owner" && !isLinkName ? audience : unlinkedAudience };
}

function resolveSender(config: Config, channel: string | undefined, senderId: string): ResolvedPeer {
  const sender = { channel, senderId };
  return { peer: encodePeer(config, sender), isLinked: findLinkName(config, sender) !== undefined };
}

function buildKey(
  config: Config,
  key: string,
  route: StoredRoute,
  { peer, isLinked }: ResolvedPeer,
  account: string | undefined,
): string {
  const parts = parseKey(key);
  const threadSuffix = key.slice(`agent:${parts.agentId}:${parts.base}`.length);
  // Under `per-peer`, a link has one key on all channels and accounts.
  const isPerPeer = isLinked && (parts.channel === undefined || config.session.dmScope === "per-peer");
  const channel = parts.channel ?? (account === undefined ? undefined : route.lastChannel);
  const scope = isPerPeer || channel === undefined ? { channel: undefined, account: undefined } : { channel, account };
  if (peer === parts.peer && scope.account === parts.account && scope.channel === parts.channel) return key;
  return formatChatKey({ ...parts, ...scope, peer }) + threadSuffix;
}

function hasLink({ session }: Config, name: string): boolean {
  return Boolean(getOwnProperty(session.identityLinks, name)?.length);
}

function parseSenderId({ lastSender }: StoredRoute): string | undefined {
  return lastSender?.slice(lastSender.indexOf(":") + 1);
}
