import { once } from "node:events";
import { Readable } from "node:stream";
import { expect, onTestFinished, test, vi } from "vitest";
import { createHarness, MAIN_KEY } from "../../test/support/harness.ts";
import { createModelConfig, startModelServer } from "../../test/support/model-server.ts";
import { LIMITS } from "../platform/limits.ts";

const formatChunk = (delta, finish_reason = null) =>
  `data: ${JSON.stringify({ choices: [{ index: 0, delta, finish_reason }] })}\n\n`;
const openStream = (response, status = 200) => response.writeHead(status, { "content-type": "text/event-stream" });
const formatToolCall = (index, args = "{}") =>
  formatChunk({ tool_calls: [{ index, id: `c${index}`, function: { name: "list", arguments: args } }] });
const streamForever =
  (createChunk, status = 200) =>
  (response) =>
    Readable.from(
      (function* () {
        for (let index = 0; ; index++) yield createChunk(index);
      })(),
    ).pipe(openStream(response, status));

/** Starts a provider that calls `sendFault` for the first `faultCount` "bad" messages or tool results. */
async function startFaultyProvider(sendFault, { times: faultCount = Number.POSITIVE_INFINITY, defaults = {} } = {}) {
  const faultyCalls = [];
  const server = await startModelServer(({ text, response, body }) => {
    if ((text !== "bad" && body.messages.at(-1).role !== "tool") || faultyCalls.length >= faultCount) return "fine";
    faultyCalls.push({ response, closed: once(response, "close") });
    sendFault(response);
  });
  onTestFinished(server.close);
  return {
    faultyCalls,
    harness: await createHarness({ config: createModelConfig(server.baseUrl, 200_000, defaults) }),
  };
}

const waitUntil = (assertion) => vi.waitFor(assertion, { interval: 2, timeout: 10_000 });
const SUCCESS_OUTCOME = { kind: "replied", text: "fine" };

test.each([
  ["stall", () => {}],
  ["stall midway", (response) => openStream(response).write(formatChunk({ content: "a" }))],
])("calls that %s release their permits to other sessions, and time out at the deadline", async (_, sendFault) => {
  const { harness, faultyCalls } = await startFaultyProvider(sendFault);
  const stalledOutcomes = [1, 2, 3, 4].map((index) => harness.sendAndWait("bad", `agent:main:stuck-${index}`));
  await waitUntil(() => expect(faultyCalls).toHaveLength(4));
  const otherOutcome = harness.sendAndWait("hello");
  await harness.clock.advance(3000);
  expect(await otherOutcome).toMatchObject(SUCCESS_OUTCOME);
  await harness.clock.advance(3_600_000);
  for (const outcome of await Promise.all(stalledOutcomes)) expect(JSON.stringify(outcome)).toMatch(/timed out/);
  await Promise.all(faultyCalls.map(({ closed }) => closed));
});

test.each([
  ["one person", (index) => `agent:main:telegram:direct:1:thread:${index}`],
  ["20 people", (index) => `agent:main:telegram:direct:${index}`],
])("20 hung calls of %s delay another person's turn by 1 s", async (_, getKey) => {
  const { harness, faultyCalls } = await startFaultyProvider(() => {});
  for (let index = 0; index < 20; index++) await harness.send("bad", getKey(index));
  await waitUntil(() => expect(faultyCalls).toHaveLength(4));
  const otherOutcome = harness.sendAndWait("hello", "agent:main:telegram:direct:99");
  await harness.clock.advance(1000);
  expect(await otherOutcome).toMatchObject(SUCCESS_OUTCOME);
});

test("a call that streams output keeps its permit", async () => {
  const textChunk = formatChunk({ content: "The tide is coming in along the whole coast. " });
  const { harness, faultyCalls } = await startFaultyProvider((response) => openStream(response).write(textChunk), {
    defaults: { maxConcurrent: 1 },
  });
  const firstOutcome = harness.sendAndWait("bad");
  await waitUntil(() => expect(harness.events.some(({ type }) => type === "text")).toBe(true));
  const secondOutcome = harness.sendAndWait("bad", "agent:main:other");
  await harness.clock.advance(3000);
  await harness.sendAndWait("/status", "agent:main:third");
  expect(faultyCalls).toHaveLength(1);
  faultyCalls[0].response.end(formatChunk({}, "stop"));
  await waitUntil(() => faultyCalls[1].response.end(formatChunk({}, "stop")));
  expect(await Promise.all([firstOutcome, secondOutcome])).toMatchObject([{ kind: "replied" }, { kind: "replied" }]);
});

