import type {
  AssistantMessage,
  ImageContent,
  TextContent,
  ThinkingContent,
  ToolCall,
  ToolResultMessage,
  Usage,
  UserMessage,
} from "@earendil-works/pi-ai";

export type {
  AssistantMessage,
  ImageContent,
  TextContent,
  ThinkingContent,
  ToolCall,
  ToolResultMessage,
  Usage,
  UserMessage,
};

/** A message that can be sent to a provider. */
export type Message = UserMessage | AssistantMessage | ToolResultMessage;
export type Content = UserMessage["content"];
export type Block = TextContent | ImageContent | ThinkingContent | ToolCall;

/** A shell command that the user ran in pi. */
export interface BashMessage {
  role: "bashExecution";
  command: string;
  output: string;
  exitCode?: number | null;
  cancelled?: boolean;
  truncated?: boolean;
  fullOutputPath?: string;
  excludeFromContext?: boolean;
  timestamp: number;
}

interface CustomMessage {
  role: "custom";
  customType: string;
  content: Content;
  display: boolean;
  timestamp: number;
}

export type StoredMessage = Message | BashMessage | CustomMessage;

export function toBlocks<B extends Block>(content: string | readonly B[]): readonly (B | TextContent)[] {
  return typeof content === "string" ? [createTextBlock(content)] : content;
}

export function createTextBlock(text: string): TextContent {
  return { type: "text", text };
}

export function getContentText(content: string | readonly Block[]): string {
  if (typeof content === "string") return content;
  return content.flatMap((block) => (block.type === "text" ? [block.text] : [])).join("\n");
}

/** The calls that need a result. An incomplete reply has none, because its calls never ran. */
export function getToolCalls(message: StoredMessage): ToolCall[] {
  if (message.role !== "assistant" || isIncompleteReply(message)) return [];
  return message.content.filter((block) => block.type === "toolCall");
}

export function isIncompleteReply(message: AssistantMessage): boolean {
  return message.stopReason === "error" || message.stopReason === "aborted";
}

/** OpenClaw stores its command replies and delivery copies as assistant messages, which no model wrote. */
export function isOpenClawGenerated(message: AssistantMessage): boolean {
  return message.provider === "openclaw";
}

export function isFromAnotherSession(message: UserMessage & { provenance?: { kind?: unknown } }): boolean {
  return message.provenance?.kind === "inter_session";
}

export function createToolResult(
  call: ToolCall,
  content: Content,
  isError: boolean,
  timestamp: number,
): ToolResultMessage {
  const { id: toolCallId, name: toolName } = call;
  return { role: "toolResult", toolCallId, toolName, content: [...toBlocks(content)], isError, timestamp };
}

export function createUnknownOutcomeResult(call: ToolCall, timestamp: number): ToolResultMessage {
  const text =
    "The outcome of this call is unknown: it was interrupted and may have taken effect. Check before a retry.";
  return createToolResult(call, text, true, timestamp);
}

/** Creates an assistant message that no provider returned, with zero usage. */
export function createLocalReply(
  model: { api: string; provider: string; id: string },
  fields: Partial<AssistantMessage> & Pick<AssistantMessage, "stopReason" | "timestamp">,
): AssistantMessage {
  const zeroCounts = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
  const usage = { ...zeroCounts, totalTokens: 0, cost: { ...zeroCounts, total: 0 } };
  return {
    role: "assistant",
    content: [],
    api: model.api,
    provider: model.provider,
    model: model.id,
    usage,
    ...fields,
  };
}

/** Returns 0 if the provider reported no usage. */
export function getPromptTokens(usage: Usage | undefined): number {
  return (usage?.input ?? 0) + (usage?.cacheRead ?? 0) + (usage?.cacheWrite ?? 0);
}
