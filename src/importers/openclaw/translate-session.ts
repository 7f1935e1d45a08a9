import type { Config } from "../../config/config.ts";
import { escapeId, parseKey } from "../../sessions/key.ts";
import { planKeyMigration } from "../../sessions/key-migration.ts";
import { foldKeyCase } from "../../sessions/route.ts";
import { getFields, toStrings } from "../lenient-fields.ts";
import type { Fields } from "../source.ts";
import { parseAddressId } from "./translate-senders.ts";

/** Row fields that are large, refer to files that are not imported, or grant OpenClaw-specific permissions. */
const EXCLUDED_FIELDS = new Set([
  ...["skillsSnapshot", "systemPromptReport", "compactionCheckpoints", "sessionFile", "delivery"],
  ...["elevatedLevel", "authProfileOverride", "authProfileOverrideSource", "lastTo"],
]);

export interface TranslatedSession {
  key: string;
  fields: Fields;
  /** More than one person wrote under this key. */
  isShared?: boolean;
}

/** Returns the key to which the chat's next message is routed, and the translated row. */
export function translateSession(config: Config, sourceKey: string, row: Fields): TranslatedSession {
  const route = { ...getFields(row, "deliveryContext"), ...getFields(row, "delivery", "context") };
  const fields = Object.fromEntries(Object.entries(row).filter(([name]) => !EXCLUDED_FIELDS.has(name)));
  fields.lastChannel ??= route.channel;
  fields.lastAccountId ??= route.accountId;
  fields.lastThreadId ??= route.threadId;
  fields.memoryFlushCompactionCount ??= getFields(row, "memoryFlush").compactionCount;
  const [targetAddress] = toStrings([row.lastTo, route.to]).filter(isAddress);
  if (targetAddress) [fields.lastTo] = parseAddressId(targetAddress, String(fields.lastChannel)).split(":topic:");

  const { agentId, base, kind, channel, peer } = parseKey(sourceKey);
  if (peer === undefined) return { key: sourceKey, fields };
  fields.chatType = kind;
  const keyPrefix = `agent:${agentId}:${base.slice(0, -peer.length).replace(/[^:]+:$/, `${kind}:`)}`;
  const threadSuffix = restoreThreadCase(
    sourceKey.slice(`agent:${agentId}:${base}`.length),
    channel,
    fields.lastThreadId,
  );
  const [originalId, secondId] = findOriginalIds(config, peer, row, toStrings([row.lastTo, route.to]));
  // OpenClaw's keys omit the account, except under `per-account-channel-peer`.
  const [lastChannel] = toStrings([fields.lastChannel]);
  const [lastAccountId] = toStrings([fields.lastAccountId]);
  const unmigratedKey = keyPrefix + escapeId(originalId ?? peer) + threadSuffix;
  const key = planKeyMigration(config, unmigratedKey, { lastChannel, lastAccountId })?.to ?? unmigratedKey;
  if (originalId) return { key, fields, isShared: secondId !== undefined };
  return { key: foldKeyCase(key), fields: { ...fields, caseUnknown: true } };
}

/** OpenClaw 2026.9 stores the session key as the address of a chat that a client opened. */
function isAddress(text: string): boolean {
  return !text.startsWith("agent:");
}

/** Restores the original case of the id in a `:thread:<id>` or `:topic:<id>` suffix. */
function restoreThreadCase(suffix: string, channel: string | undefined, lastThreadId: unknown): string {
  // Telegram thread ids are numeric (two numbers in a direct chat), so they have no case.
  if (channel === "telegram") return suffix;
  return suffix.replace(/(?<=^:\w+:).+/, (id) =>
    escapeId(String(lastThreadId).toLowerCase() === id ? String(lastThreadId) : id),
  );
}

/** Returns the original-case forms of the lower-cased `peer`: none if unknown, several if users collided. */
function findOriginalIds({ session }: Config, peer: string, row: Fields, targets: string[]): string[] {
  // `peer` has no letters or was not lower-cased.
  if (peer === peer.toUpperCase() || peer !== peer.toLowerCase()) return [peer];
  const linkedName = Object.keys(session.identityLinks).find((name) => name.toLowerCase() === peer);
  if (linkedName) return [linkedName];
  const extractIds = (addresses: string[]): string[] =>
    addresses.filter(isAddress).flatMap((address) => {
      const index = `:${address}:`.toLowerCase().lastIndexOf(`:${peer}:`);
      return index < 0 ? [] : [address.slice(index, index + peer.length)];
    });
  const origin = { ...getFields(row, "origin"), ...getFields(row, "delivery", "origin") };
  const inboundIds = extractIds(toStrings([origin.from, origin.nativeDirectUserId, origin.nativeChannelId]));
  // An outbound target may also be lower-cased, so it counts only if it has upper-case letters.
  const outboundIds = extractIds([...targets, ...toStrings([origin.to])]).filter((id) => id !== peer);
  const candidateIds = [...new Set([...inboundIds, ...outboundIds])];
  return candidateIds.length > 0 ? candidateIds : extractIds(session.owners).slice(0, 1);
}
