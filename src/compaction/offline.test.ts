import "../../test/support/skip-syncs.ts";
import { expect, test } from "vitest";
import { createHarness, getPromptText, repeatWord } from "../../test/support/harness.ts";

const OFFLINE_SUMMARY_HEADING = "Quoted by the offline model, which cannot summarise:";
const OFFLINE_CONFIG = { agents: { defaults: { model: "offline" } } };

/** The topic is in the middle of a long message, so neither a digest nor the preserved text has it. */
async function sendTopicAndCompact(harness, topic) {
  await harness.sendAndWait(`${repeatWord(600)} ${topic} ${repeatWord(600)}`);
  expect((await harness.sendAndWait("/compact")).text).toMatch(/^Compacted/);
}

test("a real model summarises everything that was compacted under the offline model", async () => {
  let harness = await createHarness({ config: OFFLINE_CONFIG });
  await sendTopicAndCompact(harness, "walrus");
  await sendTopicAndCompact(harness, "narwhal");
  expect((await harness.sendAndWait("/compact")).text).not.toMatch(/^Compacted/);
  harness = await harness.restart({ config: {}, summary: () => `A real summary. ${repeatWord(200)}` });
  expect((await harness.sendAndWait("/compact")).text).toMatch(/^Compacted/);
  expect(getPromptText(harness.listRequests("summary")[0])).toMatch(/walrus.*narwhal/);
  await sendTopicAndCompact(harness, "beluga");
  expect(getPromptText(harness.listRequests("summary")[1])).not.toContain("walrus");
});

test("the offline model as a fallback also leaves the span to a real model", async () => {
  const config = { agents: { defaults: { model: { primary: "test/scripted", fallbacks: ["offline"] } } } };
  let harness = await createHarness();
  await harness.sendAndWait(`${repeatWord(600)} walrus ${repeatWord(600)}`);
  harness = await harness.restart({ config, summary: () => ({ error: "401 invalid api key" }) });
  expect((await harness.sendAndWait("/compact")).text).toMatch(/^Compacted/);
  harness = await harness.restart({ config: {}, summary: () => "A real summary." });
  await sendTopicAndCompact(harness, "narwhal");
  expect(getPromptText(harness.listRequests("summary")[0])).toMatch(/walrus.*narwhal/);
});

test("offline summaries that are stored as real ones are replaced, back to the last real summary", async () => {
  const summaries = ["The real summary.", `${OFFLINE_SUMMARY_HEADING}\n- a`, `${OFFLINE_SUMMARY_HEADING}\n- b`, "New."];
  const harness = await createHarness({ summary: () => summaries.shift() });
  for (const topic of ["walrus", "narwhal", "beluga", "orca"]) await sendTopicAndCompact(harness, topic);
  const input = getPromptText(harness.listRequests("summary").at(-1));
  expect(input).toMatch(/The real summary.*narwhal.*beluga.*orca/);
  expect(input).not.toMatch(/walrus|offline model/);
});

test("a flush by the offline model does not count as the flush of its cycle", async () => {
  const compaction = { memoryFlush: { softThresholdTokens: 20_000 } };
  let harness = await createHarness({ config: { agents: { defaults: { model: "offline", compaction } } } });
  await harness.sendAndWait(repeatWord(6000));
  await harness.engine.waitUntilIdle();
  expect((await harness.getRow()).memoryFlushResult).toMatch(/^incomplete/);
  harness = await harness.restart({ window: 32_768, config: { agents: { defaults: { compaction } } } });
  await harness.sendAndWait("Hello.");
  await harness.engine.waitUntilIdle();
  expect([harness.listRequests("flush").length, (await harness.getRow()).memoryFlushResult]).toEqual([1, "nothing"]);
});
