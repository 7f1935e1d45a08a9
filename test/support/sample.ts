import { readFileSync } from "node:fs";
import { expect, vi } from "vitest";
import { FakeClock } from "../../src/testing/fake-clock.ts";
import { createHarness, getPromptText, MAIN_KEY } from "./harness.ts";

const HOUR_MS = 3_600_000;
const PERSON = "person:telegram:direct:7";

/** Opens the data that scripts/make-sample.ts wrote, checks every kind of it, and continues the conversation. */
export async function expectSampleContinues({ dir, storage }: { dir?: string; storage?: object }) {
  const config = { ...JSON.parse(readFileSync("test/samples/format-1/tidemark.json", "utf8")), storage };
  const harness = await createHarness({ dir, config, clock: new FakeClock(Date.UTC(2027, 2, 10, 13, 30)) });
  expect(await harness.engine.chat.waitForOutcome({ key: MAIN_KEY, runId: "waiting" })).toMatchObject({
    kind: "replied",
  });
  await harness.sendAndWait("And then?");
  for (const text of ["being fitted out", "Use metres.", "When is the launch?"])
    expect(getPromptText(harness.getLastRequest())).toContain(text);
  expect(await harness.readHistory()).toEqual(
    expect.arrayContaining(["user: Remember the hull's colour.", "compaction"]),
  );
  expect(await harness.storage.listPins(MAIN_KEY)).toMatchObject([{ text: "Use metres." }]);

  const [, archivedSession] = await Array.fromAsync(harness.storage.listSessions(MAIN_KEY));
  const archivedEntries = await Array.fromAsync(
    harness.storage.readEntries(MAIN_KEY, undefined, archivedSession.sessionId),
  );
  expect(JSON.stringify(archivedEntries)).toContain("The spare key is under the anchor.");
  for (const query of ["anchor", "green", "launch"])
    expect((await harness.engine.sessions.search({ query, limit: 5, waitMs: 20_000 })).hits).not.toEqual([]);
  for (const audience of ["owner", PERSON])
    expect(await harness.storage.getDirectory("main", audience).read("memory/2027-03-10.md")).toContain(
      "The hull is green.",
    );
  expect(
    await harness.storage.spending.getTotals({ period: "2027-03", agentId: "main", person: PERSON }),
  ).toMatchObject([
    { purpose: "cron", calls: 1 },
    { purpose: "turn", calls: 2 },
  ]);

  expect(await harness.receiveAndWait({ chatId: "7", senderId: "7", messageId: "1" })).toMatchObject({
    text: "Noted.",
  });
  expect(await harness.readHistory("agent:main:telegram:direct:7")).toContain("user: Remember my boat.");
  expect(await harness.engine.outbox.list()).toMatchObject([{ value: { text: "Noted.", address: { chatId: "7" } } }]);
  await harness.engine.waitUntilIdle();
  harness.clock.advance(HOUR_MS);
  const [job] = (await harness.engine.cron.read()).jobs;
  await vi.waitFor(
    async () => expect(await harness.engine.cron.listRuns(job.id)).toMatchObject([{ status: "ok" }, { status: "ok" }]),
    10_000,
  );
  expect(harness.logs).toEqual([]);
  return harness;
}
