import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { createHarness, MAIN_KEY, toolCallEchoScript } from "../../test/support/harness.ts";

/** Creates pins, destroys the journal, applies `editTranscript` and returns the pins after a restart. */
async function recoverPins(editTranscript) {
  const harness = await createHarness({ script: toolCallEchoScript });
  await harness.sendAndWait("/pin Be brief.");
  await harness.sendAndWait(JSON.stringify({ tool: "pin", text: "Use metric units." }));
  await harness.sendAndWait("hello");
  const { sessionFile } = await harness.getRow();
  await harness.engine.close();
  writeFileSync(sessionFile, editTranscript(readFileSync(sessionFile, "utf8")));
  writeFileSync(join(harness.dir, "journal.sqlite"), "x".repeat(10_000));
  return (await harness.restart()).storage.listPins(MAIN_KEY);
}

describe("after the journal is lost, pins are recovered with their author", () => {
  const expectedPins = [{ text: "Be brief." }, { text: "Use metric units.", byModel: true }];

  test("from modelPinIndexes, regardless of the prompt text", async () => {
    const removeMarker = (text) => text.replaceAll(" (pinned by you)", "");
    expect(await recoverPins(removeMarker)).toEqual(expectedPins);
  });

  test("from the prompt text of entries without modelPinIndexes", async () => {
    const removeField = (text) => {
      expect(text).toContain('"modelPinIndexes":[1],');
      return text.replaceAll(/"modelPinIndexes":\[[\d,]*\],/g, "");
    };
    expect(await recoverPins(removeField)).toEqual(expectedPins);
  });
});
