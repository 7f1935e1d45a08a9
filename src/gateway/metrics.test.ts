import { expect, test } from "vitest";
import { createHarness, getLastText, hangForever, repeatWord } from "../../test/support/harness.ts";
import { GatewayMetrics } from "./metrics.ts";

test("metrics match the usage, compactions and queues, and contain no user ids", async () => {
  const script = (request) =>
    ({ hang: hangForever, fail: () => ({ error: "no", status: 400 }) })[getLastText(request)]?.() ?? repeatWord(500);
  const harness = await createHarness({
    script,
    config: { agents: { defaults: { compaction: { keepRecentTokens: 20 } } } },
  });
  using metrics = new GatewayMetrics(harness.engine);
  for (const text of ["one", "two", "three"]) await harness.sendAndWait(text);
  await harness.engine.sessions.compact("main");
  await harness.receiveAndWait({ chatId: "Marker", senderId: "Marker", text: "fail" });
  for (const text of ["hang", "next"]) await harness.send(text);
  const address = { channel: "telegram", chatType: "direct", chatId: "Marker" };
  const value = { address, text: "Later.", at: 0 };
  await harness.storage.records.change({ put: [{ kind: "outbound", key: "agent:main:main", id: "1", value }] });

  const text = await (await metrics.scrape()).text();
  const usageTotals = await harness.storage.spending.getTotals({ period: "", agentId: "main" });
  expect(usageTotals.find(({ purpose }) => purpose === "turn").outputTokens).toBeGreaterThan(1000);
  expect(text.split("\n")).toEqual(
    expect.arrayContaining([
      'tidemark_runs_total{outcome="replied"} 3',
      'tidemark_runs_total{outcome="failed"} 1',
      'tidemark_runs_total{outcome="aborted"} 0',
      "tidemark_turn_duration_seconds_count 4",
      "tidemark_compactions_total 1",
      "tidemark_inbox_messages 2",
      "tidemark_outbox_messages 1",
      ...usageTotals.flatMap(({ purpose, inputTokens, outputTokens }) => [
        `tidemark_input_tokens_total{agent="main",purpose="${purpose}"} ${inputTokens}`,
        `tidemark_output_tokens_total{agent="main",purpose="${purpose}"} ${outputTokens}`,
      ]),
    ]),
  );
  expect(text).not.toContain("Marker");
});
