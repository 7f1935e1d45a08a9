import "../../../test/support/skip-syncs.ts";
import { once } from "node:events";
import { createServer } from "node:http";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { createHarness, MAIN_KEY, repeatWord } from "../../../test/support/harness.ts";
import { startModelServer } from "../../../test/support/model-server.ts";
import { TRUNCATION_NOTICE } from "../../sessions/reply-text.ts";

const USAGE = { prompt_tokens: 1000, completion_tokens: 10 };
/** One token costs $0.001. */
const COST = { input: 1000, output: 1000, cacheRead: 0, cacheWrite: 0 };

const formatChunk = (delta, finish_reason = null, usage = undefined) =>
  `data: ${JSON.stringify({ choices: [{ index: 0, delta, finish_reason }], usage })}\n\n`;
const openStream = (response) => response.writeHead(200, { "content-type": "text/event-stream" });
const sendDeltas =
  (deltas, finishReason = "stop", usage = USAGE) =>
  ({ response }) =>
    void openStream(response).end(
      deltas.map((delta) => formatChunk(delta)).join("") + formatChunk({}, finishReason, usage),
    );
const sendText = (text, ...rest) =>
  sendDeltas(
    [...text].map((content) => ({ content })),
    ...rest,
  );
const sendToolCall = (call) => sendDeltas([{ tool_calls: [{ index: 0, ...call }] }], "tool_calls");
const waitUntil = (assertion) => vi.waitFor(assertion, { interval: 2, timeout: 10_000 });
const getPurpose = ({ tools }) => (!tools ? "summary" : tools.length === 1 ? "flush" : "turn");

/** An engine whose model is an HTTP server. `handlers` has a request handler for each purpose. */
async function startEngine(handlers, { defaults = {} } = {}) {
  const requests = { turn: [], summary: [], flush: [] };
  const fallbacks = { turn: () => "Fine.", summary: () => "A summary.", flush: () => "NO_REPLY" };
  const server = await startModelServer((call) => {
    const purpose = getPurpose(call.body);
    requests[purpose].push(call.body);
    return (handlers[purpose] ?? fallbacks[purpose])(call);
  });
  onTestFinished(server.close);
  const mock = {
    baseUrl: server.baseUrl,
    apiKey: "mock-key",
    models: [{ id: "mock", contextWindow: 200_000, cost: COST }],
  };
  const harness = await createHarness({
    config: {
      models: { providers: { mock } },
      agents: { defaults: { model: "mock/mock", ...defaults } },
    },
  });
  const getSpending = async (purpose = "turn") =>
    (await harness.storage.spending.getTotals({ period: "", agentId: "main" })).find(
      (total) => total.purpose === purpose,
    );
  const getLastMessage = async () =>
    (await harness.engine.chat.getHistory(MAIN_KEY, { limit: 10 })).items.at(-1).message;
  const getStreamedTexts = () => harness.events.filter(({ type }) => type === "text").map(({ text }) => text);
  return { harness, requests, getSpending, getLastMessage, getStreamedTexts };
}

describe("reasoning", () => {
  test.each([
    ["inline tags", sendText("<think>Hm.</think>\n[Fri 2027-01-08 12:06 UTC, owner] Lisbon.")],
    [
      "typed parts",
      sendDeltas([
        { content: [{ type: "thinking", thinking: [{ type: "text", text: "H" }] }] },
        { content: [{ type: "reasoning", summary: [{ text: "m." }] }, { type: "text", text: "Lis" }, null] },
        { content: { type: "text", text: "bon" } },
        { content: [{ type: "image_url", image_url: {} }, "."] },
      ]),
    ],
  ])("in %s becomes a thinking block and thinking events", async (_, turn) => {
    const { harness, getLastMessage, getStreamedTexts } = await startEngine({ turn });
    await harness.sendAndWait("/reasoning stream");
    const commandEventCount = getStreamedTexts().length;
    expect(await harness.sendAndWait("Capital?")).toEqual({ kind: "replied", text: "Lisbon." });
    expect((await getLastMessage()).content).toMatchObject([{ thinking: "Hm." }, { text: "Lisbon." }]);
    for (const text of getStreamedTexts().slice(commandEventCount)) expect("Lisbon.".slice(0, text.length)).toBe(text);
    expect(harness.events.flatMap(({ type, delta }) => (type === "thinking" ? [delta] : [])).join("")).toBe("Hm.");
  });

  test.each(["<think>Not for me.</think>\nNO_REPLY", "[Fri 2027-01-08 12:06 UTC, user] NO_REPLY"])(
    "%j is silent",
    async (text) => {
      const { harness, getStreamedTexts } = await startEngine({ turn: sendText(text) });
      expect(await harness.sendAndWait("Hello.")).toEqual({ kind: "silent" });
      expect(getStreamedTexts()).toEqual([]);
    },
  );

  test("is not stored as text when the turn is stopped", async () => {
    const turn = ({ response }) => void openStream(response).write(formatChunk({ content: "<think>Hm.</think>Lis" }));
    const { harness, getStreamedTexts } = await startEngine({ turn });
    const outcome = harness.sendAndWait("Capital?");
    await waitUntil(() => expect(getStreamedTexts()).toEqual(["Lis"]));
    await harness.sendAndWait("/stop");
    await outcome;
    await harness.engine.waitUntilIdle();
    expect(await harness.readHistory()).toEqual(["user: Capital?", "assistant: Lis"]);
  });

  test("is not part of a summary", async () => {
    const { harness, requests } = await startEngine({
      summary: sendText("<think>Private.</think>They discussed tides."),
    });
    for (const text of [repeatWord(2000), "/compact", "Next."]) await harness.sendAndWait(text);
    expect(JSON.stringify(requests.turn.at(-1))).toContain("They discussed tides.");
    expect(JSON.stringify(requests.turn.at(-1))).not.toContain("Private.");
  });
});

