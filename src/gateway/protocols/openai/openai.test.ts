import "../../../../test/support/skip-syncs.ts";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import OpenAI from "openai";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import {
  createHarness,
  expectWellFormed,
  getLastText,
  getPromptText,
  hangForever,
  repeatWord,
  SESSIONS_DIRECTORY,
} from "../../../../test/support/harness.ts";
import { createModelConfig, startModelServer } from "../../../../test/support/model-server.ts";
import { TOKEN } from "../../../../test/support/processes.ts";
import { estimateRequestTokens } from "../../../testing/scripted-model.ts";
import { getContentText } from "../../../transcript/message.ts";
import { startGateway } from "../../server.ts";

const WEATHER_TOOLS = [{ type: "function", function: { name: "weather", parameters: { type: "object" } } }];
const createUserMessage = (content) => ({ role: "user", content });

async function startTestGateway(options = {}, harnessPromise = createHarness(options)) {
  const harness = await harnessPromise;
  const gateway = await startGateway({ engine: harness.engine, token: TOKEN, log: console }, 0);
  onTestFinished(() => gateway.close());
  const createClient = (apiKey) => new OpenAI({ baseURL: `${gateway.url}/v1`, apiKey, maxRetries: 0 });
  const client = createClient(TOKEN);
  const requestCompletion = (messages, body = {}, headers = {}) =>
    client.chat.completions.create({ model: "any", messages, ...body }, { headers });
  /** A client that keeps its history in an array. */
  const createChat = (body = {}, messages = []) => ({
    messages,
    async sendMessage(...newMessages) {
      messages.push(...newMessages.map((item) => (typeof item === "string" ? createUserMessage(item) : item)));
      const { message } = (await requestCompletion([...messages], body)).choices[0];
      messages.push(message);
      return message;
    },
  });
  const listSessionKeys = async () =>
    (await harness.engine.sessions.list({ limit: 1000 })).sessions.map(({ key }) => key).reverse();
  const readStoredTexts = () =>
    readdirSync(join(harness.dir, SESSIONS_DIRECTORY))
      .filter((name) => name.endsWith(".jsonl"))
      .flatMap((name) =>
        readFileSync(join(harness.dir, SESSIONS_DIRECTORY, name), "utf8")
          .trim()
          .split("\n"),
      )
      .map((line) => JSON.parse(line).message)
      .filter((message) => message && getContentText(message.content))
      .map((message) => getContentText(message.content));
  return { harness, gateway, client, createClient, requestCompletion, createChat, listSessionKeys, readStoredTexts };
}

