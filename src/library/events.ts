import { getOriginalRunId } from "../engine/conversation-service.ts";
import { TidemarkError } from "../platform/error.ts";
import type { EngineEvent } from "../queue/events.ts";
import { parseConversationKey } from "../sessions/caller.ts";
import type { Outcome } from "../storage/input.ts";
import type { Reply, TidemarkEvent } from "./types.ts";

export function toReplyResult(outcome: Outcome): { reply: Reply; error?: undefined } | { error: TidemarkError } {
  if (outcome.kind === "aborted") return { error: new TidemarkError("aborted", "The turn was aborted.") };
  if (outcome.kind === "failed")
    return { error: new TidemarkError("unavailable", outcome.error, { cause: outcome.errorKind }) };
  const { isCut: isTruncated = false, usage = { inputTokens: 0, cachedTokens: 0, outputTokens: 0, costUsd: 0 } } =
    outcome.completion ?? {};
  return { reply: { text: outcome.kind === "replied" ? outcome.text : "", isCut: isTruncated, usage } };
}

export function toTidemarkEvent(event: EngineEvent): TidemarkEvent | undefined {
  const conversation = parseConversationKey(event.key, "library");
  if (!conversation) return undefined;
  switch (event.type) {
    case "start":
      return { conversation, type: "turn_start" };
    case "text":
      return { conversation, type: "text", text: event.text };
    case "tool":
      return event.phase === "start"
        ? { conversation, type: "tool_call", name: event.call.name, arguments: event.call.arguments }
        : { conversation, type: "tool_result", name: event.call.name, isError: event.isError };
    case "end":
      return { conversation, type: "turn_end", id: getOriginalRunId(event.runId), ...toReplyResult(event.outcome) };
    case "session":
      return event.change === "compact" ? { conversation, type: "compacted" } : undefined;
    default:
      return undefined;
  }
}