test.each([
  [
    "a broken connection",
    (response) => openStream(response).write(formatChunk({ content: "half" }), () => response.destroy()),
    500,
  ],
  ["a stream that ends early", (response) => openStream(response).end(formatChunk({ content: "half" })), 500],
  ["invalid JSON", (response) => openStream(response).end(`${formatChunk({ content: "half" })}data: {"choi\n\n`), 500],
  ["a page of HTML", (response) => response.end("<html>Sign in</html>"), 500],
  ["a 429 with Retry-After", (response) => response.writeHead(429, { "retry-after": "7" }).end("{}"), 7000],
])("%s is retried, holds no permit during the back-off, and is not stored", async (_, sendFault, waitMs) => {
  const { harness } = await startFaultyProvider(sendFault, { times: 1, defaults: { maxConcurrent: 1 } });
  const sleep = vi.spyOn(harness.clock, "sleep");
  const outcome = harness.sendAndWait("bad");
  await waitUntil(() => expect(sleep).toHaveBeenCalled());
  expect(sleep.mock.calls[0][0]).toBeGreaterThanOrEqual(waitMs * 0.75);
  expect(await harness.sendAndWait("hello", "agent:main:other")).toMatchObject(SUCCESS_OUTCOME);
  await harness.clock.advance(waitMs);
  expect(await outcome).toMatchObject(SUCCESS_OUTCOME);
  expect(await harness.readHistory()).toEqual(["user: bad", "assistant: fine"]);
});

test("the token count is estimated for a reply without usage", async () => {
  const { harness } = await startFaultyProvider((response) =>
    openStream(response).end(formatChunk({ content: "fine" }, "stop")),
  );
  expect(await harness.sendAndWait("bad")).toMatchObject(SUCCESS_OUTCOME);
  expect(await harness.getRow(MAIN_KEY)).toMatchObject({
    totalTokensFresh: false,
    totalTokens: expect.toSatisfy((tokens) => tokens > 50),
  });
});

const LARGE_TEXT = "tide ".repeat(20_000);
test.each([
  ["text", streamForever(() => formatChunk({ content: LARGE_TEXT })), /2000000 characters/],
  ["reasoning", streamForever(() => formatChunk({ reasoning_content: LARGE_TEXT })), /2000000 characters/],
  ["arguments", streamForever((index) => formatToolCall(0, index ? LARGE_TEXT : '{"a":"')), /2000000 characters/],
  ["tool calls", streamForever((index) => formatToolCall(index)), /1000 tool calls/],
  ["line", streamForever(() => LARGE_TEXT), /16 MB/],
  ["error", streamForever(() => LARGE_TEXT, 500), /16 MB/],
  [
    "nesting",
    (response) =>
      openStream(response).end(
        formatToolCall(0, `{"a":${"[".repeat(300)}${"]".repeat(300)}}`) + formatChunk({}, "tool_calls"),
      ),
    /nested/,
  ],
])(
  "unbounded %s: the call is aborted and not retried, and the session stays usable",
  async (_, sendFault, errorPattern) => {
    const { harness, faultyCalls } = await startFaultyProvider(sendFault);
    expect(await harness.sendAndWait("bad")).toMatchObject({
      kind: "failed",
      error: expect.stringMatching(errorPattern),
    });
    await faultyCalls[0].closed;
    expect(await harness.sendAndWait("hello")).toMatchObject(SUCCESS_OUTCOME);
    expect(faultyCalls).toHaveLength(1);
  },
);

test("an infinite tool loop releases its permit between steps, and fails at the step limit", async () => {
  // The real number of steps would take seconds.
  const { toolSteps } = LIMITS;
  onTestFinished(() => void Object.assign(LIMITS, { toolSteps }));
  Object.assign(LIMITS, { toolSteps: 12 });
  const sendToolCall = (response) => openStream(response).end(formatToolCall(0) + formatChunk({}, "tool_calls"));
  const { harness, faultyCalls } = await startFaultyProvider(sendToolCall, { defaults: { maxConcurrent: 1 } });
  const loopOutcome = harness.sendAndWait("bad");
  expect(await harness.sendAndWait("hello", "agent:main:other")).toMatchObject(SUCCESS_OUTCOME);
  expect(faultyCalls.length).toBeLessThan(12);
  expect(await loopOutcome).toMatchObject({ kind: "failed", error: expect.stringMatching(/after 12 steps/) });
});
