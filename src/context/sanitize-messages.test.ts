import * as fc from "fast-check";
import { expect, test } from "vitest";
import { expectWellFormed } from "../../test/support/harness.ts";
import { sanitizeMessagesForProvider } from "./sanitize-messages.ts";

const TARGETS = {
  openai: { api: "openai-completions", provider: "openai", id: "gpt-4o" },
  anthropic: { api: "anthropic-messages", provider: "anthropic", id: "claude" },
  google: { api: "google-generative-ai", provider: "google", id: "gemini" },
  mistral: { api: "openai-completions", provider: "local", id: "Devstral-Small" },
  gemma: { api: "openai-completions", provider: "local", id: "gemma-4" },
};
const createUserMessage = (content) => ({ role: "user", content });
const createReply = (...content) => ({ role: "assistant", content, stopReason: "stop" });
const createText = (value) => ({ type: "text", text: value });
const createCall = (id) => ({ type: "toolCall", id, name: "read", arguments: {} });
const createResult = (toolCallId, value = "r") => ({ role: "toolResult", toolCallId, content: [createText(value)] });
const createThinking = (thinkingSignature) => ({ type: "thinking", thinking: "Hm.", thinkingSignature });

test("any history is sanitized to a well-formed copy for every provider", async () => {
  const id = fc.constantFrom("a", "b", "c", "");
  const words = fc.constantFrom("", " ", "x");
  const block = fc.oneof(
    words.map(createText),
    id.map(createCall),
    fc.constantFrom(createThinking("s"), createThinking(), { ...createCall("d"), arguments: undefined }),
  );
  const message = fc.oneof(
    words.map(createUserMessage),
    fc.array(block, { maxLength: 3 }).map((blocks) => createReply(...blocks)),
    fc.tuple(id, words).map((args) => createResult(...args)),
  );
  await fc.assert(
    fc.property(fc.array(message, { maxLength: 10 }), fc.constantFrom(...Object.values(TARGETS)), (history, target) => {
      const messages = [...history, createUserMessage("now")];
      const originalMessages = structuredClone(messages);
      expectWellFormed({ messages: sanitizeMessagesForProvider(target, messages) });
      expect(messages).toEqual(originalMessages);
    }),
    { numRuns: 3000 },
  );
});

test("a misplaced result is moved to its call, a duplicate is dropped, and a missing one is synthesized", () => {
  const messages = sanitizeMessagesForProvider(TARGETS.openai, [
    createUserMessage("go"),
    createReply(createCall("a"), createCall("b")),
    createUserMessage("wait"),
    createResult("a", "first"),
    createResult("a", "second"),
    createResult("z"),
  ]);
  expect(messages.slice(2).map(({ content }) => content[0].text ?? content)).toEqual([
    "first",
    expect.stringContaining("unknown"),
    "wait",
  ]);
});

test("provider-specific rules apply only to their provider", () => {
  const history = [
    createUserMessage("go"),
    createReply(createThinking(), createThinking("s"), createCall("call_long|id")),
    createResult("call_long|id"),
    createUserMessage("stop"),
  ];
  const [, { content }, , lastMessage] = sanitizeMessagesForProvider(TARGETS.mistral, history);
  expect([content[2].id, lastMessage.role]).toEqual([expect.stringMatching(/^[a-z0-9]{9}$/), "assistant"]);
  expect(sanitizeMessagesForProvider(TARGETS.anthropic, history)[1].content).toEqual(history[1].content.slice(1));
  expect(sanitizeMessagesForProvider(TARGETS.gemma, history)[1].content).toEqual(history[1].content.slice(2));
  expect(sanitizeMessagesForProvider(TARGETS.openai, history)).toEqual(history);
});

test("an empty text block with a signature is sent only to Gemini", () => {
  const signedBlock = { ...createText(""), textSignature: "c2ln" };
  const history = [
    createUserMessage("go"),
    createReply(signedBlock, createCall("a")),
    createResult("a"),
    createReply(signedBlock),
    createUserMessage("on"),
  ];
  const getReplies = (target) =>
    sanitizeMessagesForProvider(target, history).filter(({ role }) => role === "assistant");
  expect(getReplies(TARGETS.google).map(({ content }) => content)).toEqual([
    [signedBlock, createCall("a")],
    [createText("(interrupted)")],
  ]);
  expect(getReplies(TARGETS.anthropic).map(({ content }) => content)).toEqual([[createCall("a")]]);
});
