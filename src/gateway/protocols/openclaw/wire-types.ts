import { normalizeChatType } from "../../../config/choices.ts";
import type { HistoryItem } from "../../../engine/inspection/history.ts";
import type { SessionSummary } from "../../../engine/session-service.ts";
import { splitRef } from "../../../models/model.ts";
import { pick } from "../../../platform/record.ts";
import { takeStart } from "../../../platform/text.ts";
import { parseKey } from "../../../sessions/key.ts";
import { PREFERENCE_FIELDS, type SessionRow } from "../../../storage/row.ts";
import { getImageByteLength } from "../../../transcript/image.ts";
import { type Block, toBlocks } from "../../../transcript/message.ts";

const EXPOSED_ROW_FIELDS = [
  ...PREFERENCE_FIELDS,
  ...["sessionId", "updatedAt", "sessionStartedAt", "lastInteractionAt", "subject", "space", "lastChannel", "lastTo"],
  ...["inputTokens", "outputTokens", "cacheRead", "cacheWrite", "estimatedCostUsd", "contextTokens", "abortedLastRun"],
  ...[
    "compactionCount",
    "memoryFlushAt",
    "memoryFlushCompactionCount",
    "memoryFlushResult",
    "parentSessionKey",
    "spawnedBy",
    "spawnDepth",
  ],
] as (keyof SessionRow)[];

export interface WireSession extends Partial<SessionRow> {
  key: string;
  agentId: string;
  kind: "direct" | "group" | "cron";
  ageMs: number;
  hasActiveRun: boolean;
}

export function toWireSession({ key, row, agent, modelRef, isRunning }: SessionSummary): WireSession {
  const { kind, channel } = parseKey(key);
  const chatType = kind === "group" || kind === "channel" ? kind : normalizeChatType(row.chatType ?? "direct");
  // The spec's `provider` and `room` are OpenClaw's older names for `channel` and `groupChannel`.
  const groupChannel = row.groupChannel ?? row.room;
  const groupName = groupChannel && [row.space, groupChannel].filter(Boolean).join(" ");
  return {
    key,
    agentId: agent.id,
    kind: chatType === "direct" ? "direct" : "group",
    ...pick(row, EXPOSED_ROW_FIELDS),
    ...toWireModel(modelRef),
    chatType,
    channel: row.channel ?? row.provider ?? channel,
    groupChannel,
    displayName: row.displayName ?? row.subject ?? groupName ?? row.label,
    ageMs: Math.max(0, Date.now() - row.updatedAt),
    totalTokens: row.totalTokens,
    totalTokensFresh: row.totalTokensFresh ?? false,
    hasActiveRun: isRunning,
  };
}

export function toWireModel(ref: string): { modelProvider: string; model: string } {
  const { provider = "local", id } = splitRef(ref);
  return { modelProvider: provider, model: id };
}

export interface WireMessage {
  role: string;
  content: (Block | { type: "image"; mimeType: string; omitted: true; bytes: number })[];
  timestamp: number;
  __openclaw: { id: string; kind?: "compaction"; [detail: string]: unknown };
}

/** A history page with image data could exceed the frame size limit. */
export function omitImageData(content: string | Block[]): WireMessage["content"] {
  return toBlocks<Block>(content).map((block) =>
    block.type === "image"
      ? { type: "image", mimeType: block.mimeType, omitted: true, bytes: getImageByteLength(block) }
      : block,
  );
}

export function toWireMessage(item: HistoryItem, maxChars: number | undefined): WireMessage {
  if (item.kind === "compaction") {
    const { timestamp, ...details } = item;
    return { role: "system", content: [{ type: "text", text: "Compaction" }], timestamp, __openclaw: details };
  }
  const { id, message, sender, runId } = item;
  const content = omitImageData(message.content).map((block): WireMessage["content"][number] => {
    const exceedsMaxChars = block.type === "text" && maxChars !== undefined && block.text.length > maxChars;
    return exceedsMaxChars ? { type: "text", text: `${takeStart(block.text, maxChars)}…` } : block;
  });
  return {
    ...message,
    content,
    __openclaw: {
      id,
      // Lets a client match history messages with those that it displayed from live events.
      runId,
      senderIsOwner: sender?.isOwner,
      senderId: sender?.id,
      senderName: sender?.system ? `system: ${sender.system}` : sender?.name,
    },
  };
}
