import type { Config } from "../config/config.ts";
import { normalizeIdentity } from "../config/session-schema.ts";
import { createInputError } from "../platform/error.ts";
import { getOwnProperty } from "../platform/record.ts";
import type { AudienceSelector } from "../storage/storage.ts";
import type { Audience } from "../transcript/entry.ts";
import { resolveAudience } from "./audience.ts";
import { escapeId, escapeReservedId, parseKey } from "./key.ts";

/**
 * Selects the audiences of `person`, a `channel:id` or a link name: on any account, under any `dmScope`, and including
 * all identities that `identityLinks` links to it.
 */
export function createPersonSelector(config: Config, person: string): AudienceSelector {
  const { identityLinks, owners } = config.session;
  const trimmedName = person.trim();
  const identity = normalizeIdentity(trimmedName);
  const link = Object.entries(identityLinks).find(([name, ids]) => name === trimmedName || ids.includes(identity));
  if (!link && !/^[\w-]+:./.test(identity)) {
    throw createInputError(
      `"${trimmedName}" names no person. Write channel:id, such as telegram:123, or a name from session.identityLinks.`,
    );
  }
  const identities = link ? (getOwnProperty(identityLinks, link[0]) ?? []) : [identity];
  if (identities.some((candidate) => owners.includes(candidate))) {
    throw createInputError(
      `${trimmedName} is an owner. All owners share their sessions and workspace, so one owner's data cannot be selected.`,
    );
  }
  const peers = identities.flatMap((candidate) => {
    const [, channel, id = ""] = /^(?:([\w-]+):)?(.*)$/s.exec(candidate) ?? [];
    return [escapeId(id), escapeReservedId(escapeId(id))].map((peer) => ({ channel, peer }));
  });
  const knownAudiences = peers.flatMap(({ channel, peer }): Audience[] => {
    if (!channel) return [];
    return [channel.endsWith("-user") ? `person:${channel}:${peer}` : `person:${channel}:direct:${peer}`];
  });
  // `linked:name` selects a link that has been removed from the config.
  if (link || identity.startsWith("linked:"))
    knownAudiences.push(link ? `person:linked:${link[0]}` : `person:${identity}`);
  return {
    knownAudiences,
    resolveAudience: (key) => resolveAudience(config, key),
    includes(audience) {
      if (knownAudiences.includes(audience)) return true;
      const keyParts = audience.startsWith("person:")
        ? parseKey(`agent:any:${audience.slice("person:".length)}`)
        : undefined;
      // Under `per-peer` a key has no channel, so all senders with that id share it.
      return (
        keyParts?.kind === "direct" &&
        peers.some(
          ({ channel, peer }) =>
            peer === keyParts.peer && (channel ?? keyParts.channel) === (keyParts.channel ?? channel),
        )
      );
    },
  };
}
