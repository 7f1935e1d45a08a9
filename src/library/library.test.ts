import { describe, expect, onTestFinished, test, vi } from "vitest";
import { z } from "zod";
import { getLastText, getPromptText, hangForever, repeatWord, toolCallEchoScript } from "../../test/support/harness.ts";
import { createTempDirectory } from "../../test/support/scratch.ts";
import { estimateTextTokens } from "../context/estimate.ts";
import { createTidemark, tool } from "./index.ts";
import { scriptedModel } from "./testing.ts";

async function openChat({
  script = (request) => `re: ${getLastText(request).slice(0, 40)}`,
  window = 200_000,
  ...options
} = {}) {
  const model = scriptedModel((request) => (request.purpose === "turn" ? script(request) : "A summary."), { window });
  const stateDir = options.stateDir ?? createTempDirectory();
  const tidemark = await createTidemark({ stateDir, model, ...options });
  onTestFinished(() => tidemark.close(0));
  const events = [];
  tidemark.on((event) => events.push(event));
  return { tidemark, model, stateDir, events, chat: tidemark.conversation({ user: "u1", id: "one" }) };
}

const readHistoryTexts = async (chat) => (await chat.history()).messages.map(({ content }) => content);

test("a conversation is stored, compacted and recalled", async () => {
  const { chat, tidemark, stateDir, model, events } = await openChat({ instructions: "Be brief." });
  expect(
    (await chat.send(`/new is text, like any other message. The key is under the mat. ${repeatWord(1000)}`)).text,
  ).toMatch(/^re: \/new/);
  expect(model.requests[0].system).toMatch(/Be brief\.$/);
  expect(model.requests[0].tools.map(({ name }) => name)).toEqual(["recall", "recall_open"]);
  expect((await chat.compact()).summary).toContain("A summary.");
  expect(events.map(({ type }) => type)).toEqual(["turn_start", "text", "turn_end", "compacted"]);
  expect(events[0].conversation).toEqual({ user: "u1", id: "one" });
  await tidemark.close();

  const restartedInstance = await openChat({ stateDir });
  expect(await readHistoryTexts(restartedInstance.chat)).toHaveLength(2);
  expect((await restartedInstance.chat.recall("mat"))[0]).toMatchObject({
    role: "user",
    snippet: expect.stringContaining("under the mat"),
  });
});

test("recall is scoped to the conversations of one user", async () => {
  const { tidemark } = await openChat();
  const names = [
    { user: "a", id: "1" },
    { user: "a", id: "2" },
    { user: "A", id: "1" },
    { user: "a:topic:1", id: "x" },
    "1",
    "main",
  ];
  for (const [index, name] of names.entries())
    await tidemark.conversation(name).append([{ role: "user", content: `secret ${index}` }]);
  const recallIndexes = async (name) =>
    (await tidemark.conversation(name).recall("secret"))
      .map(({ snippet }) => snippet.at(-1))
      .sort()
      .join("");
  expect(await Promise.all(names.map(recallIndexes))).toEqual(["01", "01", "2", "3", "4", "5"]);
  await tidemark.forget("a");
  expect(await Promise.all(names.map(recallIndexes))).toEqual(["", "", "2", "3", "4", "5"]);
});

test("tools receive validated arguments and the conversation, with a Zod schema or a JSON Schema", async () => {
  const execute = ({ a }, { conversation }) => ({ double: a * 2, of: conversation.user });
  const tools = [
    tool({ name: "typed", description: "", parameters: z.object({ a: z.number() }), execute }),
    tool({
      name: "plain",
      description: "",
      parameters: { type: "object", properties: { a: { type: "number" } } },
      execute,
    }),
  ];
  const { chat, model } = await openChat({ tools, script: toolCallEchoScript });
  for (const name of ["typed", "plain"]) {
    expect((await chat.send(JSON.stringify({ tool: name, a: 2 }))).text).toBe('{"double":4,"of":"u1"}');
    expect((await chat.send(JSON.stringify({ tool: name, a: "x" }))).text).toMatch(/^Bad arguments\. a: /);
  }
  expect(model.requests[0].tools.at(-2).parameters).toMatchObject({ properties: { a: { type: "number" } } });
});

describe("aborting", () => {
  const partialReplyScript = ({ onText }) => (onText("Half "), hangForever());

  test("a signal aborts the turn, and the conversation remains usable", async () => {
    const { chat, model } = await openChat({
      script: (request) => (getLastText(request) === "wait" ? hangForever() : "fine"),
    });
    const controller = new AbortController();
    const sendPromise = chat.send("wait", { signal: controller.signal });
    await vi.waitFor(() => expect(model.requests).toHaveLength(1));
    controller.abort(new Error("enough"));
    await expect(sendPromise).rejects.toThrow("enough");
    await expect(chat.send("never stored", { signal: controller.signal })).rejects.toThrow("enough");
    await chat.send("next");
    expect(await readHistoryTexts(chat)).toEqual(["wait", "next", "fine"]);
  });

  test("ending a stream's iteration aborts its turn", async () => {
    const { chat, model } = await openChat({ script: partialReplyScript });
    for await (const chunk of chat.stream("go")) if (chunk) break;
    await vi.waitFor(async () => expect(await readHistoryTexts(chat)).toEqual(["go", "Half "]));
    expect(model.requests[0].signal.aborted).toBe(true);
  });

  test("a turn interrupted by close() is answered once at the next start", async () => {
    const { chat, tidemark, model, stateDir } = await openChat({ script: hangForever });
    const sendPromise = chat.send("hi", { id: "m1" }).catch((error) => error.code);
    await vi.waitFor(() => expect(model.requests).toHaveLength(1));
    await tidemark.close(0);
    expect(await sendPromise).toBe("unavailable");
    await expect(chat.send("late")).rejects.toMatchObject({ code: "unavailable" });
    const restartedInstance = await openChat({ stateDir });
    expect((await restartedInstance.chat.send("hi", { id: "m1" })).text).toBe("re: hi");
    expect(await readHistoryTexts(restartedInstance.chat)).toEqual(["hi", "re: hi"]);
    expect(restartedInstance.events.at(-1)).toMatchObject({ type: "turn_end", id: "m1", reply: { text: "re: hi" } });
  });
});

