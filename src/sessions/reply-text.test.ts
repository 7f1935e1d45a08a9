import "../../test/support/skip-syncs.ts";
import { generateText, simulateReadableStream, streamText, wrapLanguageModel } from "ai";
import { MockLanguageModelV4 } from "ai/test";
import OpenAI from "openai";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { BOT_TOKEN, startBotApi } from "../../test/support/bot-api-server.ts";
import { startChannels } from "../../test/support/channel-harness.ts";
import { createHarness, hangForever, NOON } from "../../test/support/harness.ts";
import { TOKEN } from "../../test/support/processes.ts";
import { hourlyJob, listOutbox } from "../../test/support/scheduling.ts";
import { createTempDirectory } from "../../test/support/scratch.ts";
import { onWireEvents } from "../gateway/protocols/openclaw/wire-events.ts";
import { startGateway } from "../gateway/server.ts";
import { tidemarkMiddleware } from "../library/ai-sdk.ts";
import { createTidemark } from "../library/index.ts";
import { scriptedModel } from "../library/testing.ts";
import { FakeClock } from "../testing/fake-clock.ts";
import { TRUNCATION_NOTICE } from "./reply-text.ts";

const calls = [{ name: "recall", arguments: { query: "bread" } }];
const STEPS = [{ text: [..."<think>Hm.</think>Bake it."], calls }, { calls }, { text: [..."At 230 degrees."], calls }];
const EARLIER_TEXT = "Bake it.\n\nAt 230 degrees.";
const FULL_TEXT = `${EARLIER_TEXT}\n\nNoted.`;

/** Creates a script that returns each of `STEPS`, and then `lastStep`. */
const createScript =
  (lastStep = "Noted.") =>
  ({ messages }) =>
    STEPS[messages.filter(({ role }) => role === "toolResult").length] ?? lastStep;
const waitUntil = (check) => vi.waitFor(check, { interval: 2, timeout: 10_000 });

