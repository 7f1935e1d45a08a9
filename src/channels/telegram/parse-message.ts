import type { Message, User } from "grammy/types";
import { takeStart } from "../../platform/text.ts";
import type { InboundMessage } from "../../sessions/channel.ts";
import { wrapUntrustedContent } from "../../turn/system-run.ts";
import { extractText } from "./extract-text.ts";

/** Messages in a forum's General topic have no thread id, and replies to them must omit it. */
export const GENERAL_TOPIC_ID = "1";
const IMAGE_TYPES = ["image/jpeg", "image/png", "image/webp", "image/gif"];
const UNSUPPORTED_ATTACHMENTS = [
  ...["voice", "audio", "video", "video_note", "document", "sticker", "location", "contact", "poll"],
  ...["story", "checklist", "dice", "game", "paid_media"],
];

export interface ParsedMessage {
  incoming: InboundMessage;
  /** The message mentions the bot, replies to it, or is a command with its username. */
  isAddressed: boolean;
  image?: { fileId: string; mimeType: string };
}

/** Returns undefined for service messages, messages from other bots, and commands for other bots. */
export function parseMessage(message: Message, botUser: User): ParsedMessage | undefined {
  const { chat, from, sender_chat: senderChat, reply_to_message: repliedTo } = message;
  if (!from || (from.is_bot && !senderChat) || message.is_automatic_forward) return undefined;
  const rawText = extractText(message);
  const image = findImage(message);
  const unsupportedKind = image ? undefined : UNSUPPORTED_ATTACHMENTS.find((kind) => kind in message);
  if (!rawText && !image && !unsupportedKind) return undefined;

  const handle = `@${botUser.username}`.toLowerCase();
  const isForwarded = message.forward_origin !== undefined;
  const commandTarget = isForwarded ? undefined : /^\/\w+(@\w+)/.exec(rawText)?.[1]?.toLowerCase();
  if (commandTarget && commandTarget !== handle) return undefined;
  // Telegram marks every message in a topic as a reply to the topic's creation message.
  const parentMessage = repliedTo?.forum_topic_created ? undefined : repliedTo;
  const isReplyToBot = parentMessage?.from?.id === botUser.id;

  const body = isForwarded
    ? rawText && `Forwarded: ${wrapUntrustedContent(rawText)}`
    : normalizeCommand(rawText, handle);
  const quotedText = message.quote?.text ?? (isReplyToBot ? undefined : parentMessage && extractText(parentMessage));
  const lines = [
    body,
    unsupportedKind && `[Attached, and cannot be opened here: ${unsupportedKind.replace("_", " ")}]`,
    quotedText && !body.startsWith("/") && `In reply to: ${wrapUntrustedContent(quotedText)}`,
  ];
  const topicId = message.is_topic_message ? message.message_thread_id?.toString() : undefined;
  return {
    image,
    isAddressed: commandTarget !== undefined || hasBotMention(message, botUser) || isReplyToBot,
    incoming: {
      chatType: chat.type === "private" ? "direct" : "group",
      chatId: String(chat.id),
      threadId: topicId ?? (chat.is_forum ? GENERAL_TOPIC_ID : undefined),
      subject: chat.title && takeStart(chat.title, 256),
      // Messages sent on behalf of a chat all share one placeholder `from`, so prefer `senderChat`.
      senderId: String(senderChat?.id ?? from.id),
      senderName: takeStart(senderChat?.title ?? [from.first_name, from.last_name].filter(Boolean).join(" "), 256),
      // Message ids in a direct chat are unique only per bot.
      messageId: `${botUser.id}:${message.message_id}`,
      text: lines.filter(Boolean).join("\n\n"),
    },
  };
}

export function replaceImageWithNote(
  { attachments: _image, ...incoming }: InboundMessage,
  cause: string,
): InboundMessage {
  const note = `[An image was attached, and cannot be opened here: ${cause}]`;
  return { ...incoming, text: [incoming.text, note].filter(Boolean).join("\n\n") };
}

function hasBotMention(message: Message, botUser: User): boolean {
  const handlePattern = new RegExp(`(?<!\\w)@${botUser.username}\\b`, "i");
  if (message.rich_message) return handlePattern.test(extractText(message));
  const text = message.text ?? message.caption ?? "";
  return (message.entities ?? message.caption_entities ?? []).some((entity) =>
    entity.type === "text_mention"
      ? entity.user.id === botUser.id
      : entity.type === "mention" && handlePattern.test(text.substring(entity.offset, entity.offset + entity.length)),
  );
}

/** Rewrites `/new@bot` and `@bot /new` to `/new`, and `/start` (sent when a user opens the chat) to `/help`. */
function normalizeCommand(text: string, handle: string): string {
  return text
    .replace(new RegExp(`^${handle}\\s+(?=/)`, "i"), "")
    .replace(/^(\/\w+)@\w+/, "$1")
    .replace(/^\/start(\s+[\w-]+)?$/i, "/help");
}

function findImage({ photo, document }: Message): ParsedMessage["image"] {
  const largestPhoto = photo?.at(-1);
  if (largestPhoto) return { fileId: largestPhoto.file_id, mimeType: "image/jpeg" };
  const mimeType = IMAGE_TYPES.find((type) => type === document?.mime_type);
  return document && mimeType ? { fileId: document.file_id, mimeType } : undefined;
}
