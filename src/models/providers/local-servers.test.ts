import { describe, expect, onTestFinished, test, vi } from "vitest";
import { createHarness, hangForever, MAIN_KEY, repeatWord } from "../../../test/support/harness.ts";
import { createModelConfig, startModelServer } from "../../../test/support/model-server.ts";
import { FakeClock } from "../../testing/fake-clock.ts";
import { ServerQueue } from "./server-queue.ts";

async function startServer(routes, handleCall = () => "ok") {
  const calls = [];
  const server = await startModelServer((call) => calls.push(call) && handleCall(call), routes);
  onTestFinished(server.close);
  return { calls, baseUrl: server.baseUrl, rootUrl: server.baseUrl.replace("/v1", "") };
}
const createConfig = (model) => ({ agents: { defaults: { model } } });
const getWindow = async (harness) => (await harness.engine.sessions.getContextReport(MAIN_KEY)).window;

test.each(["tiny", "twin"])(
  "ollama/NAME needs no config: the model is loaded, listed as %s, and its window is read",
  async (name) => {
    const routes = {
      "/api/show": { capabilities: ["completion"], model_info: { "llama.context_length": 131_072 } },
      "/api/ps": { models: [] },
      get "/api/generate"() {
        this["/api/ps"] = { models: [{ name: `${name}:latest`, context_length: 4096 }] };
        return { done: true };
      },
    };
    const { calls, rootUrl } = await startServer(routes);
    const harness = await createHarness({
      config: createConfig("ollama/tiny"),
      env: { OLLAMA_HOST: rootUrl.replace("http://", "") },
    });
    expect(await harness.sendAndWait("hi")).toMatchObject({ text: "ok" });
    expect(await getWindow(harness)).toBe(4096);
    expect(calls[0].body).toMatchObject({ model: "tiny", max_tokens: expect.any(Number) });
    expect(calls[0].body.tools).toBeUndefined();
  },
);

describe("with another Ollama model loaded", () => {
  const details = { family: "llama", parameter_size: "1B" };
  const modelInfo = { "qwen3.context_length": 262_144 };
  test.each([
    ["big:480b-cloud", { model_info: modelInfo }, 262_144],
    ["big:cloud", { model_info: modelInfo, details }, 262_144],
    ["copy", { model_info: modelInfo, remote_host: "https://cloud.example" }, 262_144],
    ["big:cloud", { details }, 32_768],
    ["evicted", { model_info: modelInfo }, 32_768],
    ["evicted", { details: { ...details, parameter_size: "8B" } }, 32_768],
    ["alias", { details }, 12_000],
    ["OTHER", {}, 12_000],
  ])("%s with %j has a window of %i", async (id, metadata, expectedWindow) => {
    const { rootUrl } = await startServer({
      "/api/show": metadata,
      "/api/ps": { models: [{ name: "other:latest", context_length: 12_000, details }] },
      "/api/generate": { done: true },
    });
    const harness = await createHarness({ config: createConfig(`ollama/${id}`), env: { OLLAMA_HOST: rootUrl } });
    await harness.sendAndWait("hi");
    expect(await getWindow(harness)).toBe(expectedWindow);
  });
});

test.each([
  ["qwen3", "0.24.0", ["thinking"], ["none", "low", "medium", "high", "max"]],
  ["gptoss", "0.100.1", ["thinking"], ["low", "low", "medium", "high", "high"]],
  ["qwen3", "0.9.6", ["thinking"], []],
  ["llama", "0.24.0", [], []],
])(
  "%s on Ollama %s with %j is sent the levels %j, or /think reports no effect",
  async (family, version, capabilities, expectedLevels) => {
    const { calls, rootUrl } = await startServer({
      "/api/show": { capabilities, details: { family }, parameters: "num_ctx 8192" },
      "/api/version": { version },
    });
    const harness = await createHarness({ config: createConfig("ollama/m"), env: { OLLAMA_HOST: rootUrl } });
    for (const level of ["off", "minimal", "medium", "xhigh", "max"]) {
      expect((await harness.sendAndWait(`/think ${level}`)).text.includes("no effect on ollama/m")).toBe(
        expectedLevels.length === 0,
      );
      await harness.sendAndWait("hi");
    }
    expect(calls.flatMap(({ body }) => body.reasoning_effort ?? [])).toEqual(expectedLevels);
  },
);

