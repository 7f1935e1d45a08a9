import "../../test/support/skip-syncs.ts";
import { expect, test } from "vitest";
import { createHarness, repeatWord } from "../../test/support/harness.ts";
import { STATUS_METHODS } from "../gateway/methods/status.ts";

const createTool = (tokens) => ({
  name: "large",
  description: repeatWord(tokens),
  parameters: { type: "object" },
  run: async () => "",
});
const getWarnings = async (harness) => (await STATUS_METHODS.status.run(harness.engine, {})).warnings;

async function runTurns(harness, turnCount, wordCount) {
  for (let index = 0; index < turnCount; index++) {
    expect(await harness.sendAndWait(repeatWord(wordCount))).toMatchObject({ kind: "replied" });
    await harness.engine.waitUntilIdle();
  }
}

test.each([20_000, 23_000, 26_000, 29_000, 30_500, 31_500])(
  "with %i tokens of tool schemas on a 32k window, short turns cause no flush or summary",
  async (tokens) => {
    const harness = await createHarness({ window: 32_768, tools: [createTool(tokens)], script: () => "ok" });
    await runTurns(harness, 8, 5);
    expect(harness.model.requests.map(({ purpose }) => purpose)).toEqual(Array(8).fill("turn"));
  },
);

test("a long conversation with large schemas and pins is compacted at intervals", async () => {
  const harness = await createHarness({
    window: 32_768,
    tools: [createTool(26_000)],
    script: () => "ok",
    summary: () => repeatWord(250),
  });
  await harness.sendAndWait(`/pin ${repeatWord(1400, "rule")}`);
  await runTurns(harness, 60, 40);
  expect(harness.listRequests("summary").length).toBeGreaterThan(0);
  expect(harness.listRequests("summary").length).toBeLessThan(10);
  expect(harness.listRequests("flush").length).toBeLessThan(10);
});

test("status and /status report the overhead warning until its cause is removed", async () => {
  let harness = await createHarness({ window: 32_768, tools: [createTool(26_000)] });
  await runTurns(harness, 1, 5);
  expect((await harness.sendAndWait("/status")).text).toMatch(/Warning: .*\(tool schemas 2\dk, system prompt \d+\)/);
  harness = await harness.restart({ tools: [] });
  expect(await getWarnings(harness)).toEqual([expect.stringMatching(/^Session agent:main:main: .*tool schemas 2\dk/)]);
  await runTurns(harness, 1, 5);
  expect(await getWarnings(harness)).toEqual([]);
});

test("schemas that exceed the window fail the turn without a compaction", async () => {
  let harness = await createHarness({ window: 32_768 });
  await runTurns(harness, 3, 500);
  harness = await harness.restart({ tools: [createTool(40_000)] });
  expect(JSON.stringify(await harness.sendAndWait("Hello."))).toMatch(/tool schemas 4\dk/);
  await harness.engine.waitUntilIdle();
  expect([harness.model.requests, (await harness.getRow()).compactionCount ?? 0]).toEqual([[], 0]);
});