describe("text before tool calls", () => {
  test.each([
    ["Noted.", FULL_TEXT, "stop"],
    ["Noted. NO_REPLY", FULL_TEXT, "stop"],
    ["NO_REPLY", EARLIER_TEXT, "stop"],
    ["", EARLIER_TEXT, "stop"],
    [{ text: "Noted.", stopReason: "length" }, FULL_TEXT, "length"],
  ])(
    "is in the WebSocket deltas and the final event when the turn ends with %j",
    async (lastStep, text, stopReason) => {
      const harness = await createHarness({ script: createScript(lastStep) });
      const payloads = [];
      onWireEvents(harness.engine, ({ event, payload }) => event === "chat" && payloads.push(payload));
      await harness.sendAndWait("How?");
      expect(payloads.pop()).toMatchObject({ state: "final", stopReason, message: { content: [{ text }] } });
      expect(payloads.map(({ deltaText }) => deltaText).join("")).toBe(text);
    },
  );

  test("is delivered after a restart in the middle of the turn", async () => {
    let harness = await createHarness({ script: (request) => createScript(hangForever())(request) });
    const receipt = await harness.send("How?");
    await waitUntil(() => expect(harness.model.requests).toHaveLength(4));
    harness = await harness.restart({ script: createScript() });
    expect(await harness.engine.chat.waitForOutcome(receipt)).toEqual({ kind: "replied", text: FULL_TEXT });
  });

  test("stays in a Telegram draft, and a truncation notice follows it", async () => {
    const clock = new FakeClock(NOON);
    const api = await startBotApi({ now: () => clock.now() });
    const lastStep = Promise.withResolvers();
    const channels = { telegram: { botToken: BOT_TOKEN, apiRoot: api.apiRoot, allowFrom: ["1"] } };
    const harness = await createHarness({ clock, script: createScript(lastStep.promise), config: { channels } });
    await startChannels(harness);
    api.write(1, "How?");
    await waitUntil(() => expect(harness.model.requests).toHaveLength(4));
    clock.advance(1000);
    await waitUntil(() => expect(api.listTexts(1)).toEqual([EARLIER_TEXT]));
    lastStep.resolve({ text: "Noted.", stopReason: "length" });
    await waitUntil(() => expect(api.listTexts(1)).toEqual([`${FULL_TEXT}\n\n${TRUNCATION_NOTICE}`]));
  });

  test.each([
    ["Noted.", [FULL_TEXT]],
    [{ text: "Noted.", stopReason: "length" }, [`${FULL_TEXT}\n\n${TRUNCATION_NOTICE}`]],
    ["NO_REPLY", []],
    ["HEARTBEAT_OK", []],
  ])("of a cron job that ends with %j", async (lastStep, expectedTexts) => {
    const harness = await createHarness({ script: createScript(lastStep) });
    const job = await harness.engine.cron.add({
      ...hourlyJob,
      delivery: { mode: "announce", channel: "telegram", to: "1" },
    });
    await harness.engine.cron.run(job.id);
    await harness.engine.waitUntilIdle();
    expect(harness.listRequests("turn")).toHaveLength(4);
    expect(await listOutbox(harness)).toEqual(expectedTexts.map((text) => `telegram:1 ${text}`));
  });

  test("is in the OpenAI endpoint's response and stream", async () => {
    const harness = await createHarness({ script: createScript() });
    const gateway = await startGateway({ engine: harness.engine, token: TOKEN, log: console }, 0);
    onTestFinished(() => gateway.close());
    const { completions } = new OpenAI({ baseURL: `${gateway.url}/v1`, apiKey: TOKEN }).chat;
    const createBody = (content) => ({ model: "tidemark", user: content, messages: [{ role: "user", content }] });
    expect((await completions.create(createBody("a"))).choices[0].message.content).toBe(FULL_TEXT);
    expect(await completions.stream(createBody("b")).finalContent()).toBe(FULL_TEXT);
    const passThroughBody = { ...createBody("c"), model: "tidemark-passthrough" };
    expect(await completions.stream(passThroughBody).finalContent()).toBe("Bake it.");
  });

  test("is in the library's reply and stream", async () => {
    const tidemark = await createTidemark({ stateDir: createTempDirectory(), model: scriptedModel(createScript()) });
    onTestFinished(() => tidemark.close(0));
    expect((await tidemark.conversation({ id: "a" }).send("How?")).text).toBe(FULL_TEXT);
    expect((await Array.fromAsync(tidemark.conversation({ id: "b" }).stream("How?"))).join("")).toBe(FULL_TEXT);
  });
});

test.each([generateText, streamText])("the AI SDK middleware normalizes the result of %o", async (generate) => {
  const rawText = "<think>Hm.</think>\n[Fri 2027-01-08 12:06 UTC, user] Lisbon.";
  const finishFields = {
    finishReason: { unified: "stop" },
    usage: { inputTokens: { total: -5 }, outputTokens: { total: 1 } },
  };
  const chunks = [
    { type: "text-start", id: "0" },
    ...[...rawText].map((delta) => ({ type: "text-delta", id: "0", delta })),
    { type: "text-end", id: "0" },
    { type: "finish", ...finishFields },
  ];
  const baseModel = new MockLanguageModelV4({
    doGenerate: async () => ({ content: [{ type: "text", text: rawText }], warnings: [], ...finishFields }),
    doStream: async () => ({ stream: simulateReadableStream({ chunks, chunkDelayInMs: null }) }),
  });
  const tidemark = await createTidemark({ stateDir: createTempDirectory(), model: "offline" });
  onTestFinished(() => tidemark.close(0));
  const middleware = tidemarkMiddleware(tidemark.conversation({ id: "a" }), { contextWindow: 100_000 });
  const model = wrapLanguageModel({ model: baseModel, middleware });
  const expectedContent = [
    { type: "reasoning", text: "Hm." },
    { type: "text", text: "Lisbon." },
  ];
  expect(await (await generate({ model, prompt: "Capital?" })).content).toMatchObject(expectedContent);
  await generateText({ model, prompt: "Sure?" });
  expect(baseModel.doGenerateCalls.at(-1).prompt[1].content).toMatchObject(expectedContent);
});
