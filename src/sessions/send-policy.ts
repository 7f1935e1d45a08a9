import { normalizeChatType } from "../config/choices.ts";
import type { SessionSettings } from "../config/session-schema.ts";
import type { Address } from "../storage/input.ts";
import type { SessionRow } from "../storage/row.ts";
import { parseKey } from "./key.ts";

/** Whether a reply may be sent. Precedence: `row.sendPolicy`, a matching deny, a matching allow, `policy.default`. */
export function canSend(
  policy: SessionSettings["sendPolicy"],
  { key, row, address }: { key: string; row?: SessionRow; address?: Address },
): boolean {
  if (row?.sendPolicy) return row.sendPolicy === "allow";
  if (policy.rules.length === 0) return policy.default === "allow";
  const { agentId, kind, channel: keyChannel } = parseKey(key);
  const channel = address?.channel ?? keyChannel ?? "webchat";
  const storedChatType = row?.chatType && normalizeChatType(row.chatType);
  const chatType = kind === "group" || kind === "channel" ? kind : (storedChatType ?? "direct");
  const hasPrefix = (text: string, prefix: string): boolean => text.toLowerCase().startsWith(prefix.toLowerCase());
  const relativeKey = key.slice(`agent:${agentId}:`.length);
  const actions = policy.rules
    .filter(
      ({ match }) =>
        (match.channel ?? channel) === channel &&
        (match.chatType ?? chatType) === chatType &&
        hasPrefix(key, match.rawKeyPrefix ?? "") &&
        [key, relativeKey].some((text) => hasPrefix(text, match.keyPrefix ?? "")),
    )
    .map((rule) => rule.action);
  return !actions.includes("deny") && (actions.includes("allow") || policy.default === "allow");
}
