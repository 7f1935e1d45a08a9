import type {
  LanguageModelV4FilePart as FilePart,
  LanguageModelV4Content as GeneratedPart,
  SharedV4ProviderOptions as ProviderOptions,
  LanguageModelV4Message as SdkMessage,
  LanguageModelV4ToolResultOutput as ToolOutput,
} from "@ai-sdk/provider";
import { parseExactJson, stringifyExactJson } from "../platform/exact-json.ts";
import { isRecord, parseObject } from "../platform/record.ts";
import {
  type AssistantMessage,
  type Block,
  createLocalReply,
  createTextBlock,
  getContentText,
  type ImageContent,
  type Message,
  type TextContent,
  type ToolResultMessage,
  toBlocks,
} from "../transcript/message.ts";
import { getExactArguments, parseToolArguments } from "../transcript/tool-arguments.ts";

// Converts between AI SDK and transcript messages. Data without a transcript equivalent is stored in `aiSdk`, so that
// providers get back their signatures, files and provider-executed tool calls.

type Part = Exclude<SdkMessage["content"], string>[number];
type WithSdkFields<T> = T & { aiSdk?: { providerOptions?: ProviderOptions; part?: Part; output?: ToolOutput["type"] } };

export function fromSdkMessage(
  message: SdkMessage,
  model: Parameters<typeof createLocalReply>[0],
  timestamp: number,
): Message[] {
  switch (message.role) {
    case "system":
      return [];
    case "user":
      return [{ role: "user", content: message.content.map(toBlock) as TextContent[], timestamp }];
    case "assistant": {
      const content = message.content.map(toBlock) as AssistantMessage["content"];
      const stopReason = content.some(({ type }) => type === "toolCall") ? "toolUse" : "stop";
      return [createLocalReply(model, { content, stopReason, timestamp })];
    }
    case "tool":
      return fromSdkToolResults(message.content, timestamp);
  }
}

export function fromSdkToolResults(
  parts: Extract<SdkMessage, { role: "tool" }>["content"],
  timestamp: number,
): Message[] {
  return parts.map((part): WithSdkFields<Message> => {
    if (part.type !== "tool-result") return { role: "user", content: [toBlock(part) as TextContent], timestamp };
    const { toolCallId, toolName, output, providerOptions } = part;
    const isError = output.type.startsWith("error") || output.type === "execution-denied";
    const aiSdk = { output: output.type, providerOptions };
    return { role: "toolResult", toolCallId, toolName, content: fromToolOutput(output), isError, timestamp, aiSdk };
  });
}

/** Converts generated content to the assistant message that the SDK would put into the next prompt. */
export function toSdkReply(content: readonly GeneratedPart[]): SdkMessage {
  const parts = content.flatMap((generatedPart): Part[] => {
    if (generatedPart.type === "source" || generatedPart.type === "tool-approval-request") return [];
    const { providerMetadata: providerOptions, ...part } = generatedPart;
    if (part.type === "tool-call")
      return [{ ...part, input: getExactArguments(parseToolArguments(part.input)), providerOptions }];
    if (part.type !== "tool-result") return [{ ...part, providerOptions } as Part];
    const { toolCallId, toolName, result: value, isError, preliminary } = part;
    const output: ToolOutput = { type: isError ? "error-json" : "json", value };
    return preliminary ? [] : [{ type: "tool-result", toolCallId, toolName, output, providerOptions }];
  });
  return { role: "assistant", content: parts.filter((part) => part.type !== "text" || part.text) } as SdkMessage;
}

export function toSdkMessages(messages: readonly Message[]): SdkMessage[] {
  const sdkMessages: SdkMessage[] = [];
  for (const message of messages) {
    const parts =
      message.role === "toolResult" ? [toToolResultPart(message)] : toBlocks<Block>(message.content).map(toPart);
    const role = message.role === "toolResult" || parts[0]?.type === "tool-approval-response" ? "tool" : message.role;
    const lastMessage = sdkMessages.at(-1);
    if (role === "tool" && lastMessage?.role === "tool")
      lastMessage.content.push(...(parts as typeof lastMessage.content));
    else if (parts.length > 0) sdkMessages.push({ role, content: parts } as SdkMessage);
  }
  return sdkMessages;
}

