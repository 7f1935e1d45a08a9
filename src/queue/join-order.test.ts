import { expect, test, vi } from "vitest";
import { createHarness, MAIN_KEY } from "../../test/support/harness.ts";

test("a collected message does not overtake a queued message that was aborted", async () => {
  const reply = Promise.withResolvers();
  const harness = await createHarness({
    config: { messages: { queue: { mode: "collect" } } },
    script: () => reply.promise,
  });
  await harness.send("a");
  await vi.waitFor(() => expect(harness.model.requests).toHaveLength(1));
  const [, abortedReceipt, lastReceipt] = [await harness.send("b"), await harness.send("c"), await harness.send("d")];
  await harness.engine.chat.abort(MAIN_KEY, abortedReceipt.runId);
  reply.resolve("ok");
  await harness.engine.chat.waitForOutcome(lastReceipt);
  await harness.engine.waitUntilIdle();
  const userLines = (await harness.readHistory()).filter((line) => line.startsWith("user"));
  expect(userLines).toEqual(["user: a", "user: b", "user: c", "user: d"]);
});
