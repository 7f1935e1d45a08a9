import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { LLMock } from "@copilotkit/aimock";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { createHarness, MAIN_KEY } from "../../../test/support/harness.ts";
import { createModelConfig, startModelServer } from "../../../test/support/model-server.ts";
import { parseConfig } from "../../config/config.ts";
import { systemClock } from "../../platform/clock.ts";
import { createLocalReply } from "../../transcript/message.ts";
import { Catalog, MODEL_BY_KEY_VARIABLE } from "../catalog.ts";

const log = { info() {}, warn() {}, error() {} };
const createCatalog = (settings, env = {}) => {
  const config = parseConfig(settings, "/state");
  return { catalog: new Catalog({ config, env, log, clock: systemClock }), agent: config.defaultAgent };
};
async function startServer(handleCall) {
  const calls = [];
  const server = await startModelServer((call) => calls.push(call) && handleCall(call));
  onTestFinished(server.close);
  return { calls, baseUrl: server.baseUrl };
}

test.each([
  ["openai-completions", "custom/any", "/v1"],
  ["openai-responses", "openai/gpt-4o", "/v1"],
  ["anthropic-messages", "anthropic/claude-haiku-4-5", ""],
])("a turn with a tool call completes over %s", async (api, model, path) => {
  const mock = new LLMock({ port: 0, host: "127.0.0.1" });
  mock.on({ predicate: (request) => request.messages.at(-1).role === "tool" }, { content: "The note says: buy rope." });
  mock.onMessage("Read the note", { toolCalls: [{ name: "read", arguments: '{"path":"note.txt"}' }] });
  await mock.start();
  onTestFinished(() => mock.stop());
  const providers = { [model.split("/")[0]]: { baseUrl: mock.url + path, apiKey: "mock-key" } };
  const harness = await createHarness({
    files: { "workspace/note.txt": "buy rope" },
    config: { models: { providers }, agents: { defaults: { model } } },
  });
  expect(await harness.sendAndWait("Read the note")).toEqual({ kind: "replied", text: "The note says: buy rope." });
  expect((await harness.readLines()).at(-1).message.api).toBe(api);
  const { messages, tools } = mock.getRequests().at(-1).body;
  expect(messages.at(-1)).toMatchObject({ role: "tool", content: "buy rope" });
  expect(JSON.stringify([messages[0], tools])).toMatch(/long-running conversation.*"read"/);
});

describe("an HTTP model call", () => {
  test("has output tokens left on a small window, and includes the thinking level", async () => {
    const { calls, baseUrl } = await startServer(() => "ok");
    const config = createModelConfig(baseUrl, 4096);
    config.models.providers.mock.models[0].reasoning = true;
    const harness = await createHarness({ config });
    await harness.sendAndWait("/think high");
    await harness.sendAndWait("hi");
    expect(calls[0].body.reasoning_effort).toBe("high");
    expect(calls[0].body.max_completion_tokens ?? calls[0].body.max_tokens).toBeGreaterThan(2000);
  });

  test("is retried after the Retry-After delay", async () => {
    const { calls, baseUrl } = await startServer(({ response }) =>
      calls.length > 1 ? "ok" : void response.writeHead(429, { "retry-after": "12" }).end("{}"),
    );
    const harness = await createHarness({ config: createModelConfig(baseUrl) });
    const startTime = harness.clock.now();
    expect(await harness.sendAndWait("hi")).toMatchObject({ text: "ok" });
    expect(harness.clock.now() - startTime).toBe(12_000);
  });

  test("is retried after timeoutSeconds without a response", async () => {
    const { calls, baseUrl } = await startServer(() => (calls.length > 1 ? "ok" : undefined));
    const config = createModelConfig(baseUrl);
    config.models.providers.mock.timeoutSeconds = "300ms";
    expect(await (await createHarness({ config })).sendAndWait("hi")).toMatchObject({ text: "ok" });
  });

  test("disables Node's 300 s timeouts, so that only timeoutSeconds applies", async () => {
    const { baseUrl } = await startServer(() => "ok");
    const timeouts = [];
    const recordTimeouts = ({ request }) => timeouts.push([request.headersTimeout, request.bodyTimeout]);
    subscribe("undici:request:create", recordTimeouts);
    onTestFinished(() => unsubscribe("undici:request:create", recordTimeouts));
    await (await createHarness({ config: createModelConfig(baseUrl) })).sendAndWait("hi");
    expect(timeouts).toEqual([[0, 0]]);
  });

  test("uses the key of the session's auth profile, which is redacted from errors", async () => {
    const { calls, baseUrl } = await startServer(
      ({ response, headers }) =>
        void response.writeHead(401).end(JSON.stringify({ error: { message: `Bad: ${headers.authorization}` } })),
    );
    const harness = await createHarness({
      config: {
        ...createModelConfig(baseUrl),
        auth: { profiles: { work: { provider: "mock", apiKey: "the-work-key" } } },
      },
    });
    await expect(harness.engine.sessions.patch(MAIN_KEY, { authProfileOverride: "play" })).rejects.toThrow(
      "no such profile",
    );
    await harness.engine.sessions.patch(MAIN_KEY, { authProfileOverride: "work" });
    expect((await harness.sendAndWait("hi")).error).toMatch(/Bearer \[key\]/);
    expect(calls.map((call) => call.headers.authorization)).toEqual(["Bearer the-work-key"]);
  });
});