describe("a client that resends its history", () => {
  test("completes 500 turns with client tools on a 16k model, and stores no duplicates", async () => {
    const script = (request) => {
      expect(estimateRequestTokens(request)).toBeLessThan(16_000);
      expectWellFormed(request);
      const [, turn] = /#(\d+)/.exec(getLastText(request));
      if (request.messages.at(-1).role === "toolResult") return `It is sunny #${turn}.`;
      return turn % 10 === 0
        ? { calls: [{ name: "weather", arguments: { turn } }] }
        : `Reply #${turn}. ${repeatWord(30)}`;
    };
    const { harness, createChat, listSessionKeys, readStoredTexts } = await startTestGateway({
      script,
      window: 16_000,
    });
    const { sendMessage, messages } = createChat({ user: "u1", tools: WEATHER_TOOLS }, [
      { role: "system", content: "Be brief." },
    ]);
    for (let turn = 1; turn <= 500; turn++) {
      const [call] = (await sendMessage(`Question #${turn}. ${repeatWord(30)}`)).tool_calls ?? [];
      if (call)
        await sendMessage({
          role: "tool",
          tool_call_id: call.id,
          content: `sun #${JSON.parse(call.function.arguments).turn}`,
        });
      expect(messages.at(-1).content).toContain(`#${turn}.`);
    }
    const [key, ...otherKeys] = await listSessionKeys();
    expect(otherKeys).toEqual([]);
    expect((await harness.getRow(key)).compactionCount).toBeGreaterThan(3);
    expect(readStoredTexts()).toEqual(messages.slice(1).flatMap(({ content }) => content ?? []));
    expect(harness.getLastRequest().system).toMatch(/Be brief\.$/);
  });

  test.each([{}, { user: "u1" }])(
    "interleaved chats with common prefixes each get only their own history (%o)",
    async (body) => {
      const stepsArbitrary = fc.array(fc.tuple(fc.nat(2), fc.constantFrom("a", "b", "again", "edit")), {
        minLength: 12,
        maxLength: 12,
      });
      const { harness, createChat } = await startTestGateway({
        script: (request) => `seen ${request.messages.length}`,
      });
      for (const plan of await fc.sample(stepsArbitrary, { numRuns: 4 })) {
        const chats = [0, 1, 2].map(() => createChat(body));
        for (const [index, text] of plan) {
          const { sendMessage, messages } = chats[index];
          if (text === "again" && messages.pop()) await sendMessage();
          else await sendMessage(text === "edit" && messages.splice(-2) ? "edited" : text);
          const promptTexts = harness.getLastRequest().messages.map((message) => getLastText({ messages: [message] }));
          expect(promptTexts).toEqual(messages.slice(0, -1).map(({ content }) => content));
        }
      }
    },
  );

  test("two requests that continue one history at once get a session each", async () => {
    const { harness, createChat, requestCompletion, listSessionKeys } = await startTestGateway();
    const { sendMessage, messages } = createChat();
    await sendMessage("hi");
    await Promise.all(["left", "right"].map((text) => requestCompletion([...messages, createUserMessage(text)])));
    const histories = await Promise.all((await listSessionKeys()).map((key) => harness.readHistory(key)));
    expect(histories.map((history) => history.join("|")).sort()).toEqual(
      ["left", "right"].map((text) => `user: hi|assistant: re: hi|user: ${text}|assistant: re: ${text}`),
    );
  });

  test("a fork without a user recalls the compacted prefix, and nothing from the original chat after it", async () => {
    const script = (request) => {
      if (request.messages.at(-1).role === "toolResult") return getLastText(request);
      return getLastText(request) === "find" ? { calls: [{ name: "recall", arguments: { query: "code" } }] } : "ok";
    };
    const { harness, createChat, listSessionKeys } = await startTestGateway({ script });
    const originalChat = createChat();
    await originalChat.sendMessage(`The door code is 4711. ${repeatWord(2000)}`);
    await harness.engine.sessions.compact((await listSessionKeys())[0]);
    await originalChat.sendMessage("Next.");
    const forkedChat = createChat({}, [...originalChat.messages]);
    await originalChat.sendMessage("The safe code is 1234.");
    const { content } = await forkedChat.sendMessage("find");
    expect(getPromptText(harness.getLastRequest())).toContain("A summary.");
    expect(content).toContain("4711");
    expect(content).not.toContain("1234");
  });

  test("anonymous chats with a common prefix and different system prompts do not share reasoning", async () => {
    const { harness, createChat } = await startTestGateway({
      script: ({ system }) => ({ thinking: system.slice(-5), text: "Hello." }),
    });
    const chats = ["Karl.", "Anna."].map((name) => createChat({}, [{ role: "system", content: `This is ${name}` }]));
    for (const { sendMessage } of chats) await sendMessage("hi");
    await chats[0].sendMessage("more");
    expect(getPromptText(harness.getLastRequest())).not.toContain("Anna");
  });

  test("a system prompt that changes every time still continues the session", async () => {
    const { createChat, listSessionKeys } = await startTestGateway();
    const { sendMessage, messages } = createChat({}, [{ role: "system", content: "" }]);
    for (const minute of [1, 2, 3]) {
      messages[0].content = `Minute ${minute}`;
      await sendMessage("And now?");
    }
    expect(await listSessionKeys()).toHaveLength(1);
  });

  test("a fork inherits a later summary of its prefix", async () => {
    const { harness, createChat, listSessionKeys } = await startTestGateway({
      config: { agents: { defaults: { compaction: { keepRecentTokens: 300 } } } },
    });
    const { sendMessage, messages } = createChat({ user: "u1" });
    for (const text of [repeatWord(3000), "two", "three"]) await sendMessage(text);
    await harness.engine.sessions.compact((await listSessionKeys())[0]);
    messages.splice(-2);
    await sendMessage("edited");
    expect(getPromptText(harness.getLastRequest())).toMatch(/A summary.*two.*edited/);
    expect(getPromptText(harness.getLastRequest())).not.toContain("three");
  });

  test("one user's history never continues another's session", async () => {
    const { createChat, requestCompletion, listSessionKeys } = await startTestGateway();
    const { sendMessage, messages } = createChat({ user: "topic" });
    await sendMessage("hi");
    for (const body of [{ user: "Topic" }, {}]) await requestCompletion([...messages, createUserMessage("more")], body);
    expect((await listSessionKeys()).map((key) => key.replace(/\w{12}$/, "")).sort()).toEqual([
      "agent:main:openai-user:%54opic:topic:",
      "agent:main:openai-user:%74opic:topic:",
      "agent:main:openai:",
    ]);
  });

  test("a long unknown history is stored once and compacted to fit", async () => {
    const { createChat, readStoredTexts, harness } = await startTestGateway({ window: 8000 });
    const priorMessages = Array.from({ length: 200 }, (_, index) => ({
      role: index % 2 ? "assistant" : "user",
      content: `${index} ${repeatWord(100)}`,
    }));
    const { sendMessage } = createChat({}, priorMessages);
    await sendMessage("one");
    await sendMessage("two");
    expect(readStoredTexts()).toHaveLength(204);
    expect(estimateRequestTokens(harness.getLastRequest())).toBeLessThan(8000);
  });

  test("resending a failed or aborted request stores no duplicate", async () => {
    const replies = [() => "hello", () => ({ error: "no", status: 400 }), hangForever, () => "at last"];
    const { harness, client, createChat, requestCompletion, readStoredTexts } = await startTestGateway({
      script: () => replies.shift()(),
    });
    const { sendMessage, messages } = createChat();
    await sendMessage("hi");
    messages.push(createUserMessage("question"));
    await expect(requestCompletion(messages)).rejects.toMatchObject({ status: 502, code: "model_failed" });
    const controller = new AbortController();
    const abortedRequest = client.chat.completions
      .create({ model: "any", messages }, { signal: controller.signal })
      .catch(() => {});
    await vi.waitFor(() => expect(replies).toHaveLength(1));
    controller.abort();
    await abortedRequest;
    await harness.engine.waitUntilIdle();
    await sendMessage();
    expect(readStoredTexts()).toEqual(["hi", "hello", "question", "at last"]);
    expect(getLastText(harness.getLastRequest())).toBe("question");
  });

  test.each([{}, { "x-tidemark-conversation": "c" }])(
    "the retry of a request interrupted by a restart gets the reply of the resumed turn (%o)",
    async (headers) => {
      const firstGateway = await startTestGateway({ script: hangForever });
      const interruptedStatus = firstGateway
        .requestCompletion([createUserMessage("hi")], { tools: WEATHER_TOOLS }, headers)
        .catch((error) => error.status);
      await vi.waitFor(() => expect(firstGateway.harness.model.requests).toHaveLength(1));
      const restartedGateway = await startTestGateway(
        {},
        firstGateway.harness.restart({ script: () => ({ calls: [{ name: "weather", arguments: {} }] }) }),
      );
      expect(await interruptedStatus).toBe(503);
      const { choices } = await restartedGateway.requestCompletion(
        [createUserMessage("hi")],
        { tools: WEATHER_TOOLS },
        { ...headers, "x-stainless-retry-count": "1" },
      );
      expect(choices[0].finish_reason).toBe("tool_calls");
      expect(restartedGateway.harness.model.requests).toHaveLength(1);
      expect(restartedGateway.readStoredTexts()).toEqual(["hi"]);
    },
  );
});

