import { splitRef } from "../models/model.ts";
import { pick } from "../platform/record.ts";
import type { Input } from "../storage/input.ts";
import { PREFERENCE_FIELDS, type SessionRow } from "../storage/row.ts";
import type { Usage } from "../transcript/message.ts";
import { parseKey } from "./key.ts";

/** Fields that describe the chat and survive a reset, in addition to `PREFERENCES`. Some exist only in OpenClaw. */
const PRESERVED_FIELDS = [
  ...["chatType", "channel", "provider", "subject", "room", "groupChannel", "groupId", "space", "origin"],
  ...["lastChannel", "lastTo", "lastAccountId", "lastThreadId", "lastSender", "deliveryContext"],
  ...["parentSessionKey", "spawnedBy", "spawnDepth"],
  ...["fastMode", "traceLevel", "ttsAuto", "responseUsage", "groupActivation"],
] as (keyof SessionRow)[];

/** The only fields that an isolated run inherits. A route, send policy or elevation would be a stale permission. */
const ISOLATED_RUN_FIELDS = [
  ...["chatType", "label", "displayName", "thinkingLevel", "verboseLevel", "reasoningLevel"],
  ...["providerOverride", "modelOverride", "modelOverrideSource", "authProfileOverride", "authProfileOverrideSource"],
  ...["fastMode", "traceLevel", "ttsAuto", "responseUsage"],
] as (keyof SessionRow)[];

/** Returns the row of a new session under the same key. Every kind of reset uses it. */
export function resetRow(row: SessionRow, now: number, { isIsolated = false } = {}): SessionRow {
  const { sessionId, updatedAt } = row;
  const newRow: SessionRow = {
    sessionId,
    updatedAt,
    ...pick(row, isIsolated ? ISOLATED_RUN_FIELDS : [...PRESERVED_FIELDS, ...PREFERENCE_FIELDS]),
  };
  // An automatic override responded to a transient failure, so it is cleared.
  if (row.modelOverrideSource === "auto") {
    newRow.providerOverride = newRow.modelOverride = newRow.modelOverrideSource = undefined;
  }
  if (row.authProfileOverrideSource === "auto")
    newRow.authProfileOverride = newRow.authProfileOverrideSource = undefined;
  return { ...newRow, sessionStartedAt: now, lastInteractionAt: now, compactionCount: 0 };
}

/** Records the time and route of a user message. An input without `address` leaves the stored route unchanged. */
export function applyInputToRow(
  row: SessionRow,
  key: string,
  { address, receivedAt, sender, machine }: Input,
): SessionRow {
  if (machine) return row;
  const { kind, channel } = parseKey(key);
  const chatType = row.chatType ?? (kind === "group" || kind === "channel" ? kind : "direct");
  const updatedRow: SessionRow = { ...row, chatType, channel: row.channel ?? channel, lastInteractionAt: receivedAt };
  if (!address) return updatedRow;
  return {
    ...updatedRow,
    subject: address.subject ?? row.subject,
    displayName: row.displayName ?? (kind === "direct" ? sender.name : undefined),
    lastChannel: address.channel,
    lastTo: address.chatId,
    lastSender: sender.id,
    lastAccountId: address.accountId,
    lastThreadId: address.threadId,
  };
}

/** Adds `usages` to the cumulative counters. `totalTokens` is the context size, and is not changed. */
export function addUsageToRow(row: SessionRow, usages: readonly Usage[]): SessionRow {
  const addUsage = (total: number | undefined, getValue: (usage: Usage) => number): number =>
    usages.reduce((sum, usage) => sum + (getValue(usage) || 0), total ?? 0);
  return {
    ...row,
    inputTokens: addUsage(row.inputTokens, (usage) => usage.input),
    outputTokens: addUsage(row.outputTokens, (usage) => usage.output),
    cacheRead: addUsage(row.cacheRead, (usage) => usage.cacheRead),
    cacheWrite: addUsage(row.cacheWrite, (usage) => usage.cacheWrite),
    estimatedCostUsd: addUsage(row.estimatedCostUsd, (usage) => usage.cost.total),
  };
}

/** Returns the row fields that select the model `ref`, or that clear the override if `ref` is undefined. */
export function buildModelOverride(ref: string | undefined): Partial<SessionRow> {
  const parts = ref ? splitRef(ref) : undefined;
  return { providerOverride: parts?.provider, modelOverride: parts?.id, modelOverrideSource: parts && "user" };
}
