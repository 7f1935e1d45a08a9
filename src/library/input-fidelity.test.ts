import * as fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { createModelConfig, startModelServer } from "../../test/support/model-server.ts";
import { createStorageConfig } from "../../test/support/postgres.ts";
import { createTempDirectory } from "../../test/support/scratch.ts";
import { openAiMessagesSchema } from "../transcript/openai.ts";
import { parseToolArguments, stringifyToolArguments } from "../transcript/tool-arguments.ts";
import { createTidemark } from "./index.ts";
import { scriptedModel } from "./testing.ts";

const ARGUMENTS_JSON =
  '{"id":9007199254740993,"nested":[-18446744073709551617,0.12345678901234567891,1e400],"small":7}';
const createCall = (json) => ({ id: "c1", type: "function", function: { name: "lookup", arguments: json } });

async function openChat(
  { stateDir = createTempDirectory(), config, ...options } = { model: scriptedModel(() => "ok") },
) {
  const tidemark = await createTidemark({
    stateDir,
    config: { ...createStorageConfig(stateDir), ...config },
    ...options,
  });
  onTestFinished(() => tidemark.close(0));
  return { tidemark, stateDir, chat: tidemark.conversation("one") };
}

test("appended numbers survive a restart, context() and the next request", async () => {
  const requests = [];
  const server = await startModelServer(({ body }) => (requests.push(body), "ok"));
  onTestFinished(server.close);
  const config = createModelConfig(server.baseUrl);
  const firstInstance = await openChat({ config });
  const messages = [
    { role: "user", content: "Look it up." },
    { role: "assistant", content: null, tool_calls: [createCall(ARGUMENTS_JSON)] },
    { role: "tool", tool_call_id: "c1", content: ARGUMENTS_JSON },
  ];
  await firstInstance.chat.append(messages);
  await firstInstance.tidemark.close();
  const { chat } = await openChat({ config, stateDir: firstInstance.stateDir });
  expect((await chat.history()).messages).toMatchObject(messages);
  expect((await chat.context()).messages.slice(1)).toEqual(messages.slice(1));
  await chat.send("And?");
  expect(requests[0].messages.find((message) => message.tool_calls).tool_calls).toEqual([createCall(ARGUMENTS_JSON)]);
});

test("a model's call keeps its numbers, and a tool gets the digits of a large integer", async () => {
  const json = '{"id":9007199254740993,"ratio":0.50000000000000000001}';
  const requests = [];
  const server = await startModelServer(({ body, response }) => {
    if (requests.push(body) > 1) return "ok";
    response.writeHead(200, { "content-type": "text/event-stream" });
    for (const call of [createCall(json.slice(0, 12)), { function: { arguments: json.slice(12) } }])
      response.write(
        `data: ${JSON.stringify({ choices: [{ index: 0, delta: { tool_calls: [{ index: 0, ...call }] } }] })}\n\n`,
      );
    response.end('data: {"choices":[{"index":0,"delta":{},"finish_reason":"tool_calls"}]}\n\ndata: [DONE]\n\n');
  });
  onTestFinished(server.close);
  const execute = ({ id, ratio }) => ({ next: BigInt(id) + 2n, ratio });
  const tools = [{ name: "lookup", description: "Looks up.", parameters: { type: "object" }, execute }];
  const { chat } = await openChat({ config: createModelConfig(server.baseUrl), tools });
  await chat.send("Look it up.");
  expect(requests[1].messages.slice(-2)).toMatchObject([
    { tool_calls: [createCall(json)] },
    { content: '{"next":9007199254740995,"ratio":0.5}' },
  ]);
});

test("every integer survives storage as JSON, and ordinary arguments are stored once", async () => {
  await fc.assert(
    fc.property(fc.bigInt(), (value) => {
      const json = `{"a":[${value}],"b":"${value}"}`;
      expect(stringifyToolArguments(JSON.parse(JSON.stringify(parseToolArguments(json))))).toBe(json);
    }),
  );
  const safeArguments = { time: 1799000000000000, sum: 0.1 + 0.2, id: "9007199254740993" };
  expect(parseToolArguments(JSON.stringify(safeArguments))).toEqual({ arguments: safeArguments });
});

test.each([
  [{ role: "user", text: "hi" }, "[1].text"],
  [{ role: "user", body: "hi" }, "[1].body"],
  [{ role: "user", content: "See.", images: ["AAAA"] }, "[1].images"],
  [{ role: "user", content: "x", tool_calls: [createCall("{}")] }, "[1].tool_calls"],
  [{ role: "user", content: [{ type: "input_audio", input_audio: {} }] }, "[1].content[0].type"],
  [{ role: "user", content: "one", parts: [{ type: "text", text: "two" }] }, "[1].content"],
  [{ role: "user", parts: [{ text: "hi" }] }, "[1].parts[0].type"],
  [{ role: "user", parts: [{ type: "file", mediaType: "application/pdf", url: "data:," }] }, "[1].parts[0].mediaType"],
  [{ role: "assistant", content: null, function_call: { name: "f", arguments: "{}" } }, "[1].function_call"],
  [{ role: "assistant", content: null, audio: { id: "a", transcript: "hi" } }, "[1].audio"],
  [{ role: "tool", tool_call_id: "c1", output: "4.2 m" }, "[1].output"],
])("%j is rejected at %s, and nothing is stored", async (message, path) => {
  const { chat } = await openChat();
  await expect(chat.append([{ role: "user", content: "first" }, message])).rejects.toThrow(`${path}: `);
  expect((await chat.history()).messages).toEqual([]);
});

test("refusal, name and reasoning fields round-trip, and empty response fields are accepted", async () => {
  const { chat } = await openChat();
  await chat.append([
    { role: "user", name: "ann", content: "hi" },
    { role: "assistant", content: null, refusal: "No.", reasoning: "Hm.", audio: null, annotations: [] },
  ]);
  expect((await chat.history()).messages).toMatchObject([
    { name: "ann", content: "hi" },
    { content: "No.", reasoning: "Hm." },
  ]);
  const images = [{ mimeType: "image/png", data: "AAAA", caption: "A boat." }];
  await expect(chat.send("See.", { images })).rejects.toThrow("images[0].caption: ");
});

test("a UI message becomes one message for each step, tool result and steering message", () => {
  const source = { type: "source-url", sourceId: "s", url: "https://example.com" };
  const parts = [
    { type: "step-start" },
    { type: "reasoning", text: "Hm." },
    { type: "dynamic-tool", toolName: "tide", toolCallId: "1", state: "output-error", input: {}, errorText: "Down." },
    {
      type: "tool-invocation",
      toolInvocation: { toolName: "moon", toolCallId: "2", state: "result", args: { a: 1 }, result: 0 },
    },
    { type: "steering-message", id: "u", parts: [{ type: "text", text: "Hurry." }] },
    { type: "step-start" },
    source,
    { type: "text", text: "Unknown.", state: "done" },
  ];
  expect(openAiMessagesSchema.parse([{ id: "a", role: "assistant", parts }]).messages).toMatchObject([
    {
      content: [{ name: "tide" }, { name: "moon", arguments: { a: 1 } }],
      openai: { reasoning_content: "Hm." },
      extraFields: { id: "a", parts: [source] },
    },
    { toolName: "tide", isError: true, content: [{ text: "Down." }] },
    { toolName: "moon", isError: false, content: [{ text: "0" }] },
    { role: "user", content: [{ text: "Hurry." }] },
    { role: "assistant", content: [{ text: "Unknown." }] },
  ]);
});