test("a stream has all the turn's text and the client's calls, and its history continues the session", async () => {
  const replies = [
    { text: ["Let me ", "look."], calls: [{ name: "recall", arguments: { query: "rain" } }] },
    { text: "And ask.", calls: ["weather", "recall"].map((name) => ({ name, arguments: { query: "Kiel" } })) },
    "Dry.",
  ];
  const { harness, client, listSessionKeys } = await startTestGateway({ script: () => replies.shift() });
  const messages = [createUserMessage("Rain?")];
  const streamCompletion = () =>
    client.chat.completions
      .stream({ model: "any", messages, tools: WEATHER_TOOLS, stream_options: { include_usage: true } })
      .finalChatCompletion();
  const { choices, usage } = await streamCompletion();
  const { content, tool_calls } = choices[0].message;
  expect(content).toBe("Let me look.\n\nAnd ask.");
  expect(tool_calls.map((call) => call.function)).toMatchObject([{ name: "weather", arguments: '{"query":"Kiel"}' }]);
  expect(usage.total_tokens).toBeGreaterThan(usage.prompt_tokens);
  messages.push(choices[0].message, { role: "tool", tool_call_id: tool_calls[0].id, content: "sun" });
  expect((await streamCompletion()).choices[0].message.content).toBe("Dry.");
  expectWellFormed(harness.getLastRequest());
  expect(getPromptText(harness.getLastRequest())).not.toContain("unknown");
  expect(await listSessionKeys()).toHaveLength(1);
});

