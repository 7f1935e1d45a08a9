import sharp from "sharp";
import { expect, test } from "vitest";
import { createHarness, getLastText, MAIN_KEY, NOON } from "../../test/support/harness.ts";
import { scriptedModel } from "../testing/scripted-model.ts";

const createSequenceScript =
  (...replies) =>
  () =>
    replies.length > 1 ? replies.shift() : replies[0];
const createFallbackConfig = (...ids) => ({
  agents: { defaults: { model: { primary: "test/scripted", fallbacks: ids.map((id) => `test/${id}`) } } },
});
const RATE_LIMIT_ERROR = { error: "Too many requests", status: 429 };

test("a transient failure is retried with backoff, honouring retryAfterMs", async () => {
  const harness = await createHarness({
    script: createSequenceScript(
      { error: "boom", status: 503, text: "half a" },
      { ...RATE_LIMIT_ERROR, retryAfterMs: 7000 },
      "fine",
    ),
  });
  expect(await harness.sendAndWait("hi")).toMatchObject({ text: "fine" });
  expect(harness.clock.now() - NOON).toBeGreaterThan(7300);
  expect(await harness.readHistory()).toEqual(["user: hi", "assistant: fine"]);
});

test("fallbacks are tried in order, store the message once and set no model override", async () => {
  const models = [
    scriptedModel(() => ({ error: "Payment required", status: 402 }), { id: "b" }),
    scriptedModel(() => "from c", { id: "c" }),
  ];
  const harness = await createHarness({
    script: createSequenceScript(RATE_LIMIT_ERROR, RATE_LIMIT_ERROR, "from the first"),
    models,
    config: createFallbackConfig("b", "c"),
  });
  expect(await harness.sendAndWait("hi")).toMatchObject({ text: "from c" });
  expect(models.map((model) => model.requests.map(getLastText))).toEqual([["hi"], ["hi"]]);
  expect(await harness.getRow()).toMatchObject({ model: "c" });
  await harness.sendAndWait("again");
  expect(await harness.readHistory()).toEqual([
    "user: hi",
    "assistant: from c",
    "user: again",
    "assistant: from the first",
  ]);
});

test("an invalid request does not trigger a fallback", async () => {
  const fallbackModel = scriptedModel(() => "no", { id: "b" });
  const harness = await createHarness({
    script: () => ({ error: "Unknown parameter: foo", status: 400 }),
    models: [fallbackModel],
    config: createFallbackConfig("b"),
  });
  expect(await harness.sendAndWait("hi")).toMatchObject({
    kind: "failed",
    error: "test/scripted: Unknown parameter: foo",
  });
  expect([harness.model.requests.length, fallbackModel.requests.length]).toEqual([1, 0]);
});

test("a failed turn keeps the session and adds no reply to the next request", async () => {
  const harness = await createHarness({
    script: (request) => (getLastText(request) === "two" ? RATE_LIMIT_ERROR : "ok"),
  });
  await harness.sendAndWait("one");
  const { sessionId } = await harness.getRow();
  expect(await harness.sendAndWait("two")).toMatchObject({ kind: "failed", errorKind: "rate_limit" });
  await harness.sendAndWait("three");
  expect(harness.getLastRequest().messages.map(({ role }) => role)).toEqual(["user", "assistant", "user"]);
  expect(await harness.getRow()).toMatchObject({ sessionId });
});

test("a tool loop fails at the step limit", async () => {
  const harness = await createHarness({ script: () => ({ calls: [{ name: "list", arguments: {} }] }) });
  expect(await harness.sendAndWait("hi")).toMatchObject({
    kind: "failed",
    error: expect.stringMatching(/after 500 steps/),
  });
});

test("cumulative token counts are separate from the context size", async () => {
  const call = { calls: [{ name: "list", arguments: {} }], promptTokens: 1000 };
  const harness = await createHarness({ script: createSequenceScript(call, call, { text: "ok", promptTokens: 1100 }) });
  await harness.sendAndWait("hi");
  const row = await harness.getRow();
  expect(row).toMatchObject({ inputTokens: 3100, contextTokens: 200_000, totalTokensFresh: true });
  expect(row.totalTokens - 1100).toBeLessThan(10);
});

test("images are stored unchanged and sent downscaled, and an invalid one becomes a placeholder", async () => {
  const largeImage = await sharp({ create: { width: 3000, height: 1500, channels: 3, background: "red" } })
    .png()
    .toBuffer();
  const images = [largeImage.toString("base64"), "AAAA"].map((data) => ({
    type: "image",
    mimeType: "image/png",
    data,
  }));
  const harness = await createHarness();
  await harness.engine.chat.waitForOutcome(await harness.engine.chat.send(MAIN_KEY, { text: "look", images }));
  const [, sentImage, placeholder] = harness.getLastRequest().messages[0].content;
  expect(await sharp(Buffer.from(sentImage.data, "base64")).metadata()).toMatchObject({ width: 1200, height: 600 });
  expect(placeholder.text).toMatch(/could not be read/);
  expect((await harness.readLines())[1].message.content.slice(1)).toEqual(images);
});
