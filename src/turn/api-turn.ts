import { hash } from "node:crypto";
import { sum } from "../platform/record.ts";
import { joinVerbatimText } from "../sessions/reply-text.ts";
import type { ApiRequest, Completion, Input, Outcome } from "../storage/input.ts";
import type { RecordChange, StoredRecord } from "../storage/records.ts";
import type { Entry, EntryDraft, Sender } from "../transcript/entry.ts";
import { computeHistoryId, getMessageFingerprint } from "../transcript/history-ids.ts";
import {
  type AssistantMessage,
  createTextBlock,
  getPromptTokens,
  isIncompleteReply,
  type Message,
} from "../transcript/message.ts";
import { getClientToolCalls, type RequestOptions } from "../transcript/setup.ts";

// Logic specific to turns that are requested through the library or the OpenAI endpoint.

/** Builds entries for the messages of `apiRequest`, except those that an earlier attempt already stored. */
export function buildApiRequestEntries(
  storedEntries: readonly Entry[],
  apiRequest: ApiRequest,
  sender: Sender,
  runIds: string[],
): EntryDraft[] {
  const storedIds = new Set(storedEntries.map(({ id }) => id));
  const unstoredMessages = (apiRequest.messages ?? []).filter(({ id }) => !storedIds.has(id));
  const newMessages = unstoredMessages.slice(
    apiRequest.through
      ? 0
      : countResentMessages(
          storedEntries,
          unstoredMessages.map(({ message }) => message),
        ),
  );
  // Only the last entry has the run ids, so the run counts as started only when all entries are stored.
  const entries = newMessages.map(({ id, message }, index): EntryDraft => {
    const tidemark = {
      runs: index === newMessages.length - 1 ? runIds : undefined,
      sender: message.role === "user" ? sender : undefined,
    };
    return { type: "message", id, message, details: { tidemark } };
  });
  return entries.length > 0
    ? entries
    : [{ type: "custom", customType: "tidemark.retry", details: { tidemark: { runs: runIds } } }];
}

/** Counts the leading `messages` that repeat the unanswered messages at the end of `storedEntries`. */
export function countResentMessages(storedEntries: readonly Entry[], messages: readonly Message[]): number {
  const unansweredFingerprints: string[] = [];
  for (const entry of storedEntries.toReversed()) {
    const message = entry.type === "message" ? entry.message : undefined;
    if (message?.role === "assistant" && !isIncompleteReply(message)) break;
    if (message?.role === "user" || message?.role === "toolResult")
      unansweredFingerprints.unshift(getMessageFingerprint(message));
  }
  const fingerprints = messages.slice(0, unansweredFingerprints.length).map(getMessageFingerprint);
  const matchIndex = unansweredFingerprints.findIndex((_, startIndex) =>
    unansweredFingerprints.slice(startIndex).every((fingerprint, index) => fingerprint === fingerprints[index]),
  );
  return matchIndex < 0 ? 0 : unansweredFingerprints.length - matchIndex;
}

export function buildCompletion(setup: RequestOptions, replies: readonly AssistantMessage[]): Completion {
  const lastReply = replies.at(-1);
  const isCut = lastReply?.stopReason === "length";
  const sumUsage = (getValue: (usage: AssistantMessage["usage"]) => number): number =>
    sum(replies, ({ usage }) => getValue(usage) || 0);
  return {
    calls: lastReply && !isCut ? getClientToolCalls(setup, lastReply) : [],
    isCut,
    usage: {
      inputTokens: sumUsage(getPromptTokens),
      cachedTokens: sumUsage((usage) => usage.cacheRead),
      outputTokens: sumUsage((usage) => usage.output),
      costUsd: sumUsage((usage) => usage.cost.total),
    },
  };
}

/** Adds the verbatim text and the `completion` to the outcome of a turn that neither failed nor was aborted. */
export function buildApiOutcome(
  { setup }: ApiRequest,
  replies: readonly AssistantMessage[],
  outcome: Outcome,
): Outcome {
  if (outcome.kind === "failed" || outcome.kind === "aborted") return outcome;
  const text = joinVerbatimText(replies);
  return { ...(text ? { kind: "replied", text } : outcome), completion: buildCompletion(setup, replies) };
}

/**
 * Builds the records that map a resent history to this session. `replyId` is the id that the reply will have in that
 * history, and therefore the id of the turn's last entry.
 */
export function buildHistoryIndexChanges(
  key: string,
  { runId, program: apiRequest }: Input,
  outcome: Outcome,
): RecordChange & { replyId?: string } {
  if (!apiRequest?.through) return {};
  const { completion } = outcome;
  const promptHash = hashSystemPrompt(apiRequest.setup);
  const content = completion && [createTextBlock(outcome.kind === "replied" ? outcome.text : ""), ...completion.calls];
  const replyId = content && computeHistoryId(apiRequest.through, { role: "assistant", content });
  const replyIds = (apiRequest.messages ?? []).flatMap(({ id, message }) => (message.role === "assistant" ? [id] : []));
  const prefixRecords = [...replyIds, ...(replyId ? [replyId] : [])].map(
    (id): StoredRecord => ({ kind: "point", key, id, value: { runId, prompt: promptHash } }),
  );
  return {
    replyId,
    drop: [{ kind: "head", key }],
    put: [
      ...prefixRecords,
      { kind: "head", key, id: replyId ?? apiRequest.through, value: { runId, prompt: promptHash } },
    ],
  };
}

export function hashSystemPrompt({ system }: RequestOptions): string | undefined {
  return system && hash("sha256", system).slice(0, 16);
}
