import { type Content, getContentText, getToolCalls, type Message, toBlocks } from "../transcript/message.ts";
import { toOpenAiReply } from "../transcript/openai.ts";
import type { MessageExtras } from "../transcript/parsed-message.ts";
import type { ChatMessage, ChatPart } from "./types.ts";

export function toChatMessage(message: Message & MessageExtras): ChatMessage {
  if (message.role === "assistant")
    return { ...message.openai, ...toOpenAiReply(getContentText(message.content), getToolCalls(message)) };
  const content = toChatContent(message.content);
  // OpenAI's types allow no image in a tool result, so `content` is an array only if the caller appended an image.
  return message.role === "user"
    ? { ...message.openai, role: "user", content }
    : { role: "tool", tool_call_id: message.toolCallId, content: content as string };
}

function toChatContent(content: Content): string | ChatPart[] {
  const parts = toBlocks(content).map(
    (block): ChatPart =>
      block.type === "image"
        ? { type: "image_url", image_url: { url: `data:${block.mimeType};base64,${block.data}` } }
        : { type: "text", text: block.text },
  );
  return parts.every(({ type }) => type === "text") ? getContentText(content) : parts;
}
