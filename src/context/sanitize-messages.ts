import { hash } from "node:crypto";
import type { Model } from "../models/model.ts";
import {
  type AssistantMessage,
  createTextBlock,
  createUnknownOutcomeResult,
  getContentText,
  getToolCalls,
  type Message,
  type ThinkingContent,
  type ToolCall,
  type ToolResultMessage,
  toBlocks,
  type UserMessage,
} from "../transcript/message.ts";

type Target = Pick<Model, "api" | "provider" | "id">;

interface Rule {
  appliesTo?(target: Target): boolean;
  apply(messages: Message[]): Message[];
}

/**
 * Applied in order. pi-ai itself drops another model's reasoning and incomplete replies, rewrites foreign call ids,
 * removes lone surrogates and replaces images for a text-only model, so those rules are not listed.
 */
const RULES: Rule[] = [
  // pi-ai would send unsigned reasoning as reply text.
  { appliesTo: isAnthropic, apply: (messages) => dropReasoning(messages, (block) => !block.thinkingSignature) },
  // Gemma is trained without the reasoning of finished turns.
  { appliesTo: ({ id }) => /gemma/i.test(id), apply: dropFinishedReasoning },
  // Gemini can attach its reasoning signature to an empty text block, and needs it in later requests.
  { appliesTo: isGoogle, apply: createEmptyBlockFilter({ keepsSigned: true }) },
  { appliesTo: (target) => !isGoogle(target), apply: createEmptyBlockFilter({ keepsSigned: false }) },
  { apply: pairToolResults },
  { apply: (messages) => assignUniqueCallIds(messages, (id) => id) },
  // Mistral models require ids of nine alphanumerics on any server. pi-ai enforces this only for Mistral's API.
  { appliesTo: isMistral, apply: (messages) => assignUniqueCallIds(messages, (id) => hash("sha256", id).slice(0, 9)) },
  { appliesTo: (target) => isMistral(target) || isGoogle(target), apply: insertReplyAfterResults },
  { apply: ensureUserFirst },
  // Chat templates and Google require alternating roles, and all other providers accept them.
  { apply: mergeConsecutiveRoles },
];

function isAnthropic({ api }: Target): boolean {
  return api === "anthropic-messages" || api === "bedrock-converse-stream";
}

function isGoogle({ api }: Target): boolean {
  return api.startsWith("google");
}

function isMistral({ api, id }: Target): boolean {
  return api === "mistral-conversations" || /(mi[sx]|code|dev|magi|mini|pix)s?tral/i.test(id);
}

/** Returns a copy of `messages` that satisfies the rules of `target`. The transcript is not modified. */
export function sanitizeMessagesForProvider(target: Target, messages: Message[]): Message[] {
  return RULES.reduce((result, rule) => (rule.appliesTo?.(target) === false ? result : rule.apply(result)), messages);
}

function dropReasoning(messages: Message[], isDropped: (block: ThinkingContent, index: number) => boolean): Message[] {
  return messages.map((message, index) =>
    message.role === "assistant" && message.content.some((block) => block.type === "thinking")
      ? {
          ...message,
          content: message.content.filter((block) => block.type !== "thinking" || !isDropped(block, index)),
        }
      : message,
  );
}

function dropFinishedReasoning(messages: Message[]): Message[] {
  const turnStart = messages.findLastIndex((message) => message.role === "user");
  return dropReasoning(messages, (_, index) => index < turnStart);
}

function createEmptyBlockFilter({ keepsSigned }: { keepsSigned: boolean }): Rule["apply"] {
  // Messages are immutable, so each is filtered once rather than for every request.
  const cache = new WeakMap<Message, Message | null>();
  return (messages) => {
    const result: Message[] = [];
    for (const message of messages) {
      let filteredMessage = cache.get(message);
      if (filteredMessage === undefined) {
        filteredMessage = removeEmptyBlocks(message, keepsSigned);
        cache.set(message, filteredMessage);
      }
      if (filteredMessage) result.push(filteredMessage);
    }
    return result;
  };
}

function removeEmptyBlocks(message: Message, keepsSigned: boolean): Message | null {
  if (message.role === "assistant") {
    const content = message.content.filter(
      (block) =>
        block.type === "thinking" || hasContent(block) || (keepsSigned && block.type === "text" && block.textSignature),
    );
    // OpenAI's Responses API rejects a reply that has only reasoning, and other providers have no use for it.
    return content.some(hasContent) ? { ...message, content } : null;
  }
  const blocks = toBlocks(message.content).filter(
    (block) => block.type === "image" || (block.type === "text" && /\S/.test(block.text)),
  );
  const content = blocks.length > 0 ? blocks : [createTextBlock("[empty]")];
  // All servers accept string content, but some reject a list of parts.
  const isTextOnly = message.role === "user" && content.every((block) => block.type === "text");
  return isTextOnly ? { ...message, content: getContentText(content) } : { ...message, content };
}

