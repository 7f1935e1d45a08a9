import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createHarness, getPromptText, MAIN_KEY, SESSIONS_DIRECTORY } from "../../../test/support/harness.ts";

const createDate = (day, hour, minute = 0) => new Date(2027, 2, day, hour, minute);

test.each(["/new", "/RESET", "/new@some_bot", "Start Over"])(
  "%s archives the conversation and starts another",
  async (command) => {
    const harness = await createHarness({ config: { session: { resetTriggers: ["start over"] } } });
    await harness.sendAndWait("old");
    const { sessionId } = await harness.getRow();
    expect(await harness.sendAndWait(command)).toMatchObject({ text: "A new session was started." });
    await harness.sendAndWait("new");
    expect(getPromptText(harness.getLastRequest())).not.toContain("] old");
    const archive = harness.listFiles().find((name) => name.startsWith(sessionId));
    expect(archive).toMatch(/\.jsonl\.reset\.2027-03-\d\dT\d\d-\d\d-\d\d\.\d{3}Z$/);
    expect(readFileSync(join(harness.dir, SESSIONS_DIRECTORY, archive), "utf8")).toContain("re: old");
  },
);

test("the daily reset emits one notice and passes an excerpt of an ongoing conversation", async () => {
  const harness = await createHarness();
  harness.clock.set(createDate(11, 3, 59));
  await harness.sendAndWait("/new Which train was it?");
  harness.clock.set(createDate(11, 4, 1));
  expect(await harness.sendAndWait("And the platform?")).toEqual({
    kind: "replied",
    text: "re: And the platform?",
    notices: [expect.stringMatching(/daily reset/)],
  });
  expect(getPromptText(harness.getLastRequest())).toContain("Which train was it?");
  expect(await harness.readHistory()).toHaveLength(2);
  expect((await harness.sendAndWait("Thanks")).notices).toBeUndefined();
});

test("a reset after a long idle period passes no excerpt", async () => {
  const harness = await createHarness({ config: { session: { idleMinutes: 60 } } });
  await harness.sendAndWait("yesterday's topic");
  harness.clock.advance(61 * 60_000);
  expect((await harness.sendAndWait("hello")).notices).toEqual([expect.stringMatching(/after a pause/)]);
  expect(getPromptText(harness.getLastRequest())).not.toContain("topic");
});

test("a patch or a command neither extends nor resets an idle session", async () => {
  const harness = await createHarness({ config: { session: { reset: { mode: "idle", idleMinutes: 60 } } } });
  await harness.sendAndWait("one");
  const initialRow = await harness.getRow();
  for (const minutes of [50, 50]) {
    harness.clock.advance(minutes * 60_000);
    await harness.engine.sessions.patch(MAIN_KEY, { label: String(harness.clock.now()) });
    await harness.sendAndWait("/status");
  }
  expect(await harness.getRow()).toMatchObject({
    sessionId: initialRow.sessionId,
    updatedAt: harness.clock.now(),
    lastInteractionAt: initialRow.lastInteractionAt,
  });
  await harness.sendAndWait("two");
  expect(await harness.getRow()).toMatchObject({
    sessionId: expect.not.stringMatching(initialRow.sessionId),
    sessionStartedAt: harness.clock.now(),
  });
});

test.each([
  ["/new", (harness) => harness.sendAndWait("/new")],
  ["sessions.reset", (harness) => harness.engine.sessions.reset(MAIN_KEY)],
  ["expiry", (harness) => harness.clock.set(createDate(12, 9))],
])("%s preserves user preferences and clears automatic overrides", async (_, resetSession) => {
  const harness = await createHarness({ config: { session: { owners: ["telegram:1"] } } });
  await harness.receiveAndWait({ threadId: undefined, chatId: "Chat" });
  const userFields = { label: "Boat", thinkingLevel: "high", queueMode: "steer", lastTo: "Chat" };
  const systemFields = {
    providerOverride: "offline",
    modelOverride: "offline",
    modelOverrideSource: "auto",
    memoryFlushAt: 1,
  };
  await harness.storage.updateSessionStoreEntry(MAIN_KEY, (row) => ({
    ...row,
    ...userFields,
    ...systemFields,
    compactionCount: 3,
  }));
  await resetSession(harness);
  await harness.sendAndWait("again");
  const row = await harness.getRow();
  expect(row).toMatchObject({ ...userFields, compactionCount: 0 });
  for (const field of Object.keys(systemFields)) expect(row[field]).toBeUndefined();
});

test("deleting archives the transcript, and the main session cannot be deleted", async () => {
  const harness = await createHarness();
  await harness.sendAndWait("one", "other");
  expect(await harness.engine.sessions.delete("other")).toEqual([expect.stringMatching(/\.jsonl\.deleted\./)]);
  expect(await harness.engine.sessions.delete("other")).toBeUndefined();
  await expect(harness.engine.sessions.delete("main")).rejects.toThrow("Cannot delete the main session");
});