function toBlock(part: Part): WithSdkFields<Block> {
  const { providerOptions } = part;
  const extraFields = providerOptions && { aiSdk: { providerOptions } };
  if (part.type === "text") return { type: "text", text: part.text, ...extraFields };
  if (part.type === "reasoning") return { type: "thinking", thinking: part.text, ...extraFields };
  if (part.type === "tool-call" && !part.providerExecuted && isRecord(part.input)) {
    return {
      type: "toolCall",
      id: part.toolCallId,
      name: part.toolName,
      ...parseToolArguments(stringifyExactJson(part.input)),
      ...extraFields,
    };
  }
  const serializablePart = "data" in part ? ({ ...part, data: encodeFileData(part.data) } as Part) : part;
  const image = serializablePart.type === "file" && toImageContent(serializablePart);
  if (image) return { ...image, ...extraFields };
  const name = "filename" in part ? part.filename : "toolName" in part ? part.toolName : undefined;
  return { type: "text", text: `[${[part.type, name].filter(Boolean).join(" ")}]`, aiSdk: { part: serializablePart } };
}

function toPart(block: WithSdkFields<Block>): Part {
  const { part, providerOptions } = block.aiSdk ?? {};
  const extraFields = providerOptions && { providerOptions };
  if (part)
    return "data" in part && part.data.type === "url"
      ? { ...part, data: { ...part.data, url: new URL(part.data.url) } }
      : part;
  switch (block.type) {
    case "text":
      return { type: "text", text: block.text, ...extraFields };
    case "thinking":
      return { type: "reasoning", text: block.thinking, ...extraFields };
    case "image":
      return { type: "file", mediaType: block.mimeType, data: { type: "data", data: block.data }, ...extraFields };
    case "toolCall":
      return {
        type: "tool-call",
        toolCallId: block.id,
        toolName: block.name,
        input: getExactArguments(block),
        ...extraFields,
      };
  }
}

function encodeFileData(data: FilePart["data"]): FilePart["data"] {
  return data.type === "data" && typeof data.data !== "string"
    ? { type: "data", data: Buffer.from(data.data).toString("base64") }
    : data;
}

function toImageContent({ mediaType, data }: FilePart): ImageContent | undefined {
  return mediaType.startsWith("image/") && data.type === "data"
    ? { type: "image", mimeType: mediaType, data: String(data.data) }
    : undefined;
}

function fromToolOutput(output: ToolOutput): ToolResultMessage["content"] {
  if (output.type === "content") return output.value.map((part) => toBlock(part as Part) as TextContent);
  if (output.type === "execution-denied") return [createTextBlock(output.reason ?? "The call was denied.")];
  return [createTextBlock(output.type.endsWith("json") ? stringifyExactJson(output.value) : String(output.value))];
}

function toToolResultPart({ toolCallId, toolName, content, isError, aiSdk }: WithSdkFields<ToolResultMessage>): Part {
  const text = getContentText(content);
  const { output: type, providerOptions } = aiSdk ?? {};
  // A truncated result is no longer valid JSON.
  const isJson = type?.endsWith("json") && parseObject(`{"value":${text}}`);
  const output = isJson
    ? { type, ...(parseExactJson(`{"value":${text}}`) as object) }
    : type === "content" || content.some((block) => block.type === "image")
      ? { type: "content", value: content.map(toPart) }
      : type === "execution-denied"
        ? { type, reason: text }
        : { type: isError ? "error-text" : "text", value: text };
  return {
    type: "tool-result",
    toolCallId,
    toolName,
    output: output as ToolOutput,
    ...(providerOptions && { providerOptions }),
  };
}