test("LM Studio is distinguished from Ollama, and its window is read after the first call loads the model", async () => {
  const model = { id: "m", type: "vlm", state: "not-loaded", max_context_length: 131_072 };
  const notFoundBody = { error: "Unexpected endpoint or method." };
  const routes = new Proxy(
    { "/api/v0/models": { data: [model] } },
    { get: (target, path) => target[path] ?? notFoundBody },
  );
  const { calls, rootUrl } = await startServer(routes, () => {
    Object.assign(model, { state: "loaded", loaded_context_length: 8192 });
    return "ok";
  });
  const harness = await createHarness({ config: createConfig(`${rootUrl}#m`) });
  for (const text of ["hi", "again"]) await harness.sendAndWait(text);
  expect([await getWindow(harness), harness.logs]).toEqual([8192, []]);
  expect(calls[1].body.max_tokens).toBeLessThan(8192);
});

test("OLLAMA_HOST may be a bare port", async () => {
  const { rootUrl } = await startServer({});
  const harness = await createHarness({
    config: createConfig("ollama/tiny"),
    env: { OLLAMA_HOST: `:${new URL(rootUrl).port}` },
  });
  expect(await harness.sendAndWait("hi")).toMatchObject({ text: "ok" });
});

test.each([
  [{ "/props": { default_generation_settings: { n_ctx: 9000 } } }, 9000, []],
  [
    {
      "/props": { default_generation_settings: { n_ctx: 0 } },
      "/props?model=m&autoload=false": { default_generation_settings: { n_ctx: 9000 } },
    },
    9000,
    [],
  ],
  [{ "/v1/models": { data: [{ id: "m", max_model_len: 70_000 }] } }, 70_000, []],
  [
    {
      "/v1/models": {
        data: [
          { id: "m", max_model_len: null, parent: "base" },
          { id: "base", max_model_len: 9000 },
        ],
      },
    },
    9000,
    [],
  ],
  [{}, 32_768, [expect.stringMatching(/32k tokens are assumed/)]],
])("a base URL needs no config: %j gives a window of %i", async (routes, expectedWindow, expectedLogs) => {
  const { calls, rootUrl } = await startServer({ "/v1/models": { data: [{ id: "m" }] }, ...routes });
  const harness = await createHarness();
  await harness.engine.sessions.patch(MAIN_KEY, { model: rootUrl });
  await harness.sendAndWait("hi");
  expect([calls[0].body.model, await getWindow(harness), harness.logs]).toEqual(["m", expectedWindow, expectedLogs]);
});

