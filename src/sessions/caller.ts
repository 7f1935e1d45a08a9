import { unescape as unescapeId } from "node:querystring";
import { type Config, getAgent } from "../config/config.ts";
import { externalIdSchema } from "../config/values.ts";
import type { Sender } from "../transcript/entry.ts";
import { type ClientKind, canonicalizeKey, encodeIdSegment, parseKey } from "./key.ts";

/** The name of a user or a conversation. */
export const callerIdSchema = externalIdSchema.refine((text) => text.isWellFormed(), "expected well-formed Unicode");

/** An API client that holds conversations for its users, through the library or the OpenAI endpoint. */
export interface Caller {
  clientKind: ClientKind;
  agentId?: string;
  /** If unset, each conversation is a separate audience. */
  user?: string;
}

/** A user's conversations are topics, which share their audience and nothing else. */
export function buildConversationKey(
  config: Config,
  { clientKind, agentId, user }: Caller,
  conversation: string,
): string {
  const agent = getAgent(config, agentId ?? config.defaultAgent.id);
  const prefix = user === undefined ? clientKind : `${clientKind}-user:${encodeIdSegment(user)}:topic`;
  return canonicalizeKey(config, `agent:${agent.id}:${prefix}:${encodeIdSegment(conversation)}`);
}

/** The inverse of `buildConversationKey`. Returns undefined if `key` does not belong to `clientKind`. */
export function parseConversationKey(key: string, clientKind: ClientKind): { user?: string; id: string } | undefined {
  const parts = parseKey(key);
  const [firstSegment = "", , id = ""] = key
    .split(":")
    .slice(3)
    .map((part) => unescapeId(part));
  if (parts.clientKind !== clientKind) return undefined;
  return parts.kind === "user" ? { user: firstSegment, id } : { id: firstSegment };
}

export function resolveSender({ session }: Config, { clientKind, user }: Caller): Sender {
  const id = user === undefined ? undefined : `${clientKind}-user:${user}`;
  return { id, isOwner: id !== undefined && session.owners.includes(id) };
}
