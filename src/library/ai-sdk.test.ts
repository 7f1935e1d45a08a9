import {
  APICallError,
  generateText,
  isStepCount,
  simulateReadableStream,
  streamText,
  tool,
  wrapLanguageModel,
} from "ai";
import { MockLanguageModelV4 } from "ai/test";
import { expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import { repeatWord } from "../../test/support/harness.ts";
import { createTempDirectory } from "../../test/support/scratch.ts";
import { keepToolResults, tidemarkMiddleware } from "./ai-sdk.ts";
import { createTidemark } from "./index.ts";

const usage = { inputTokens: {}, outputTokens: {} };
const createGeneration = (...content) => ({
  content: content.map((part) => (typeof part === "string" ? { type: "text", text: part } : part)),
  finishReason: { unified: content.some(({ type }) => type === "tool-call") ? "tool-calls" : "stop" },
  usage,
  warnings: [],
});
const isSummaryCall = ({ prompt }) => /summar/i.test(prompt[0].role === "system" ? prompt[0].content : "");

async function openChat(mockOptions, { contextWindow = 100_000, stateDir = createTempDirectory() } = {}) {
  const tidemark = await createTidemark({ stateDir, model: "offline" });
  onTestFinished(() => tidemark.close(0));
  const baseModel = new MockLanguageModelV4(mockOptions);
  const chat = tidemark.conversation({ user: "u1", id: "one" });
  return {
    tidemark,
    baseModel,
    chat,
    stateDir,
    model: wrapLanguageModel({ model: baseModel, middleware: tidemarkMiddleware(chat, { contextWindow }) }),
  };
}

test("after a restart the prompt equals the one the SDK would build, including tool parts and signatures", async () => {
  const providerMetadata = { mock: { signature: "s1" } };
  const createMockOptions = () => {
    const replies = [
      createGeneration(
        { type: "reasoning", text: "Hm.", providerMetadata },
        { type: "tool-call", toolCallId: "c1", toolName: "add", input: '{"a":1}', providerMetadata },
      ),
      createGeneration("It is 2."),
    ];
    return { doGenerate: async () => replies.shift() ?? createGeneration("Again.") };
  };
  const tools = { add: tool({ inputSchema: z.object({ a: z.number() }), execute: async ({ a }) => ({ sum: a + 1 }) }) };
  const files = ["application/pdf", "image/png"].map((mediaType) => ({ type: "file", mediaType, data: "AAAA" }));
  const firstMessage = { role: "user", content: [{ type: "text", text: "1 + 1?" }, ...files] };
  const nextMessage = { role: "user", content: "Again?" };
  const commonOptions = { tools, instructions: "Be brief.", stopWhen: isStepCount(3) };

  const unwrappedModel = new MockLanguageModelV4(createMockOptions());
  const { responseMessages } = await generateText({
    ...commonOptions,
    model: unwrappedModel,
    messages: [firstMessage],
  });
  await generateText({
    ...commonOptions,
    model: unwrappedModel,
    messages: [firstMessage, ...responseMessages, nextMessage],
  });

  const firstInstance = await openChat(createMockOptions());
  await generateText({ ...commonOptions, model: firstInstance.model, messages: [firstMessage] });
  await firstInstance.tidemark.close();
  const restartedInstance = await openChat({ doGenerate: createGeneration("Again.") }, firstInstance);
  await generateText({ ...commonOptions, model: restartedInstance.model, messages: [nextMessage] });
  expect(restartedInstance.baseModel.doGenerateCalls[0].prompt).toEqual(unwrappedModel.doGenerateCalls[2].prompt);
});

test("a streamed reply is stored, and a resent history or a retry stores nothing twice", async () => {
  let callCount = 0;
  const chunks = [
    { type: "text-start", id: "t" },
    ...["He", "llo"].map((delta) => ({ type: "text-delta", id: "t", delta })),
    { type: "text-end", id: "t" },
    { type: "finish", finishReason: { unified: "stop" }, usage },
  ];
  const overloadedError = new APICallError({
    message: "busy",
    url: "",
    requestBodyValues: {},
    statusCode: 503,
    responseHeaders: { "retry-after-ms": "1" },
  });
  const { model, chat } = await openChat({
    doStream: async () =>
      callCount++ === 0 ? Promise.reject(overloadedError) : { stream: simulateReadableStream({ chunks }) },
  });
  const messages = [];
  for (const content of ["one", "two"]) {
    messages.push({ role: "user", content });
    messages.push({ role: "assistant", content: await streamText({ model, messages }).text });
  }
  expect((await chat.history()).messages.map(({ content }) => content)).toEqual(["one", "Hello", "two", "Hello"]);
});

test.each([4096, 50_000])(
  "a long conversation is summarised by the caller's model, whose window is given as %i",
  async (contextWindow) => {
    const { model, baseModel } = await openChat(
      {
        async doGenerate(options) {
          if (JSON.stringify(options.prompt).length > 4096 * 5)
            throw new Error("This model's maximum context length is 4096 tokens.");
          return createGeneration(isSummaryCall(options) ? "They spoke of tides." : repeatWord(50));
        },
      },
      { contextWindow },
    );
    for (let turn = 0; turn < 30; turn++) await generateText({ model, prompt: `#${turn} ${repeatWord(200)}` });
    const lastCall = baseModel.doGenerateCalls.findLast((call) => !isSummaryCall(call));
    expect(JSON.stringify(lastCall.prompt)).toMatch(/They spoke of tides.*#29/);
  },
);

test("the tool results of the last step are stored once", async () => {
  const createCall = (toolCallId) => createGeneration({ type: "tool-call", toolCallId, toolName: "pay", input: "{}" });
  const replies = [createCall("c1"), createCall("c2"), createGeneration("Paid twice.")];
  const { model, chat } = await openChat({ doGenerate: async () => replies.shift() });
  const tools = {
    pay: tool({ inputSchema: z.object({}), execute: async (_, { toolCallId }) => ({ receipt: toolCallId }) }),
  };
  await generateText({ model, tools, prompt: "Pay.", stopWhen: isStepCount(2), onStepEnd: keepToolResults(chat) });
  await generateText({ model, tools, prompt: "Done?" });
  const { messages } = await chat.history();
  expect(messages.map(({ content }) => content)).toEqual([
    "Pay.",
    null,
    '{"receipt":"c1"}',
    null,
    '{"receipt":"c2"}',
    "Done?",
    "Paid twice.",
  ]);
});

test("concurrent calls each answer their own message, and a prefill is continued", async () => {
  const { model, chat } = await openChat({
    doGenerate: async ({ prompt }) => createGeneration(`re: ${prompt.at(-1).content[0].text}`),
  });
  const results = await Promise.all(["A", "B"].map((prompt) => generateText({ model, prompt })));
  expect(results.map(({ text }) => text)).toEqual(["re: A", "re: B"]);
  await generateText({
    model,
    messages: [
      { role: "user", content: "C" },
      { role: "assistant", content: "{" },
    ],
  });
  expect((await chat.history({ limit: 2 })).messages.map(({ content }) => content)).toEqual(["C", "{\nre: {"]);
});

test("a large integer in a model's call and a bigint result reach the next prompt with their digits", async () => {
  const call = { type: "tool-call", toolCallId: "c1", toolName: "find", input: '{"id":9007199254740993}' };
  const replies = [createGeneration(call), createGeneration("Found.")];
  const { model, baseModel } = await openChat({ doGenerate: async () => replies.shift() });
  const toModelOutput = () => ({ type: "json", value: { next: 9007199254740995n } });
  const tools = { find: tool({ inputSchema: z.object({ id: z.number() }), execute: async () => 1, toModelOutput }) };
  await generateText({ model, tools, stopWhen: isStepCount(2), prompt: "Find it." });
  expect(JSON.stringify(baseModel.doGenerateCalls[1].prompt)).toMatch(/"id":9007199254740993.*"next":9007199254740995/);
});
