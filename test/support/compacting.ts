import { expect } from "vitest";
import { z } from "zod";
import { defineTool } from "../../src/tools/tool.ts";
import { createHarness, getLastText, repeatWord } from "./harness.ts";

export const createCompactionConfig = (compaction, defaults = {}) => ({
  agents: { defaults: { compaction, ...defaults } },
});
export const readCompactionEntries = async (harness) =>
  (await harness.readLines()).filter(({ type }) => type === "compaction");
export const getCompactionCount = async (harness) => (await harness.getRow()).compactionCount;
export const dumpTool = defineTool({
  name: "dump",
  description: "",
  args: z.object({ size: z.number() }),
  run: async ({ size }) => `START ${repeatWord(size)} END`,
});
export const createDumpScript =
  (...sizes) =>
  (request) =>
    getLastText(request) === "go" ? { calls: sizes.map((size) => ({ name: "dump", arguments: { size } })) } : "Done.";

/** Sends numbered messages of about 500 tokens until `isDone` returns true. */
export async function sendMessagesUntil(harness, isDone, startIndex = 0) {
  for (let index = startIndex; !(await isDone()); index++) {
    expect(await harness.sendAndWait(`m${index} ${repeatWord(500)}`)).toMatchObject({ kind: "replied" });
    await new Promise(setImmediate);
    if (index > startIndex + 300) throw new Error("isDone did not return true within 300 messages.");
  }
}
export const sendUntilCompacted = (harness, expectedCount = 1) =>
  sendMessagesUntil(harness, async () => {
    await harness.engine.waitUntilIdle();
    return (await getCompactionCount(harness).catch(() => 0)) >= expectedCount;
  });

/** Returns a harness whose summary request is pending until `release` is called. */
export async function startPendingSummary(options = {}) {
  const pendingSummary = Promise.withResolvers();
  const harness = await createHarness({ window: 16_000, summary: () => pendingSummary.promise, ...options });
  await sendMessagesUntil(harness, () => harness.listRequests("summary").length > 0);
  return { harness, release: pendingSummary.resolve };
}
