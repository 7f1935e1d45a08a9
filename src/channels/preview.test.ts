import { expect, test } from "vitest";
import { createHarness } from "../../test/support/harness.ts";
import { Preview } from "./preview.ts";

test("the typing indicator stops while a reply matches the silent token, and resumes when it no longer does", async () => {
  const preview = new Preview({ key: "", id: "" }, { channel: "telegram", chatType: "group", chatId: "-5" });
  const typingTicks = [];
  const harness = await createHarness({
    script({ onText }) {
      for (const text of ["NO_", "NO_REPLY", "NO_REPLYING is rude"]) {
        onText(text);
        harness.clock.advance(5000);
        typingTicks.push(preview.consumeTypingTick(harness.clock.now()));
      }
      return "NO_REPLYING is rude";
    },
  });
  harness.engine.on((event) => "runId" in event && preview.handleEvent(event, harness.clock.now()));
  await harness.sendAndWait("Hello.");
  expect(typingTicks).toEqual([true, false, true]);
});