describe("a server's reported token counts", () => {
  const countTokens = ({ body }) => Math.ceil(JSON.stringify(body).length / 4);
  const startUsageServer = (content, createUsage) =>
    startServer({}, (call) => {
      const chunk = { choices: [{ delta: { content }, finish_reason: "stop" }], usage: createUsage(call) };
      call.response
        .writeHead(200, { "content-type": "text/event-stream" })
        .end(`data: ${JSON.stringify(chunk)}\n\ndata: [DONE]\n\n`);
    });

  test.each([600, 150])("reveal silent truncation, with turns of %i words", async (wordCount) => {
    const createUsage = (call) => ({ prompt_tokens: Math.min(countTokens(call), 6000), completion_tokens: 1 });
    const { calls, baseUrl } = await startUsageServer("ok", createUsage);
    const harness = await createHarness({ config: createModelConfig(baseUrl, 100_000) });
    for (let turn = 0; turn < 45; turn++)
      expect(await harness.sendAndWait(repeatWord(wordCount))).toMatchObject({ text: "ok" });
    expect(harness.logs).toContainEqual(expect.stringMatching(/truncate prompts silently/));
    expect(await getWindow(harness)).toBe(6000);
    expect(calls.slice(-8).filter((call) => countTokens(call) > 6000)).toEqual([]);
  });

  test("do not imply truncation with hidden reasoning or a script with few tokens per character", async () => {
    const createUsage = (call) => ({ prompt_tokens: countTokens(call), completion_tokens: 14_000 });
    const { baseUrl } = await startUsageServer(repeatWord(700, "прилив"), createUsage);
    const harness = await createHarness({ config: createModelConfig(baseUrl, 32_000) });
    for (const text of ["Раз", "Два", "Три", "thanks", "ok", "bye"]) await harness.sendAndWait(text);
    expect([await getWindow(harness), harness.logs, (await harness.getRow()).compactionCount]).toEqual([32_000, [], 0]);
  });
});

describe("ServerQueue", () => {
  const { signal } = new AbortController();

  test("limits concurrent calls", async () => {
    const { calls, baseUrl } = await startServer({}, hangForever);
    const config = createModelConfig(baseUrl);
    config.models.providers.mock.maxConcurrent = 2;
    const harness = await createHarness({ config });
    const model = await harness.engine.catalog.get("mock/mock");
    const [queueSpy, callSpy] = [vi.spyOn(model.queue, "run"), vi.spyOn(model, "call")];
    for (const key of ["a", "b"]) await harness.send("hi", key);
    await vi.waitFor(() => expect(calls).toHaveLength(2));
    await harness.send("hi", "c");
    await vi.waitFor(() => expect(queueSpy).toHaveBeenCalledTimes(3));
    expect(callSpy).toHaveBeenCalledTimes(2);
    await harness.engine.chat.abort("a");
    await vi.waitFor(() => expect(calls).toHaveLength(3));
  });

  test("with one slot, a foreground call preempts a background call, which restarts when the server is idle", async () => {
    const clock = new FakeClock(0);
    const queue = new ServerQueue(clock, 1);
    const events = [];
    const summarize = (callSignal) => {
      events.push(`summary at ${clock.now()}`);
      return events.length > 1
        ? Promise.resolve()
        : new Promise((_, reject) => callSignal.addEventListener("abort", reject));
    };
    const backgroundResult = queue.run(summarize, signal, new AbortController().signal);
    await vi.waitFor(() => expect(events).toHaveLength(1));
    await queue.run(async () => events.push("foreground"), signal);
    await backgroundResult;
    expect(events).toEqual(["summary at 0", "foreground", "summary at 1500"]);
  });

  test("a backward step of the wall clock does not delay a background call", async () => {
    const clock = new FakeClock(0);
    const queue = new ServerQueue(clock, 1);
    await queue.run(async () => {}, signal);
    clock.advance(-60_000);
    expect(await queue.run(async () => clock.getMonotonicTime(), signal, new AbortController().signal)).toBe(1500);
  });

  test("a background call with a priority boost is not preempted", async () => {
    const queue = new ServerQueue(new FakeClock(0), 1);
    const [priorityBoost, summaryResult] = [new AbortController(), Promise.withResolvers()];
    const summarize = vi.fn(() => summaryResult.promise);
    const backgroundResult = queue.run(summarize, signal, priorityBoost.signal);
    await vi.waitFor(() => expect(summarize).toHaveBeenCalled());
    priorityBoost.abort();
    const foregroundResult = queue.run(async () => "foreground", signal);
    summaryResult.resolve("summary");
    expect([await backgroundResult, await foregroundResult, summarize.mock.calls[0][0].aborted]).toEqual([
      "summary",
      "foreground",
      false,
    ]);
  });
});
