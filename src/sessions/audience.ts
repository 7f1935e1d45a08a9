import { unescape as unescapeId } from "node:querystring";
import type { Config } from "../config/config.ts";
import type { Audience, Sender } from "../transcript/entry.ts";
import { encodeIdSegment, escapeId, type KeyParts, parseKey } from "./key.ts";

/**
 * Prefix of the peer under which the sessions of a removed identity link are stored. No sender is routed to such a key,
 * because `escapeId` encodes every colon.
 */
export const DETACHED_PEER_PREFIX = "linked:";

/** Returns the audience of a new session under `key`. A thread has the audience of its chat. */
export function resolveAudience(config: Config, key: string): Audience {
  const parts = parseKey(key);
  switch (parts.kind) {
    case "named":
      return "owner";
    case "direct":
      return resolvePeerAudience(config, parts);
    case "user":
      return config.session.owners.some((owner) => getUserKeyBase(owner) === parts.base)
        ? "owner"
        : `person:${parts.base}`;
    case "group":
    case "channel":
      return `group:${[parts.channel, parts.account, parts.kind, parts.peer].filter(Boolean).join(":")}`;
    default:
      return `session:${parts.base}`;
  }
}

function getUserKeyBase(identity: string): string {
  const idIndex = identity.indexOf(":") + 1;
  return identity.slice(0, idIndex) + encodeIdSegment(identity.slice(idIndex));
}

function resolvePeerAudience({ session }: Config, { base, channel, peer }: KeyParts): Audience {
  if (peer?.startsWith(DETACHED_PEER_PREFIX))
    return `person:linked:${unescapeId(peer.slice(DETACHED_PEER_PREFIX.length))}`;
  const [name, identities] = Object.entries(session.identityLinks).find(([name]) => escapeId(name) === peer) ?? [];
  if (identities?.length) {
    return identities.every((identity) => session.owners.includes(identity)) ? "owner" : `person:linked:${name}`;
  }
  // A key without a channel cannot identify an owner: the same id on another channel is a different user.
  const isOwner = session.owners.some(
    (owner) => owner.startsWith(`${channel}:`) && escapeId(owner.slice(owner.indexOf(":") + 1)) === peer,
  );
  return channel !== undefined && isOwner ? "owner" : `person:${base}`;
}

/** Whether `audience` is a single user, in whose conversation every message expects a reply. */
export function isPrivateAudience(audience: Audience): boolean {
  return audience === "owner" || isPersonalAudience(audience);
}

/** An owner can modify any session, and another user only their own direct chat. */
export function canModifySession(audience: Audience, sender: Sender): boolean {
  return sender.isOwner || isPersonalAudience(audience);
}

/** An API conversation counts as personal even if the caller named no user. */
function isPersonalAudience(audience: Audience): boolean {
  return /^(person|session:(openai|library)):/.test(audience);
}
