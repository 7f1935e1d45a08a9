import { DAY_MS } from "../platform/clock.ts";
import type { Input } from "../storage/input.ts";
import { type Entry, getEntryMetadata } from "../transcript/entry.ts";
import { type AssistantMessage, getToolCalls, type ToolCall } from "../transcript/message.ts";
import { getClientToolCalls } from "../transcript/setup.ts";

/** The state of an interrupted turn, derived from the end of the transcript. */
export interface RunProgress {
  runIds: string[];
  /** The turn's assistant messages, oldest first. */
  replies: AssistantMessage[];
  /** The last of `replies`, if it ended the turn. */
  finalReply?: AssistantMessage;
  /** Stored tool calls that have no result. */
  pendingCalls: ToolCall[];
}

/** A client may reuse a run id after `RUN_MEMORY_MS`, which is far longer than this tolerance. */
const MAX_CLOCK_SKEW_MS = DAY_MS;

/** Returns undefined if `input` is not in the transcript's last turn. */
export function getRunProgress(entries: readonly Entry[], input: Input): RunProgress | undefined {
  const lastRunEntry = entries.findLast((entry) => getEntryMetadata(entry).runs);
  const runIds = lastRunEntry && getEntryMetadata(lastRunEntry).runs;
  if (
    !runIds?.includes(input.runId) ||
    Date.parse(lastRunEntry?.timestamp ?? "") < input.receivedAt - MAX_CLOCK_SKEW_MS
  ) {
    return undefined;
  }
  const messages = entries.flatMap((entry) =>
    entry.type === "message" && getEntryMetadata(entry).runs?.[0] === runIds[0] ? [entry.message] : [],
  );
  const replies = messages.filter((message) => message.role === "assistant");
  const lastReply = replies.at(-1);
  const clientCalls = lastReply ? getClientToolCalls(input.program?.setup, lastReply) : [];
  const calls = lastReply ? getToolCalls(lastReply).filter((call) => !clientCalls.includes(call)) : [];
  const trailingMessages = lastReply ? messages.slice(messages.lastIndexOf(lastReply) + 1) : [];
  const resultCount = trailingMessages.filter((message) => message.role === "toolResult").length;
  const finalReply =
    clientCalls.length > 0 || (calls.length === 0 && trailingMessages.length === 0) ? lastReply : undefined;
  return { runIds, replies, finalReply, pendingCalls: calls.slice(resultCount) };
}
