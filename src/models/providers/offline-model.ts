import { toExcerpt } from "../../platform/text.ts";
import {
  type AssistantMessage,
  createLocalReply,
  createTextBlock,
  getContentText,
  type ToolCall,
} from "../../transcript/message.ts";
import type { Model, ModelRequest } from "../model.ts";

export const OFFLINE_MODEL_REF = "offline/offline";

const DISCLAIMER = "I am the offline model, not a language model.";
const STAMP_PATTERN = /^\[\w{3} \d{4}-[^\]\n]*\] ?/;
const QUESTION_PATTERN = /[?？]\s*$|^(who|what|when|where|which|why|how)\b/i;
const RULE_PATTERN = /^(please )?(always|never|remember|don't|do not)\b/i;
/** An excerpt in the result of `recall`. */
const EXCERPT_PATTERN = /^\[\w{3} ([\d-]+)[^\]\n]*, (user|note)\b[^\]\n]*\] id .*\n(.*)/gm;

type Reply = string | Pick<ToolCall, "name" | "arguments">;

/** A model for trying Tidemark without an API key. It only quotes the conversation, after `DISCLAIMER`. */
export function createOfflineModel(): Model {
  const model: Model = {
    ref: OFFLINE_MODEL_REF,
    provider: "offline",
    id: "offline",
    api: "offline",
    reasoning: false,
    hasTools: true,
    window: 32_768,
    maxTokens: 4096,
    async call(request) {
      if (request.purpose === "summary") throw new Error("The offline model cannot summarise.");
      const reply = request.purpose === "flush" ? createFlushReply(request) : createTurnReply(request);
      const timestamp = Date.now();
      const fields: Pick<AssistantMessage, "content" | "stopReason"> =
        typeof reply === "string"
          ? { content: [createTextBlock(reply)], stopReason: "stop" }
          : { content: [{ type: "toolCall", id: `offline${timestamp}`, ...reply }], stopReason: "toolUse" };
      if (typeof reply === "string") request.onText?.(reply);
      return { message: createLocalReply(model, { ...fields, timestamp }) };
    },
  };
  return model;
}

/** Calls `recall` for a question, and quotes the top-ranked excerpt of a user message or a note. */
function createTurnReply({ messages, tools }: ModelRequest): Reply {
  const lastMessage = messages.at(-1);
  const userTexts = getContentText(messages.findLast(({ role }) => role === "user")?.content ?? "").split(
    /^(?=\[\w{3} \d{4}-)/m,
  );
  const latestText = (userTexts.at(-1) ?? "").replace(STAMP_PATTERN, "").trim();
  if (lastMessage?.role === "toolResult") {
    const [, date, , text] =
      [...getContentText(lastMessage.content).matchAll(EXCERPT_PATTERN)].find(
        ([, , , text = ""]) => !QUESTION_PATTERN.test(text),
      ) ?? [];
    return text
      ? `${DISCLAIMER} Recall found this, from ${date}: "${findClosestSentence(text, latestText)}"`
      : `${DISCLAIMER} Recall found nothing on that.`;
  }
  const canRecall = tools.some(({ name }) => name === "recall");
  if (canRecall && QUESTION_PATTERN.test(latestText))
    return { name: "recall", arguments: { query: toExcerpt(latestText, 500) } };
  return `${DISCLAIMER} I have stored: "${toExcerpt(latestText, 60)}"`;
}

function findClosestSentence(text: string, question: string): string {
  const queryWords = question.toLowerCase().match(/[\p{L}\p{N}]{4,}/gu) ?? [];
  const countMatches = (sentence: string): number =>
    queryWords.filter((word) => sentence.toLowerCase().includes(word)).length;
  return text.length < 160
    ? text
    : (text.split(/(?<=[.!?])\s+/).sort((a, b) => countMatches(b) - countMatches(a))[0] ?? text);
}

/** Calls `remember` with the user messages that match `RULE_PATTERN`. */
function createFlushReply(request: ModelRequest): Reply {
  const userTexts = getUserLines(request).flatMap((line) =>
    STAMP_PATTERN.test(line) ? [line.replace(STAMP_PATTERN, "")] : [],
  );
  const text = userTexts
    .flatMap((line) => (RULE_PATTERN.test(line) ? [`Rule: ${toExcerpt(line, 300)}`] : []))
    .join("\n");
  return text && request.messages.at(-1)?.role === "user" ? { name: "remember", arguments: { text } } : "NO_REPLY";
}

function getUserLines({ messages }: ModelRequest): string[] {
  return messages
    .filter((message) => message.role === "user")
    .flatMap(({ content }) => getContentText(content).split("\n"));
}
