import type { Config } from "../../config/config.ts";
import { resolveAudience } from "../../sessions/audience.ts";
import { isOwner } from "../../sessions/route.ts";
import type { Address, FailureKind, Outcome } from "../../storage/input.ts";

const GENERIC_FAILURE_MESSAGES: Record<FailureKind, string> = {
  timeout: "The answer took too long. Try again.",
  rate_limit: "The model is busy. Try again in a moment.",
  context_length: "That is more than the model can take in. Try a shorter message.",
  unknown: "Something went wrong, and the cause is in the owner's log. Try again later.",
};

/** Formats the message for a run without a reply. Only an owner gets the error, which can name paths and accounts. */
export function formatFailureMessage(outcome: Outcome, isForOwner: boolean): string | undefined {
  if (outcome.kind === "empty") return "⚠️ The model gave no answer. Try again.";
  if (outcome.kind !== "failed" || outcome.into) return undefined;
  return `⚠️ ${isForOwner ? outcome.error : GENERIC_FAILURE_MESSAGES[outcome.errorKind]}`;
}

export function isOwnerChat(config: Config, key: string, address: Address): boolean {
  if (address.chatType !== "direct") return false;
  // With dmScope "main", all direct chats share the owner's session, so the key does not identify the owner.
  if (config.session.dmScope === "main") return isOwner(config, { ...address, senderId: address.chatId });
  return resolveAudience(config, key) === "owner";
}
