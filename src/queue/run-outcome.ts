import { ModelError } from "../models/call-model.ts";
import type { FailureClass } from "../models/failure.ts";
import { describeError, getErrorCode } from "../platform/error.ts";
import { removeHeartbeatToken } from "../sessions/heartbeat-token.ts";
import { joinVisibleText } from "../sessions/reply-text.ts";
import { isSilent } from "../sessions/silent-token.ts";
import type { FailureKind, Outcome } from "../storage/input.ts";
import { type AssistantMessage, getContentText } from "../transcript/message.ts";

/** The abort reason of a run. After `shutdown` the run has not ended: it resumes at the next start. */
export class RunAbortedError extends Error {
  override readonly name = "RunAbortedError";
  readonly by: "stop" | "rpc" | "interrupt" | "deadline" | "shutdown";

  constructor(by: RunAbortedError["by"], message = `Stopped (${by}).`) {
    super(message);
    this.by = by;
  }
}

export function isShutdown(error: unknown): boolean {
  return error instanceof RunAbortedError && error.by === "shutdown";
}

export function isStorageFailure(error: unknown): boolean {
  return ["storage_failed", "session_busy"].includes(getErrorCode(error) ?? "");
}

const FAILURE_KIND_BY_CLASS: Partial<Record<FailureClass, FailureKind>> = {
  overflow: "context_length",
  bytes: "context_length",
  rate_limit: "rate_limit",
  over_rate_cap: "rate_limit",
};

export function errorToOutcome(error: unknown): Outcome {
  if (error instanceof RunAbortedError && error.by !== "deadline") return { kind: "aborted", reason: error.by };
  const errorKind =
    error instanceof RunAbortedError
      ? "timeout"
      : error instanceof ModelError
        ? FAILURE_KIND_BY_CLASS[error.failure.class]
        : undefined;
  return { kind: "failed", error: describeError(error), errorKind: errorKind ?? "unknown" };
}

/** Derives a turn's outcome from its assistant messages. `ackMaxChars` is set for system runs. */
export function repliesToOutcome(
  replies: readonly AssistantMessage[],
  { isPrivate, ackMaxChars }: { isPrivate: boolean; ackMaxChars?: number },
): Outcome {
  const lastReply = replies.at(-1);
  if (lastReply?.stopReason === "aborted") return { kind: "aborted", reason: lastReply.errorMessage ?? "stop" };
  if (lastReply?.stopReason === "error")
    return { kind: "failed", error: lastReply.errorMessage ?? "", errorKind: "unknown" };
  const lastText = getContentText(lastReply?.content ?? "");
  const isSilentReply = isSilent(lastText);
  // In a private chat, text that precedes a tool call is delivered even if the final reply is silent.
  if (isSilentReply && !isPrivate) return { kind: "silent" };
  // A final heartbeat acknowledgement covers the text before the tool calls too.
  const isAcknowledged =
    ackMaxChars !== undefined && /\S/.test(lastText) && !removeHeartbeatToken(lastText, ackMaxChars);
  const text = joinVisibleText(isAcknowledged ? replies.slice(-1) : replies);
  if (!text) return { kind: isSilentReply ? "silent" : "empty" };
  return { kind: "replied", text, ...(isTruncatedReply(lastReply) && { isTruncated: true }) };
}

/** Whether the output token limit ended `reply`, and `reply` is not silent. */
export function isTruncatedReply(reply: AssistantMessage | undefined): boolean {
  return reply?.stopReason === "length" && !isSilent(getContentText(reply.content));
}

/** Returns the fields of the message that closes an unfinished turn. Later requests omit that message. */
export function buildClosingFields(outcome: Outcome): Pick<AssistantMessage, "stopReason" | "errorMessage"> {
  if (outcome.kind === "aborted") return { stopReason: "aborted", errorMessage: outcome.reason };
  return {
    stopReason: "error",
    errorMessage: outcome.kind === "failed" ? outcome.error : "The reply could not be stored.",
  };
}