describe("truncation", () => {
  test.each(["length", "max_tokens", "MAX_TOKENS", "model_length"])(
    "finish_reason %s gives a notice",
    async (reason) => {
      const { harness } = await startEngine({ turn: sendText("Bake it at", reason) });
      const expected = { kind: "replied", text: "Bake it at", isTruncated: true, notices: [TRUNCATION_NOTICE] };
      expect(await harness.sendAndWait("How?")).toEqual(expected);
    },
  );

  test.each(["max_tokens", "model_context_window_exceeded"])("Anthropic's %s gives a notice", async (stop_reason) => {
    const events = [
      { type: "message_start", message: { id: "m1", usage: { input_tokens: 1000, output_tokens: 0 } } },
      { type: "content_block_start", index: 0, content_block: { type: "text", text: "" } },
      { type: "content_block_delta", index: 0, delta: { type: "text_delta", text: "Bake it at" } },
      { type: "content_block_stop", index: 0 },
      { type: "message_delta", delta: { stop_reason }, usage: { output_tokens: 3 } },
      { type: "message_stop" },
    ];
    const body = events.map((event) => `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`).join("");
    await using server = createServer((_, response) => openStream(response).end(body));
    await once(server.listen(0, "127.0.0.1"), "listening");
    const anthropic = { baseUrl: `http://127.0.0.1:${server.address().port}`, apiKey: "mock-key" };
    const agents = { defaults: { model: "anthropic/claude-haiku-4-5" } };
    const harness = await createHarness({ config: { models: { providers: { anthropic } }, agents } });
    expect(await harness.sendAndWait("How?")).toMatchObject({ text: "Bake it at", notices: [TRUNCATION_NOTICE] });
  });

  test("inside reasoning gives only the notice", async () => {
    const { harness } = await startEngine({ turn: sendText("<think>First", "length") });
    expect(await harness.sendAndWait("How?")).toEqual({ kind: "empty", notices: [TRUNCATION_NOTICE] });
  });

  test("rejects a summary", async () => {
    const { harness, requests } = await startEngine({ summary: sendText("They discussed half", "max_tokens") });
    for (const text of [repeatWord(2000), "/compact", "Next."]) await harness.sendAndWait(text);
    expect(requests.summary.length).toBeGreaterThan(1);
    expect(JSON.stringify(requests.turn.at(-1))).not.toContain("They discussed half");
  });
});

test.each([
  { prompt_tokens: -5e9, completion_tokens: -1e9 },
  { prompt_tokens: 10, completion_tokens: 1.5 },
  { prompt_tokens: "many", completion_tokens: 1 },
  { prompt_tokens: 10, completion_tokens: "12" },
  { prompt_tokens: 10, completion_tokens: {} },
  { prompt_tokens: 1e15, completion_tokens: 1 },
  { ...USAGE, prompt_tokens_details: { cached_tokens: -1e6 } },
])("the usage %j is ignored", async (usage) => {
  const { harness, getSpending } = await startEngine({ turn: sendText("Fine.", "stop", usage) });
  expect(await harness.sendAndWait("Hello.")).toEqual({ kind: "replied", text: "Fine." });
  expect(await getSpending()).toMatchObject({ calls: 1, inputTokens: 0, outputTokens: 0, costUsd: 0 });
  expect(await harness.getRow()).toMatchObject({
    totalTokensFresh: false,
    totalTokens: expect.toSatisfy((tokens) => tokens > 0 && tokens < 1e4),
  });
});

