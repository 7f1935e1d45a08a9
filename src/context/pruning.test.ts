import { expect, test } from "vitest";
import { z } from "zod";
import { createHarness, getLastText, MAIN_KEY, repeatWord } from "../../test/support/harness.ts";
import { defineTool } from "../tools/tool.ts";

const PIXEL_IMAGE = {
  type: "image",
  mimeType: "image/png",
  data: "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==",
};
const tools = ["fetch", "keep"].map((name) =>
  defineTool({ name, description: "", args: z.object({}), run: async () => repeatWord(4000) }),
);
const script = (request) =>
  ["fetch", "keep"].includes(getLastText(request)) ? { calls: [{ name: getLastText(request), arguments: {} }] } : "ok";
const getResultLengths = (harness) =>
  harness
    .getLastRequest()
    .messages.filter(({ role }) => role === "toolResult")
    .map(({ content }) => Math.round(content[0].text.length / 1000));
const countImages = (harness) =>
  harness
    .getLastRequest()
    .messages.flatMap(({ content }) => content)
    .filter((block) => block.type === "image").length;
const sendImage = async (harness) =>
  harness.engine.chat.waitForOutcome(await harness.engine.chat.send(MAIN_KEY, { text: "look", images: [PIXEL_IMAGE] }));

async function createSessionWithResults(contextPruning) {
  const harness = await createHarness({
    window: 40_000,
    tools,
    script,
    config: { agents: { defaults: { contextPruning } } },
  });
  await sendImage(harness);
  for (const text of ["fetch", "keep", "fetch", "fetch"]) await harness.sendAndWait(text);
  return harness;
}

test("old tool results and images are pruned after the cache TTL, and identically after a restart", async () => {
  let harness = await createSessionWithResults({ mode: "cache-ttl", keepLastAssistants: 2, tools: { deny: ["keep"] } });
  expect([getResultLengths(harness), countImages(harness)]).toEqual([[20, 20, 20, 20], 1]);
  harness.clock.advance(5 * 60_000);
  await harness.sendAndWait("later");
  expect([getResultLengths(harness), countImages(harness)]).toEqual([[3, 20, 3, 20], 0]);
  const prunedMessages = harness.getLastRequest().messages;
  harness = await harness.restart();
  await harness.sendAndWait("soon after");
  expect(JSON.stringify(harness.getLastRequest().messages.slice(0, prunedMessages.length))).toBe(
    JSON.stringify(prunedMessages),
  );
  expect((await harness.readHistory()).filter((line) => line.length > 19_000)).toHaveLength(4);
});

test.each([
  [{}, [20, 20, 20, 20]],
  [{ mode: "cache-ttl", softTrimRatio: 0.9 }, [20, 20, 20, 20]],
  [{ mode: "cache-ttl", keepLastAssistants: 20 }, [20, 20, 20, 20]],
  [{ mode: "cache-ttl", keepLastAssistants: 2, hardClearRatio: 0.1, minPrunableToolChars: 0 }, [0, 0, 0, 20]],
])("settings %j keep tool results of %j thousand characters", async (settings, expectedLengths) => {
  const harness = await createSessionWithResults(settings);
  harness.clock.advance(3_600_000);
  await harness.sendAndWait("later");
  expect(getResultLengths(harness)).toEqual(expectedLengths);
});

test("a request contains at most 20 images", async () => {
  const harness = await createHarness();
  const imageCounts = [];
  for (let turn = 0; turn < 23; turn++) imageCounts.push((await sendImage(harness)) && countImages(harness));
  expect(imageCounts.slice(-4)).toEqual([20, 3, 4, 5]);
});

test.each([
  ["image exceeds 5 MB maximum", 400],
  ["Request exceeds the maximum size", 413],
])("after the error %j, requests omit the image", async (error, status) => {
  const harness = await createHarness({ script: () => (countImages(harness) > 0 ? { error, status } : "ok") });
  expect(await sendImage(harness)).toMatchObject({ text: "ok" });
  await harness.sendAndWait("next");
  expect(harness.model.requests).toHaveLength(3);
});

test("after a signature is rejected, requests omit old reasoning", async () => {
  const error = "messages.1.content.0: Invalid `signature` in `thinking` block";
  const harness = await createHarness({
    script: (request) =>
      JSON.stringify(request.messages).includes("signed") ? { error, status: 400 } : { thinking: "Hm.", text: "ok" },
  });
  await harness.sendAndWait("one");
  expect(await harness.sendAndWait("two")).toMatchObject({ text: "ok" });
});
