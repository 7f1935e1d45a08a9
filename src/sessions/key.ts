import type { ChatType } from "../config/choices.ts";
import { type Config, getAgent } from "../config/config.ts";
import { createInputError } from "../platform/error.ts";
import { LIMITS } from "../platform/limits.ts";
import { getOwnProperty } from "../platform/record.ts";

const CHAT_TYPE_BY_SEGMENT: Readonly<Record<string, ChatType>> = {
  direct: "direct",
  dm: "direct",
  group: "group",
  channel: "channel",
  room: "channel",
};
const THREAD_SEGMENTS = ["thread", "topic"];
/** First segments of the keys that do not belong to a user's chat. */
const SYSTEM_SEGMENTS = [
  "cron",
  "hook",
  "subagent",
  "acp",
  "openai",
  "openresponses",
  "library",
  "recovered",
  "unknown",
];
const USER_SEGMENTS = ["openai-user", "openresponses-user", "library-user"];
const CLIENT_KINDS = ["openai", "library"] as const;

/** The interface through which an API caller accesses its conversations. */
export type ClientKind = (typeof CLIENT_KINDS)[number];

export interface KeyParts {
  agentId: string;
  /** The segments after the agent id, without the thread suffix. */
  base: string;
  /** `named` covers the main session and any that the owner names, such as `trip-planning`. */
  kind: ChatType | "named" | "user" | "cron" | "machine";
  channel?: string;
  /** The account segment, still escaped. Unset in a key without one. */
  account?: string;
  clientKind?: ClientKind;
  /** The peer segment, still escaped. */
  peer?: string;
  isThread: boolean;
}

/** Whether `word` would change how a key is parsed if it were used as a channel or account name. */
export function isReservedWord(word: string): boolean {
  return [
    ...Object.keys(CHAT_TYPE_BY_SEGMENT),
    ...THREAD_SEGMENTS,
    ...SYSTEM_SEGMENTS,
    ...USER_SEGMENTS,
    "agent",
  ].includes(word);
}

/** Percent-encodes `%`, separators, whitespace and control characters. Preserves case. */
export function escapeId(id: string): string {
  return id.replace(/[%:\s\p{Cc}]/gu, encodeURIComponent);
}

/** Percent-encodes the first character, so that the id decodes unchanged but cannot match a reserved word. */
export function escapeReservedId(escapedId: string): string {
  const [firstCharacter = ""] = escapedId;
  const encodedCharacter = Buffer.from(firstCharacter).toString("hex").toUpperCase().replace(/../g, "%$&");
  return encodedCharacter + escapedId.slice(firstCharacter.length);
}

/** Escapes `id` for a position in a key where reserved words are significant. */
export function encodeIdSegment(id: string): string {
  return isReservedWord(id.toLowerCase()) ? escapeReservedId(id) : escapeId(id);
}

export function getMainKey(config: Config, agentId: string): string {
  return `agent:${agentId}:${config.session.mainKey}`;
}

/** Returns the stored form of `requestedKey`. Structural segments are lower-cased; ids keep their case. */
export function canonicalizeKey(config: Config, requestedKey: string, agentId?: string): string {
  const text = requestedKey.trim() || "main";
  if (text.length > LIMITS.keyCharacters)
    throw createInputError(`The session key has ${text.length} characters; the limit is ${LIMITS.keyCharacters}.`);
  const allSegments = text.split(":");
  const hasAgent = allSegments[0]?.toLowerCase() === "agent";
  const segments = hasAgent ? allSegments.slice(2) : allSegments;
  if (segments.length === 0 || allSegments.includes("") || /\p{Cc}/u.test(text) || !text.isWellFormed()) {
    throw createInputError(`${JSON.stringify(text)} is not a session key. Example: agent:main:trip-planning.`);
  }
  // Clients send `agent:main:main` for the default session, regardless of the default agent's id.
  const requestedAgentId =
    text.toLowerCase() === "agent:main:main" && !config.agents.has("main") ? undefined : allSegments[1];
  const agent = getAgent(config, (hasAgent ? requestedAgentId : undefined) ?? agentId ?? config.defaultAgent.id);
  const { peerIndex = 0, threadIndex } = findSegmentIndexes(segments);
  const canonicalSegments = segments.map((segment, index) => {
    const word = segment.toLowerCase();
    const isMain =
      index === 0 && (threadIndex ?? segments.length) === 1 && ["main", config.session.mainKey].includes(word);
    if (isMain) return config.session.mainKey;
    return index < peerIndex || index === threadIndex || (index === 0 && isReservedWord(word)) ? word : segment;
  });
  return ["agent", agent.id, ...canonicalSegments].join(":");
}

/** Whether `key` belongs to a job, hook, heartbeat, sub-agent or anonymous endpoint request instead of a user. */
export function isSystemKey(key: string): boolean {
  return /^agent:[^:]+:((cron|hook|subagent|acp|node|openai|openresponses):|[^:]+:heartbeat$)/.test(key);
}

/** Whether each run under `key` gets a new session. */
export function isRunKey(key: string): boolean {
  return /^agent:[^:]+:(cron:|[^:]+:heartbeat$)/.test(key);
}

export function parseKey(key: string): KeyParts {
  const [, agentId = "", ...segments] = key.split(":");
  const { peerIndex, threadIndex } = findSegmentIndexes(segments);
  const [firstSegment = ""] = segments;
  const commonParts = { agentId, base: segments.slice(0, threadIndex).join(":"), isThread: threadIndex !== undefined };
  const kind =
    peerIndex === undefined
      ? undefined
      : getOwnProperty(CHAT_TYPE_BY_SEGMENT, segments[peerIndex - 1]?.toLowerCase() ?? "");
  if (kind) {
    return {
      ...commonParts,
      kind,
      channel: peerIndex === 1 ? undefined : firstSegment,
      account: peerIndex === 3 ? segments[1] : undefined,
      peer: segments.slice(peerIndex, threadIndex).join(":"),
    };
  }
  const clientKind = CLIENT_KINDS.find((word) => firstSegment === word || firstSegment === `${word}-user`);
  if (USER_SEGMENTS.includes(firstSegment)) return { ...commonParts, kind: "user", clientKind };
  if (firstSegment === "cron") return { ...commonParts, kind: "cron" };
  return { ...commonParts, clientKind, kind: SYSTEM_SEGMENTS.includes(firstSegment) ? "machine" : "named" };
}

/** Reserved words are recognised by position, so an id that equals `thread` or `group` is still an id. */
function findSegmentIndexes(segments: readonly string[]): { peerIndex?: number; threadIndex?: number } {
  const words = segments.map((segment) => segment.toLowerCase());
  const chatTypeIndex = words.slice(0, -1).findIndex((word, index) => {
    const kind = getOwnProperty(CHAT_TYPE_BY_SEGMENT, word);
    // The chat type follows `<channel>` or `<channel>:<account>`. Only a `per-peer` direct key starts with it.
    return index === 0 ? kind === "direct" : index < 3 && kind !== undefined;
  });
  const peerIndex =
    chatTypeIndex >= 0 && !words.slice(0, chatTypeIndex).some(isReservedWord) ? chatTypeIndex + 1 : undefined;
  const threadIndex = words
    .slice(0, -1)
    .findIndex((word, index) => index > (peerIndex ?? 0) && THREAD_SEGMENTS.includes(word));
  return { peerIndex, threadIndex: threadIndex < 0 ? undefined : threadIndex };
}
