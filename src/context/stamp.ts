import { formatLocalTime } from "../platform/clock.ts";
import type { Sender } from "../transcript/entry.ts";
import { createTextBlock, toBlocks, type UserMessage } from "../transcript/message.ts";
import { escapeMarkers } from "./escape-markers.ts";

/** Characters that could end a stamp or a quoted name, start a line, or reorder the stamp on display. */
const UNSAFE_NAME_PATTERN = /[[\p{Ps}\p{Pe}\p{Quotation_Mark}\p{Cc}\p{Bidi_Control}\s⎡-⎦″ʺ˝ˮ״〃]--[\(\)'’]]+/gv;

/** Returns a copy of `message` that is prefixed with its time and sender. */
export function addStamp(message: UserMessage, sender: Sender, timeZone: string | undefined): UserMessage {
  const stamp = `[${formatLocalTime(message.timestamp, timeZone)}, ${formatSender(sender) || "user"}]`;
  // A system run can quote a webhook or a sub-agent, so only what the owner typed is exempt.
  const blocks = sender.isOwner && !sender.system ? toBlocks(message.content) : escapeContent(message);
  const [firstBlock, ...otherBlocks] = blocks;
  const content =
    firstBlock?.type === "text"
      ? [createTextBlock(`${stamp} ${firstBlock.text}`), ...otherBlocks]
      : [createTextBlock(stamp), ...blocks];
  return { ...message, content };
}

/** The blocks of `message`, with copies of prompt markers labelled. */
export function escapeContent(message: UserMessage): Exclude<UserMessage["content"], string> {
  return toBlocks(message.content).map((block) =>
    block.type === "text" ? { ...block, text: escapeMarkers(block.text) } : block,
  );
}

/** The sender controls `name`, so it is sanitized and quoted, and cannot close the stamp or impersonate a role. */
export function formatSender({ id, name, isOwner, system }: Sender): string {
  if (system)
    return `not a person but the system: ${system}${id ? `, in the words of ${formatSender({ id, isOwner })}` : ""}`;
  const sanitizeName = (text: string): string => escapeMarkers(text.replace(UNSAFE_NAME_PATTERN, " ").trim());
  const parts = [isOwner && "owner", name && `"${sanitizeName(name)}"`, id && sanitizeName(id).replaceAll(" ", "_")];
  return parts.filter(Boolean).join(" ");
}