test("a named conversation stores only the new message, is scoped to its user, and does not expire", async () => {
  const config = { gateway: { http: { endpoints: { chatCompletions: { userHeader: "X-Person" } } } } };
  const { harness, requestCompletion } = await startTestGateway({ config });
  const headers = { "x-tidemark-conversation": "trip", "x-person": "u1" };
  await requestCompletion([createUserMessage("/new")], { user: "ignored" }, headers);
  harness.clock.advance(48 * 3_600_000);
  await requestCompletion(
    [createUserMessage("/new"), { role: "assistant", content: "re: /new" }, createUserMessage("two")],
    {},
    headers,
  );
  for (const _ of [1, 2])
    await requestCompletion([createUserMessage("three")], {}, { ...headers, "idempotency-key": "k" });
  expect(
    (await harness.readHistory("agent:main:openai-user:u1:topic:trip")).filter((line) => line.startsWith("user")),
  ).toEqual(["user: /new", "user: two", "user: three"]);
  await requestCompletion([createUserMessage("other")], {}, { ...headers, "x-person": "u2" });
  expect(harness.getLastRequest().messages).toHaveLength(1);
  expect((await harness.engine.people.forget("openai-user:u1")).keys).toHaveLength(1);
});

test("only a user in session.owners is the owner, and an anonymous caller has only the recall tools", async () => {
  const { harness, requestCompletion } = await startTestGateway({
    config: { session: { owners: ["openai-user:boss"] } },
    files: { "workspace/USER.md": "PRIVATE" },
  });
  const getOwnerAccess = async (body) => (
    await requestCompletion([createUserMessage("hi")], body),
    [harness.getLastRequest().system.includes("PRIVATE"), harness.getLastRequest().tools.length > 2]
  );
  expect([
    await getOwnerAccess({ user: "boss" }),
    await getOwnerAccess({ user: "guest" }),
    await getOwnerAccess({}),
  ]).toEqual([
    [true, true],
    [false, true],
    [false, false],
  ]);
  expect(harness.getLastRequest().system).not.toContain("NO_REPLY");
});

test("the pass-through model is listed, and stores nothing", async () => {
  const { harness, client, requestCompletion, listSessionKeys } = await startTestGateway();
  expect((await client.models.list()).data.map(({ id }) => id)).toEqual(["tidemark", "tidemark-passthrough"]);
  const { choices } = await requestCompletion([{ role: "system", content: "A title." }, createUserMessage("hi")], {
    model: "tidemark-passthrough",
  });
  expect(choices[0].message.content).toBe("re: hi");
  expect(harness.getLastRequest()).toMatchObject({ system: "A title.", tools: [] });
  expect(await listSessionKeys()).toEqual([]);
});

