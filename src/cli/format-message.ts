import type { WireMessage } from "../gateway/protocols/openclaw/wire-types.ts";
import { escapeMarkdownBody, escapeMarkdownInline, formatCodeBlock } from "./escape-markdown.ts";

export function formatMessageText({ content }: Pick<WireMessage, "content">): string {
  const parts = content.flatMap((block) => {
    if (block.type === "thinking") return [];
    if (block.type === "text") return [block.text];
    return [block.type === "toolCall" ? `(calls ${block.name} ${JSON.stringify(block.arguments)})` : "(an image)"];
  });
  return parts.join("\n");
}

/** The speaker and the time. The role follows a sender's name, so that a user named "assistant" is still a user. */
export function formatMessageHeading({ role, timestamp, __openclaw: details }: WireMessage): string {
  const name = details.senderName ?? details.senderId;
  const speaker = role === "toolResult" ? "tool result" : name ? `${name} (${role})` : role;
  return `${speaker.replace(/\s+/g, " ")}, ${formatTime(timestamp)}`;
}

/** Formats to the minute in the local time zone. Avoids `Intl`, which would dominate the duration of an export. */
export function formatTime(timestamp: number): string {
  const date = new Date(timestamp || 0);
  if (Number.isNaN(date.getTime())) return "no date";
  const padTwoDigits = (part: number): string => String(part).padStart(2, "0");
  const dateText = `${date.getFullYear()}-${padTwoDigits(date.getMonth() + 1)}-${padTwoDigits(date.getDate())}`;
  return `${dateText} ${padTwoDigits(date.getHours())}:${padTwoDigits(date.getMinutes())}`;
}

/** One section of the Markdown export. Tool calls and results are code blocks. */
export function formatMessageMarkdown(message: WireMessage): string {
  if (message.__openclaw.kind === "compaction") return "---\n\n*The context was compacted here.*\n\n";
  const parts = message.content.map((block) => {
    const text = formatMessageText({ content: [block] });
    return message.role === "toolResult" || block.type === "toolCall"
      ? formatCodeBlock(text)
      : escapeMarkdownBody(text);
  });
  return `## ${escapeMarkdownInline(formatMessageHeading(message))}\n\n${parts.filter(Boolean).join("\n\n")}\n\n`;
}
