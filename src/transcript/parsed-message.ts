import {
  createLocalReply,
  getContentText,
  type ImageContent,
  type Message,
  type TextContent,
  type ToolCall,
} from "./message.ts";

export interface MessageExtras {
  /** Fields of OpenAI's format that a caller gets back: the speaker's name, reasoning, and signatures. */
  openai?: Record<string, unknown>;
  /** The other fields of a caller's message. They are stored and exported, and never sent to a model. */
  extraFields?: Record<string, unknown>;
}

/** A caller's message after validation, whichever format it had. */
export type ParsedMessage = MessageExtras &
  (
    | { role: "system"; content: TextContent[] }
    | { role: "user"; content: (TextContent | ImageContent)[] }
    | { role: "assistant"; content: (TextContent | ToolCall)[] }
    | { role: "tool"; toolCallId: string; name?: string; content: (TextContent | ImageContent)[]; isError: boolean }
  );

const CALLER_MODEL = { api: "none", provider: "caller", id: "unknown" };

/** Callers' messages have no timestamps, so each gets the current time. */
export function convertToTranscript(items: readonly ParsedMessage[]): { system: string; messages: Message[] } {
  const timestamp = Date.now();
  const instructions: string[] = [];
  const messages: Message[] = [];
  const toolNames = new Map<string, string>();
  for (const item of items) {
    const { openai, extraFields } = item;
    const extras = { ...(openai && { openai }), ...(extraFields && { extraFields }) };
    if (item.role === "user") {
      messages.push({ role: "user", content: item.content, timestamp, ...extras });
    } else if (item.role === "assistant") {
      const calls = item.content.filter((block) => block.type === "toolCall");
      for (const { id, name } of calls) toolNames.set(id, name);
      const content = item.content.filter((block) => block.type !== "text" || block.text);
      const stopReason = calls.length > 0 ? "toolUse" : "stop";
      messages.push({ ...createLocalReply(CALLER_MODEL, { content, stopReason, timestamp }), ...extras });
    } else if (item.role === "tool") {
      const { toolCallId, content, isError } = item;
      const toolName = toolNames.get(toolCallId) ?? item.name ?? "tool";
      messages.push({ role: "toolResult", toolCallId, toolName, content, isError, timestamp, ...extras });
    } else {
      instructions.push(getContentText(item.content));
    }
  }
  return { system: instructions.join("\n\n"), messages };
}