describe("a catalog's model", () => {
  const formatEvents = (...events) =>
    events.map((event) => `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`).join("");
  const env = {
    ANTHROPIC_API_KEY: "a-key",
    OPENAI_API_KEY: "sk-key",
    OPENROUTER_API_KEY: "r-key",
    GEMINI_API_KEY: "key",
  };

  /** Stubs `fetch`, so that requests to the catalog's URLs are recorded and never sent. */
  function stubFetch(createResponse = () => new Response("{}", { status: 400 })) {
    const requests = [];
    vi.stubGlobal("fetch", async (url, { body, headers }) => {
      const key = new Headers(headers).get("authorization") ?? new Headers(headers).get("x-api-key");
      requests.push({ url: String(url).split("?")[0], key, headers: new Headers(headers), body: JSON.parse(body) });
      return createResponse();
    });
    onTestFinished(() => vi.unstubAllGlobals());
    return requests;
  }
  async function captureRequest(ref, { provider = {}, variables = {}, ...fields } = {}) {
    const requests = stubFetch();
    // The SDKs read `process.env`, not the catalog's `env`.
    for (const [name, value] of Object.entries(variables)) vi.stubEnv(name, value);
    onTestFinished(() => vi.unstubAllEnvs());
    const { catalog } = createCatalog(
      { models: { providers: { [ref.split("/")[0]]: provider } } },
      { ...env, ...variables },
    );
    const messages = [{ role: "user", content: "hi", timestamp: 0 }];
    const { signal } = new AbortController();
    await (await catalog.get(ref)).call({ system: "", messages, tools: [], maxTokens: 9000, signal, ...fields });
    return requests[0];
  }
  /** The level is sent as an item of the messages. The top-level field is constant, to preserve the cache. */
  const getEfforts = ({ body }) => JSON.stringify(body.input ?? body.messages).match(/(?<="effort":")\w+/g);

  test.each(["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "OPENROUTER_API_KEY"])(
    "that always reasons, like the default for %s, uses its lowest level when thinking is off",
    async (variable) => {
      const request = await captureRequest(MODEL_BY_KEY_VARIABLE[variable], { thinking: "off" });
      expect(getEfforts(request)).toEqual(["low"]);
      expect(request.body.reasoning?.summary).toBeUndefined();
      expect(getEfforts(await captureRequest(MODEL_BY_KEY_VARIABLE[variable], { thinking: "high" }))).toEqual(["high"]);
    },
  );

  test.each([
    [MODEL_BY_KEY_VARIABLE.OPENAI_API_KEY, "off", []],
    [MODEL_BY_KEY_VARIABLE.ANTHROPIC_API_KEY, "off", []],
    ["openai/gpt-5.4", "low", []],
    ["openai/gpt-5.4", "off", [0.2, 0.5]],
    ["openai/gpt-4o", "high", [0.2, 0.5]],
  ])("%s with thinking %s is sent only the sampling options that it supports", async (ref, thinking, expected) => {
    const { body } = await captureRequest(ref, { thinking, sampling: { temperature: 0.2, top_p: 0.5 } });
    expect([body.temperature, body.top_p].filter(Boolean)).toEqual(expected);
  });

  const HAIKU = "anthropic/claude-haiku-4-5";
  const MISTRAL = MODEL_BY_KEY_VARIABLE.MISTRAL_API_KEY;
  const ALL_SAMPLING = { temperature: 0.2, top_p: 0.5, top_k: 5 };
  test.each([
    [HAIKU, "off", ALL_SAMPLING, { temperature: 0.2, top_k: 5 }],
    [HAIKU, "off", { top_p: 0.5 }, { top_p: 0.5 }],
    [HAIKU, "off", { temperature: 1.7 }, { temperature: 1 }],
    [HAIKU, "low", ALL_SAMPLING, {}],
    [HAIKU, "low", { ...ALL_SAMPLING, top_p: 0.97 }, { top_p: 0.97 }],
    ["anthropic/claude-haiku-4-5-20251001", "off", { top_k: 5 }, { top_k: 5 }],
    ["anthropic/claude-opus-4-6", "off", { top_k: 5 }, { top_k: 5 }],
    ["anthropic/claude-opus-4-6", "high", ALL_SAMPLING, {}],
    ["anthropic/claude-fable-5", "off", { ...ALL_SAMPLING, top_p: 0.97 }, {}],
    ["openrouter/anthropic/claude-mythos-5.1", "off", { top_p: 0.97 }, {}],
    ["openrouter/~anthropic/claude-haiku-latest", "off", ALL_SAMPLING, {}],
    [MISTRAL, "off", { temperature: 0, top_p: 0.5 }, { temperature: 0 }],
    [MISTRAL, "off", { temperature: 2, top_p: 0.5 }, { temperature: 1.5, top_p: 0.5 }],
  ])("%s with thinking %s and %j is sent %j", async (ref, thinking, sampling, expected) => {
    const { body } = await captureRequest(ref, { thinking, sampling, variables: { MISTRAL_API_KEY: "m-key" } });
    expect({ temperature: body.temperature, top_p: body.top_p, top_k: body.top_k }).toEqual(expected);
  });

  test.each([1, 1024, 1025, 2047, 2048, 2500, 9000, 17_000])(
    "with max_tokens %i, budget_tokens is at least 1024 and below it, or thinking is disabled",
    async (maxTokens) => {
      for (const thinking of ["minimal", "low", "medium", "max"]) {
        const { body } = await captureRequest(HAIKU, { thinking, maxTokens });
        const budget = expect.toSatisfy((tokens) => tokens >= 1024 && tokens < maxTokens);
        expect(body).toMatchObject({
          max_tokens: maxTokens,
          thinking: maxTokens < 2048 ? { type: "disabled" } : { budget_tokens: budget },
        });
      }
    },
  );

  test.each([
    ["none", { type: "none" }, "enabled"],
    [undefined, { type: "auto", disable_parallel_tool_use: true }, "enabled"],
    ["required", { type: "any", disable_parallel_tool_use: true }, "disabled"],
  ])("Anthropic gets tool_choice %s without parallel calls as %j, with thinking %s", async (choice, expected, type) => {
    const tools = [{ name: "read", description: "Reads", parameters: { type: "object", properties: {} } }];
    const sampling = { tool_choice: choice, parallel_tool_calls: false };
    const { body } = await captureRequest(HAIKU, { tools, sampling, thinking: "low" });
    expect([body.tool_choice, body.thinking.type]).toEqual([expected, type]);
  });

  test.each([HAIKU, "openai/gpt-4o"])("%s gets no tool options in a request without tools", async (ref) => {
    const { body } = await captureRequest(ref, { sampling: { tool_choice: "none", parallel_tool_calls: false } });
    expect([body.tool_choice, body.parallel_tool_calls]).toEqual([undefined, undefined]);
  });

  const PROXY_URL = "http://127.0.0.1:1";
  test.each([
    ["openai/gpt-4o", { OPENAI_BASE_URL: ` ${PROXY_URL}/v1/ ` }, {}, "/v1/responses", "Bearer sk-key"],
    ["openai/unlisted", { OPENAI_BASE_URL: PROXY_URL }, {}, "/responses", "Bearer sk-key"],
    [
      "openai/gpt-4o",
      { OPENAI_BASE_URL: PROXY_URL },
      { api: "openai-completions" },
      "/chat/completions",
      "Bearer sk-key",
    ],
    [
      "openai/gpt-4o",
      { OPENAI_BASE_URL: "invalid" },
      { baseUrl: `${PROXY_URL}/config` },
      "/config/responses",
      "Bearer sk-key",
    ],
    [HAIKU, { ANTHROPIC_BASE_URL: PROXY_URL }, {}, "/v1/messages", "a-key"],
    [
      MODEL_BY_KEY_VARIABLE.GROQ_API_KEY,
      { GROQ_BASE_URL: PROXY_URL, GROQ_API_KEY: "g" },
      {},
      "/openai/v1/chat/completions",
      "Bearer g",
    ],
    [
      "google/gemini-flash-latest",
      { GOOGLE_GEMINI_BASE_URL: PROXY_URL },
      {},
      "/v1beta/models/gemini-flash-latest:streamGenerateContent",
      null,
    ],
    [
      "azure/gpt-4o",
      { AZURE_OPENAI_BASE_URL: `${PROXY_URL}/variable`, AZURE_OPENAI_API_KEY: "z" },
      { baseUrl: `${PROXY_URL}/config` },
      "/config/responses",
      null,
    ],
  ])("%s with %j and the config %j calls %s", async (ref, variables, provider, path, key) => {
    expect(await captureRequest(ref, { variables, provider })).toMatchObject({ url: PROXY_URL + path, key });
  });

  test("an invalid base URL variable is an error, and a blank one is ignored", async () => {
    await expect(captureRequest(HAIKU, { variables: { ANTHROPIC_BASE_URL: "proxy" } })).rejects.toThrow(
      "ANTHROPIC_BASE_URL",
    );
    const { url } = await captureRequest(HAIKU, { variables: { ANTHROPIC_BASE_URL: " " } });
    expect(url).toBe("https://api.anthropic.com/v1/messages");
  });

  test.each([
    [HAIKU, { ANTHROPIC_OAUTH_TOKEN: "sk-ant-oat-token" }, "a-key"],
    [HAIKU, { ANTHROPIC_AUTH_TOKEN: "token" }, "a-key"],
    [HAIKU, { ANTHROPIC_AUTH_TOKEN: "token", ANTHROPIC_API_KEY: "" }, "Bearer token"],
    [HAIKU, { ANTHROPIC_CUSTOM_HEADERS: "X-Api-Key: other" }, "a-key"],
    ["openai/gpt-4o", { OPENAI_CUSTOM_HEADERS: "Authorization: Bearer other" }, "Bearer sk-key"],
  ])("%s with %j authenticates with %s", async (ref, variables, expectedKey) => {
    expect((await captureRequest(ref, { variables })).key).toBe(expectedKey);
  });

  test.each([
    ["openai/gpt-4o", {}, ["openai-organization", "x-proxy"]],
    [HAIKU, {}, ["authorization", "x-proxy"]],
    [MODEL_BY_KEY_VARIABLE.OPENROUTER_API_KEY, {}, []],
    [MODEL_BY_KEY_VARIABLE.OPENROUTER_API_KEY, { api: "openai-completions" }, []],
    ["custom/model", { baseUrl: PROXY_URL, contextWindow: 9000 }, []],
  ])("%s with %j gets these headers from the SDK variables: %j", async (ref, provider, expectedNames) => {
    const lines = "X-Proxy: ambient\nAuthorization: ambient";
    const variables = { OPENAI_ORG_ID: "ambient", OPENAI_CUSTOM_HEADERS: lines, ANTHROPIC_CUSTOM_HEADERS: lines };
    const { headers, key } = await captureRequest(ref, { provider, variables });
    expect([...headers.keys()].filter((name) => headers.get(name) === "ambient")).toEqual(expectedNames);
    expect(key).not.toBeNull();
  });

  test("Gemini is sent a placeholder signature on the first tool call of another model", async () => {
    const calls = ["a", "b"].map((id) => ({ type: "toolCall", id, name: "read", arguments: {} }));
    const messages = [
      { role: "user", content: "hi" },
      createLocalReply({ api: "none", provider: "other", id: "model" }, { content: calls, stopReason: "toolUse" }),
    ];
    const { body } = await captureRequest(MODEL_BY_KEY_VARIABLE.GEMINI_API_KEY, { messages });
    expect(body.contents[1].parts.map((part) => part.thoughtSignature)).toEqual([
      "skip_thought_signature_validator",
      undefined,
    ]);
  });

  const OPENROUTER_CHAT_TARGET = ["https://openrouter.ai/api/v1/chat/completions", "Bearer r-key"];
  test.each([
    [MODEL_BY_KEY_VARIABLE.OPENROUTER_API_KEY, { baseUrl: "https://openrouter.ai/api/v1/" }, OPENROUTER_CHAT_TARGET],
    [MODEL_BY_KEY_VARIABLE.OPENROUTER_API_KEY, { api: "openai-completions" }, OPENROUTER_CHAT_TARGET],
    ["openrouter/new/model", { models: [{ id: "new/model" }] }, OPENROUTER_CHAT_TARGET],
    ["openai/gpt-4o", { api: "openai-completions" }, ["https://api.openai.com/v1/chat/completions", "Bearer sk-key"]],
    [
      "openai/gpt-4o",
      { api: "openai-completions", baseUrl: "http://127.0.0.1:1/v1" },
      ["http://127.0.0.1:1/v1/chat/completions", "Bearer none"],
    ],
  ])("%s with %j uses a matching API, URL and key", async (ref, provider, expected) => {
    const { url, key } = await captureRequest(ref, { provider });
    expect([url, key]).toEqual(expected);
  });

  test.each([
    [
      MODEL_BY_KEY_VARIABLE.ANTHROPIC_API_KEY,
      formatEvents({
        type: "message_delta",
        delta: { stop_reason: "refusal", stop_details: { explanation: "Too long a list." } },
      }),
    ],
    [MODEL_BY_KEY_VARIABLE.GROQ_API_KEY, formatEvents({ choices: [{ delta: {}, finish_reason: "content_filter" }] })],
    [
      MODEL_BY_KEY_VARIABLE.OPENAI_API_KEY,
      formatEvents({
        type: "response.incomplete",
        response: { status: "incomplete", incomplete_details: { reason: "content_filter" } },
      }),
    ],
  ])("%s is not retried after its safety filter blocks a reply", async (model, stream) => {
    const requests = stubFetch(() => new Response(stream, { headers: { "content-type": "text/event-stream" } }));
    const harness = await createHarness({
      config: { agents: { defaults: { model } } },
      env: { ...env, GROQ_API_KEY: "g-key" },
    });
    expect([(await harness.sendAndWait("hi")).error, requests.length]).toEqual([
      expect.stringContaining("safety rules"),
      1,
    ]);
  });
});

describe("the catalog", () => {
  test.each(Object.entries(MODEL_BY_KEY_VARIABLE))("%s selects %s, which is in the catalog", async (variable, ref) => {
    const { catalog, agent } = createCatalog({}, { [variable]: "key" });
    expect(catalog.getDefaultModel(agent)).toEqual({ ref, credentialName: variable });
    expect((await catalog.get(ref)).window).toBeGreaterThan(100_000);
  });

  test("a blank variable selects no model, and a configured key is named instead of the variable", () => {
    const settings = { models: { providers: { openai: { apiKey: "configured" } } } };
    const { catalog, agent } = createCatalog(settings, { ANTHROPIC_API_KEY: " ", OPENAI_API_KEY: "key" });
    expect(catalog.getDefaultModel(agent).credentialName).toBe("models.providers.openai.apiKey");
  });

  test("the window is specific to provider and model, and the config overrides it", async () => {
    const localProvider = { baseUrl: "http://127.0.0.1:1/v1", models: [{ id: "gpt-4o", contextWindow: 9000 }] };
    const { catalog } = createCatalog({
      models: { providers: { local: localProvider, openai: { models: [{ id: "gpt-4.1", contextTokens: 50_000 }] } } },
    });
    const models = await Promise.all(
      ["local/gpt-4o", "openai/gpt-4o", "openai/gpt-4.1"].map((ref) => catalog.get(ref)),
    );
    expect(models.map((model) => model.window)).toEqual([9000, 128_000, 50_000]);
  });

  test("a configured model without its key fails, with no fallback to the offline model", async () => {
    const harness = await createHarness({ config: { agents: { defaults: { model: "anthropic/claude-haiku-4-5" } } } });
    expect(await harness.sendAndWait("hi")).toMatchObject({
      kind: "failed",
      error: expect.stringMatching(/not configured/),
    });
  });

  test("the offline model identifies itself, and quotes the conversation", async () => {
    const harness = await createHarness({ config: { agents: { defaults: { model: "offline" } } } });
    for (const text of ["My boat is called Marlin.", "The weather is fine."]) await harness.sendAndWait(text);
    expect((await harness.sendAndWait("What is my boat called?")).text).toMatch(/not a language model.*Marlin/);
  });
});