describe("a tool call", () => {
  test.each([
    ["without a name and an id", { function: { arguments: "{}" } }, /without a name/, 3],
    ["without a name", { id: "c1", function: { name: "", arguments: "{}" } }, /without a name/, 3],
    ["without an id", { function: { name: "list", arguments: "{}" } }, /has no id/, 6],
    ["to an unknown tool", { id: "c1", function: { name: "none", arguments: "{}" } }, /no tool "none"/, 5],
  ])("%s fails the turn when it is repeated", async (_, call, errorPattern, requestCount) => {
    const { harness, requests, getSpending } = await startEngine({ turn: sendToolCall(call) });
    expect(await harness.sendAndWait("Go.")).toMatchObject({
      kind: "failed",
      error: expect.stringMatching(errorPattern),
    });
    expect(requests.turn).toHaveLength(requestCount);
    expect(await getSpending()).toMatchObject({ calls: requestCount, inputTokens: requestCount * 1000 });
  });

  test("without an id runs under a generated id", async () => {
    const callList = sendToolCall({ function: { name: "list", arguments: "{}" } });
    const turn = (call) => (call.body.messages.at(-1).role === "tool" ? "Empty." : callList(call));
    const { harness, requests } = await startEngine({ turn });
    expect(await harness.sendAndWait("Go.")).toEqual({ kind: "replied", text: "Empty." });
    const [assistant, result] = requests.turn[1].messages.slice(-2);
    expect(result.tool_call_id).toMatch(/^call_/);
    expect(result.tool_call_id).toBe(assistant.tool_calls[0].id);
  });
});

describe("estimated usage", () => {
  const partialChunk = formatChunk({ content: repeatWord(80) });
  const dropStream = ({ response }) => void openStream(response).write(partialChunk, () => response.end());

  test("of a stopped call counts toward the cap", async () => {
    const turn = ({ response }) => void openStream(response).write(partialChunk);
    const { harness, getSpending, getStreamedTexts } = await startEngine(
      { turn },
      { defaults: { spending: { dailyUsd: 0.1 } } },
    );
    const outcome = harness.sendAndWait("Hello.");
    await waitUntil(() => expect(getStreamedTexts()).toHaveLength(1));
    await harness.sendAndWait("/stop");
    expect(await outcome).toMatchObject({ kind: "aborted" });
    await harness.engine.waitUntilIdle();
    const { inputTokens, outputTokens, costUsd } = await getSpending();
    expect(inputTokens).toBeGreaterThan(100);
    expect(outputTokens).toBe(100);
    expect(costUsd).toBeCloseTo((inputTokens + outputTokens) / 1000);
    expect(await harness.sendAndWait("Again.")).toMatchObject({ error: expect.stringMatching(/spending cap/) });
  });

  test("is recorded for a call that reaches the turn's deadline before its first token", async () => {
    const { harness, requests, getSpending } = await startEngine({ turn: () => {} });
    const outcome = harness.sendAndWait("Hello.");
    await waitUntil(() => expect(requests.turn).toHaveLength(1));
    await harness.clock.advance(3_600_000);
    expect(await outcome).toMatchObject({ errorKind: "timeout" });
    await harness.engine.waitUntilIdle();
    expect(await getSpending()).toMatchObject({
      calls: 1,
      outputTokens: 0,
      costUsd: expect.toSatisfy((usd) => usd > 0.1),
    });
  });

  test.each(["turn", "summary", "flush"])("is recorded for each dropped stream of a %s", async (purpose) => {
    const { harness, requests, getSpending } = await startEngine({ [purpose]: dropStream });
    vi.spyOn(harness.clock, "sleep").mockResolvedValue(undefined);
    await harness.sendAndWait(repeatWord(2000));
    if (purpose !== "turn") await harness.sendAndWait("/compact");
    await harness.engine.waitUntilIdle();
    const calls = requests[purpose].length;
    expect(calls).toBeGreaterThan(1);
    expect(await getSpending(purpose)).toMatchObject({ calls, outputTokens: calls * 100 });
  });

  test.each([401, 429, 503])("is not recorded for HTTP status %d", async (status) => {
    const { harness, getSpending } = await startEngine({
      turn: ({ response }) => void response.writeHead(status).end("{}"),
    });
    vi.spyOn(harness.clock, "sleep").mockResolvedValue(undefined);
    expect(await harness.sendAndWait("Hello.")).toMatchObject({ kind: "failed" });
    expect(await getSpending()).toBeUndefined();
  });
});
