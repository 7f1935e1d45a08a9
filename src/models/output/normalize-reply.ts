import { randomBytes } from "node:crypto";
import { type AssistantMessage, getContentText, type ToolCall } from "../../transcript/message.ts";
import type { TextNormalizer } from "./text-normalizer.ts";

type Content = AssistantMessage["content"];

const GENERATED_ID_PREFIX = "call_tidemark_";

/** Moves inline reasoning to a thinking block, removes an echoed stamp, and repairs or drops malformed tool calls. */
export function normalizeReply(reply: AssistantMessage, normalizer: TextNormalizer): AssistantMessage {
  if (reply.content.some(({ type }) => type === "thinking")) normalizer.markNativeReasoning();
  const rawText = getContentText(reply.content);
  const { text, reasoning } = normalizer.normalizeComplete(rawText, reply.stopReason === "length");
  const firstTextBlock = reply.content.find(({ type }) => type === "text");
  const content = reply.content.flatMap((block): Content => {
    if (block.type === "toolCall") return hasName(block) ? [ensureId(block)] : [];
    if (block.type !== "text" || text === rawText) return [block];
    if (block !== firstTextBlock) return [];
    const thinking: Content = reasoning ? [{ type: "thinking", thinking: reasoning }] : [];
    return text || block.textSignature ? [...thinking, { ...block, text }] : thinking;
  });
  return { ...reply, content };
}

/** Whether a complete reply has tool calls and none of them has a name. */
export function hasOnlyUnnamedCalls({ content, stopReason }: AssistantMessage): boolean {
  const calls = content.filter((block) => block.type === "toolCall");
  return stopReason !== "length" && calls.length > 0 && !calls.some(hasName);
}

/** Whether the provider sent `call` without an id. */
export function hasGeneratedId(call: ToolCall): boolean {
  return call.id.startsWith(GENERATED_ID_PREFIX);
}

function hasName({ name }: ToolCall): boolean {
  return typeof name === "string" && /\S/.test(name);
}

function ensureId(call: ToolCall): ToolCall {
  if (typeof call.id === "string" && call.id) return call;
  return { ...call, id: GENERATED_ID_PREFIX + randomBytes(8).toString("hex") };
}
