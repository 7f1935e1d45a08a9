import { describe, expect, test, vi } from "vitest";
import {
  createCompactionConfig,
  createDumpScript,
  dumpTool,
  getCompactionCount,
  readCompactionEntries,
  sendMessagesUntil,
} from "../../test/support/compacting.ts";
import {
  createHarness,
  expectWellFormed,
  getLastText,
  getPromptText,
  hangForever,
  MAIN_KEY,
  repeatWord,
} from "../../test/support/harness.ts";
import { estimateRequestTokens } from "../testing/scripted-model.ts";

describe("in the middle of a turn", () => {
  test.each([[[20_000]], [[4000, 4000, 4000, 4000]]])(
    "tool results of %j tokens are truncated without a compaction",
    async (resultSizes) => {
      const harness = await createHarness({
        window: 16_000,
        tools: [dumpTool],
        script: createDumpScript(...resultSizes),
        summary: hangForever,
      });
      await harness.sendAndWait(repeatWord(5000));
      expect(await harness.sendAndWait("go")).toMatchObject({ text: "Done." });
      expect(harness.getLastRequest().messages.at(-1).content[0].text).toMatch(/^START .*left out.* END$/s);
      expect(await readCompactionEntries(harness)).toEqual([]);
      expect((await harness.readHistory()).at(-2).length).toBeGreaterThan(resultSizes[0] * 5);
    },
  );

  test("a long turn is compacted repeatedly, and its request stays in the prompt", async () => {
    let stepCount = 0;
    const harness = await createHarness({
      window: 8000,
      tools: [dumpTool],
      script: () => (++stepCount > 80 ? "Done." : { calls: [{ name: "dump", arguments: { size: 500 } }] }),
    });
    expect(await harness.sendAndWait(`Chart the whole bay. ${repeatWord(200, "please")}`)).toMatchObject({
      text: "Done.",
    });
    expect(await getCompactionCount(harness)).toBeGreaterThan(5);
    for (const request of harness.listRequests("turn")) {
      expectWellFormed(request);
      expect(getPromptText(request)).toContain("Chart the whole bay.");
    }
  });

  test("without the precheck, a provider's overflow error triggers truncation and no tool runs twice", async () => {
    const run = vi.fn(dumpTool.run);
    const script = (request) =>
      estimateRequestTokens(request) > 16_000
        ? { error: "ollama error: context length exceeded" }
        : createDumpScript(20_000)(request);
    const harness = await createHarness({
      window: 16_000,
      tools: [{ ...dumpTool, run }],
      script,
      config: createCompactionConfig({ midTurnPrecheck: { enabled: false } }),
    });
    expect(await harness.sendAndWait("go")).toMatchObject({ text: "Done." });
    expect(harness.listRequests("turn").map((request) => estimateRequestTokens(request) > 16_000)).toEqual([
      false,
      true,
      false,
    ]);
    expect(run).toHaveBeenCalledTimes(1);
  });
});

describe("a window that is smaller than configured", () => {
  test.each([
    ["stated", (size) => `prompt is too long: ${size} tokens > 8000 maximum`, 1],
    ["unstated", () => "input is too long for the model", 3],
  ])("is detected from an overflow error whose limit is %s", async (_, formatError, maxRejections) => {
    const getOverflowError = (request) =>
      estimateRequestTokens(request) > 8000 && { error: formatError(estimateRequestTokens(request)), status: 400 };
    const harness = await createHarness({
      window: 100_000,
      script: (request) => getOverflowError(request) || "ok",
      summary: (request) => getOverflowError(request) || "So far.",
    });
    await sendMessagesUntil(harness, () => harness.listRequests("turn").length > 80);
    expect(harness.listRequests("turn").filter(getOverflowError).length).toBeLessThanOrEqual(maxRejections);
    expect((await harness.engine.sessions.getContextReport(MAIN_KEY)).window).toBeLessThanOrEqual(8000);
  });

  test("an unrecoverable overflow fails the turn without resetting the session", async () => {
    const harness = await createHarness({
      script: (request) => (getLastText(request) === "bad" ? { error: "context length exceeded", status: 400 } : "ok"),
    });
    await harness.sendAndWait("first");
    const { sessionId } = await harness.getRow();
    expect(await harness.sendAndWait("bad")).toMatchObject({ kind: "failed", errorKind: "context_length" });
    expect([await harness.sendAndWait("next"), await harness.getRow()]).toMatchObject([{ text: "ok" }, { sessionId }]);
  });
});
