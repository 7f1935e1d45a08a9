import type { SessionRow } from "../../storage/row.ts";
import type { Pin } from "../../storage/storage.ts";
import type { Entry } from "../../transcript/entry.ts";
import { getToolCalls } from "../../transcript/message.ts";
import type { Snapshot } from "../session.ts";

/** A fork inherits the model settings and the send policy, but not the label or the route. */
export const INHERITED_ROW_FIELDS = [
  ...["providerOverride", "modelOverride", "modelOverrideSource", "authProfileOverride", "authProfileOverrideSource"],
  ...["thinkingLevel", "verboseLevel", "reasoningLevel", "sendPolicy"],
] as (keyof SessionRow)[];

export interface ForkOptions {
  parent: Snapshot;
  /** A live branch of `parent`. */
  entries: readonly Entry[];
  row?: Partial<SessionRow>;
  /** Default: all pins of `parent`. */
  pins?: Pin[];
}

/** Drops a final reply that has unanswered tool calls, because a fork would never receive their results. */
export function removePendingToolCalls(entries: readonly Entry[]): readonly Entry[] {
  const replyIndex = entries.findLastIndex((entry) => entry.type === "message" && entry.message.role === "assistant");
  const [lastReply, ...laterMessages] = entries
    .slice(Math.max(0, replyIndex))
    .flatMap((entry) => (entry.type === "message" ? [entry.message] : []));
  return lastReply && getToolCalls(lastReply).length > laterMessages.length ? entries.slice(0, replyIndex) : entries;
}