test("a stream's chunks concatenate to the reply, across a tool call", async () => {
  const replies = [
    { text: ["One ", "moment."], calls: [{ name: "recall", arguments: { query: "x" } }] },
    { text: ["No", "thing."] },
  ];
  const { chat } = await openChat({ script: () => replies.shift() });
  expect((await Array.fromAsync(chat.stream("hi"))).join("")).toBe("One moment.\n\nNothing.");
});

test("a failed turn throws its cause, and sending it again stores no second copy", async () => {
  const replies = [{ error: "No credit.", status: 402 }, "ok"];
  const { chat } = await openChat({ script: () => replies.shift() });
  await expect(chat.send("hi", { id: "m1" })).rejects.toThrow("No credit.");
  for (const _ of [1, 2]) expect((await chat.send("hi", { id: "m1" })).text).toBe("ok");
  expect(await readHistoryTexts(chat)).toEqual(["hi", "ok"]);
});

test("100 users call the model concurrently", async () => {
  const barrier = Promise.withResolvers();
  const { tidemark, model } = await openChat({
    script: () => (model.requests.length === 100 && barrier.resolve("ok"), barrier.promise),
  });
  const replies = await Promise.all(
    Array.from({ length: 100 }, (_, user) => tidemark.conversation({ user, id: "c" }).send("hi")),
  );
  expect(replies.map(({ text }) => text)).toEqual(Array(100).fill("ok"));
});

test("context() fits the window, pairs tool calls and runs no memory flush", async () => {
  const { chat, model } = await openChat({ window: 4096 });
  for (let turn = 0; turn < 30; turn++) {
    const call = { id: `c${turn}`, type: "function", function: { name: "f", arguments: "{}" } };
    await chat.append([
      { role: "user", content: `#${turn} ${repeatWord(100)}` },
      { role: "assistant", content: null, tool_calls: [call] },
      { role: "tool", tool_call_id: call.id, content: repeatWord(turn === 20 ? 9000 : 100) },
    ]);
    const { messages } = await chat.context({ system: repeatWord(500), tools: [{ name: "f" }] });
    expect(estimateTextTokens(messages.map(({ content }) => content).join(" "))).toBeLessThan(4096);
    expect(messages.slice(-2)).toMatchObject([{ tool_calls: [call] }, { tool_call_id: call.id }]);
    expect(messages[0]).toEqual({ role: "system", content: repeatWord(500) });
  }
  expect(new Set(model.requests.map(({ purpose }) => purpose))).toEqual(new Set(["summary"]));
  expect(getPromptText(model.requests[0])).toContain("#0");
});

test.each([
  [{ modle: "x" }, "modle"],
  [{ model: "nowhere/none" }, 'no provider "nowhere"'],
  [{ tools: [{ name: "a b" }] }, "tools[0].name"],
  [{ config: { session: { mainKey: 5 } } }, "session.mainKey"],
])(
  "the options %j are rejected with the cause, and the state directory stays unlocked",
  async (options, expectedMessage) => {
    const stateDir = createTempDirectory();
    await expect(createTidemark({ stateDir, ...options })).rejects.toThrow(expectedMessage);
    await openChat({ stateDir });
  },
);

test.each(["no_reply is a name", "Set it to NO_REPLY", "    indented\n"])(
  "the reply %j is returned unchanged",
  async (text) => {
    const { chat } = await openChat({ script: () => text });
    expect((await Array.fromAsync(chat.stream("hi"))).join("")).toBe(text);
    expect(await readHistoryTexts(chat)).toEqual(["hi", text]);
  },
);

test("context() preserves reasoning and provider signatures", async () => {
  const { chat } = await openChat();
  const call = {
    id: "c",
    type: "function",
    function: { name: "f", arguments: "{}" },
    extra_content: { google: { thought_signature: "s" } },
  };
  const messages = [
    { role: "user", content: "Look." },
    { role: "assistant", content: null, reasoning_content: "Hm.", tool_calls: [call] },
    {
      role: "tool",
      tool_call_id: "c",
      content: [{ type: "image_url", image_url: { url: "data:image/png;base64,AAAA" } }],
    },
  ];
  await chat.append(messages);
  expect((await chat.context()).messages).toEqual(messages);
});