function hasContent(block: AssistantMessage["content"][number]): boolean {
  if (block.type === "toolCall") return Boolean(block.name) && Boolean(block.arguments);
  return block.type === "text" && /\S/.test(block.text);
}

/** Puts exactly one result directly after each call, and drops results that have no call. */
export function pairToolResults(messages: Message[]): Message[] {
  const results = new Map<ToolCall, ToolResultMessage>();
  const pendingCalls = new Map<string, ToolCall[]>();
  for (const message of messages) {
    const calls = getToolCalls(message);
    for (const call of calls)
      pendingCalls.set(
        call.id,
        calls.filter(({ id }) => id === call.id),
      );
    const call = message.role === "toolResult" && pendingCalls.get(message.toolCallId)?.shift();
    if (call) results.set(call, message);
  }
  const pairedMessages: Message[] = [];
  for (const message of messages) {
    if (message.role !== "toolResult") pairedMessages.push(message);
    for (const call of getToolCalls(message))
      pairedMessages.push(results.get(call) ?? createUnknownOutcomeResult(call, message.timestamp));
  }
  return pairedMessages;
}

/** Some servers generate the same id for every call, and others reject duplicate ids. */
function assignUniqueCallIds(pairedMessages: Message[], formatId: (id: string) => string): Message[] {
  const useCounts = new Map<string, number>();
  let ids: string[] = [];
  return pairedMessages.map((message) => {
    if (message.role === "toolResult") {
      const toolCallId = ids.shift() ?? message.toolCallId;
      return toolCallId === message.toolCallId ? message : { ...message, toolCallId };
    }
    if (message.role !== "assistant" || !message.content.some((block) => block.type === "toolCall")) return message;
    const content = message.content.map((block) => {
      if (block.type !== "toolCall") return block;
      const useCount = useCounts.get(block.id) ?? 0;
      useCounts.set(block.id, useCount + 1);
      return { ...block, id: formatId(useCount === 0 && block.id ? block.id : `call${useCount}x${block.id}`) };
    });
    ids = content.flatMap((block) => (block.type === "toolCall" ? [block.id] : []));
    return { ...message, content };
  });
}

/** After an abort or a steering message, a user message directly follows a tool result. */
function insertReplyAfterResults(messages: Message[]): Message[] {
  let lastReply: AssistantMessage | undefined;
  return messages.flatMap((message, index) => {
    if (message.role === "assistant") lastReply = message;
    if (!lastReply || message.role !== "user" || messages[index - 1]?.role !== "toolResult") return [message];
    return [{ ...lastReply, content: [createTextBlock("(interrupted)")], stopReason: "stop" }, message];
  });
}

function ensureUserFirst(messages: Message[]): Message[] {
  if (messages[0]?.role !== "assistant") return messages;
  return [{ role: "user", content: "[The conversation begins.]", timestamp: messages[0].timestamp }, ...messages];
}

function mergeConsecutiveRoles(messages: Message[]): Message[] {
  const mergedMessages: Message[] = [];
  for (const message of messages) {
    const lastMessage = mergedMessages.at(-1);
    if (message.role === "user" && lastMessage?.role === "user")
      mergedMessages[mergedMessages.length - 1] = joinUserMessages(lastMessage, message);
    else if (message.role === "assistant" && lastMessage?.role === "assistant")
      mergedMessages[mergedMessages.length - 1] = joinAssistantMessages(lastMessage, message);
    else mergedMessages.push(message);
  }
  return mergedMessages;
}

function joinUserMessages(first: UserMessage, second: UserMessage): UserMessage {
  if (typeof first.content === "string" && typeof second.content === "string") {
    return { ...first, content: `${first.content}\n\n${second.content}` };
  }
  return { ...first, content: [...toBlocks(first.content), ...toBlocks(second.content)] };
}

/** `first` has no tool calls, since no result follows it. Its reasoning may be another model's, and is dropped. */
function joinAssistantMessages(first: AssistantMessage, second: AssistantMessage): AssistantMessage {
  const thinkingBlocks = second.content.filter((block) => block.type === "thinking");
  const otherBlocks = second.content.filter((block) => block.type !== "thinking");
  return {
    ...second,
    content: [...thinkingBlocks, createTextBlock(`${getContentText(first.content)}\n\n`), ...otherBlocks],
  };
}
