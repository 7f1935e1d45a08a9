import { expect, test } from "vitest";
import { createHarness, MAIN_KEY, NOON } from "../../test/support/harness.ts";

test("setting the clock back does not extend the collect debounce", async () => {
  const harness = await createHarness({ config: { messages: { queue: { mode: "collect", debounceMs: 500 } } } });
  const receipt = await harness.engine.chat.send(MAIN_KEY, { text: "hello" });
  harness.clock.set(NOON - 3_600_000);
  expect((await harness.engine.chat.waitForOutcome(receipt)).kind).toBe("replied");
  expect(harness.clock.now()).toBe(NOON - 3_600_000 + 500);
});