test("a chat key authorizes only the OpenAI routes", async () => {
  const { gateway, createClient } = await startTestGateway({
    config: { gateway: { http: { endpoints: { chatCompletions: { keys: ["chat"] } } } } },
  });
  expect((await createClient("chat").models.retrieve("tidemark")).id).toBe("tidemark");
  await expect(createClient("wrong").models.list()).rejects.toMatchObject({ status: 401, code: "invalid_api_key" });
  for (const path of ["methods/status", "inbound", "models/../methods/status"]) {
    const { status } = await fetch(`${gateway.url}/v1/${path}`, {
      method: "POST",
      headers: { authorization: "Bearer chat" },
    });
    expect(status).toBe(401);
  }
});

test.each([
  [{ messages: [] }, 400, "user or tool message"],
  [{ messages: [createUserMessage("hi"), { role: "assistant", content: "so" }] }, 400, "user or tool message"],
  [{ messages: [{ role: "robot" }] }, 400, "messages[0].role"],
  [
    { messages: [createUserMessage([{ type: "image_url", image_url: { url: "https://example.com/a.png" } }])] },
    400,
    "data: URL",
  ],
  [{ n: 2 }, 400, "not supported: n"],
  [{ temperature: 9 }, 400, "temperature"],
  [{ tool_choice: "required" }, 400, "tool_choice"],
  [{ model: "tidemark/nobody" }, 404, "The models are"],
])("%j is rejected in OpenAI's error format, and stores nothing", async (body, status, expectedMessage) => {
  const { requestCompletion, listSessionKeys } = await startTestGateway();
  await expect(requestCompletion([createUserMessage("hi")], body)).rejects.toMatchObject({
    status,
    type: "invalid_request_error",
    message: expect.stringContaining(expectedMessage),
  });
  expect(await listSessionKeys()).toEqual([]);
});

test("sampling options reach the provider, under its names", async () => {
  const bodies = [];
  const server = await startModelServer(({ body }) => (bodies.push(body), "ok"));
  onTestFinished(server.close);
  const options = {
    temperature: 0.2,
    top_p: 0.5,
    seed: 7,
    presence_penalty: 1,
    response_format: { type: "json_object" },
  };
  const { requestCompletion } = await startTestGateway({ config: createModelConfig(server.baseUrl) });
  const noOpFields = {
    n: 1,
    store: false,
    logit_bias: null,
    prompt_cache_options: {},
    prediction: { type: "content" },
  };
  await requestCompletion([createUserMessage("hi")], { ...options, ...noOpFields, stop: "END", max_tokens: 9 });
  expect(bodies[0]).toMatchObject({ ...options, stop: ["END"], max_completion_tokens: 9 });

  const config = createModelConfig(server.baseUrl);
  config.models.providers.mock.api = "anthropic-messages";
  const anthropicGateway = await startTestGateway({ config });
  await expect(anthropicGateway.requestCompletion([createUserMessage("hi")], options)).rejects.toThrow(
    "does not support seed or presence_penalty or response_format",
  );
});

test("UI messages are stored with exact numbers, and content in an unsupported field is rejected", async () => {
  const { requestCompletion, readStoredTexts } = await startTestGateway();
  const output = { id: JSON.rawJSON("9007199254740993") };
  await requestCompletion([
    { role: "user", parts: [{ type: "text", text: "hi" }] },
    {
      role: "assistant",
      parts: [{ type: "tool-find", toolCallId: "c", state: "output-available", input: {}, output }],
    },
  ]);
  expect(readStoredTexts().slice(0, 2)).toEqual(["hi", '{"id":9007199254740993}']);
  await expect(requestCompletion([{ role: "user", text: "hi" }])).rejects.toThrow(/400.*messages\[0\]\.text/);
});
