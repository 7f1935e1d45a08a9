import { createInputError } from "../platform/error.ts";
import { canModifySession } from "../sessions/audience.ts";
import type { Snapshot } from "../sessions/session.ts";
import type { Pin } from "../storage/storage.ts";
import { toContextMessage } from "../transcript/context-messages.ts";
import { getEntryMetadata } from "../transcript/entry.ts";
import { getContentText } from "../transcript/message.ts";

/** A pin is permanent, so this throws if a sender of the turn or the source of `text` is unprivileged, or a tool. */
export function createModelPin(session: Snapshot, text: string, hasUnprivilegedSender: boolean): Pin {
  if (hasUnprivilegedSender) throw createInputError("Not pinned: only an owner can have something pinned here.");
  const sources = session.entries.flatMap((entry) => {
    const message = toContextMessage(entry);
    if (entry.type !== "message" || !message || !text || !getContentText(message.content).includes(text)) return [];
    const { sender } = getEntryMetadata(entry);
    return message.role === "user" && sender && !canModifySession(session.audience, sender)
      ? "unprivileged"
      : message.role;
  });
  if (!sources.includes("user") && (sources.includes("toolResult") || sources.includes("unprivileged"))) {
    const sourceLabel = sources.includes("unprivileged") ? "someone who is not an owner" : "a tool result";
    throw createInputError(`Not pinned: this comes from ${sourceLabel}. The person can pin it with /pin.`);
  }
  return { text, byModel: true };
}
