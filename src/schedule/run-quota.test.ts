import "../../test/support/skip-syncs.ts";
import { expect, test } from "vitest";
import { createHarness, getLastText, toolCallEchoScript } from "../../test/support/harness.ts";
import { advanceTime, DAY_MS, listOutbox, MINUTE_MS } from "../../test/support/scheduling.ts";
import { findFilesContaining } from "../../test/support/scratch.ts";

const script = (request) => (getLastText(request).includes("is due now") ? "Reminder." : toolCallEchoScript(request));
const createDirectEnvelope = (senderId, channel = "telegram") => ({ channel, senderId, chatId: senderId });
const createGroupEnvelope = (senderId, chatId) => ({ senderId, chatId, chatType: "group" });
const addJob = async (harness, envelope, schedule) =>
  (
    await harness.receiveAndWait({
      ...envelope,
      text: JSON.stringify({ tool: "schedule", action: "add", text: "Tea", ...schedule }),
    })
  ).text;

test("the default limit counts a person's jobs in all chats and identities, and exempts owners", async () => {
  const session = { owners: ["telegram:1"], identityLinks: { ann: ["telegram:7", "slack:U7"] } };
  const harness = await createHarness({ config: { session }, script });
  const LIMIT_ERROR_PATTERN = /more than 100 times in 24 hours \(cron.maxRunsPerPersonPerDay\)/;
  expect(await addJob(harness, createDirectEnvelope("7"), { every: "5m" })).toMatch(LIMIT_ERROR_PATTERN);
  expect(await addJob(harness, createGroupEnvelope("7", "-1"), { every: "30m" })).toMatch(/^Scheduled/);
  expect(await addJob(harness, createGroupEnvelope("7", "-2"), { cron: "*/30 * * * *" })).toMatch(/^Scheduled/);
  expect(await addJob(harness, createDirectEnvelope("U7", "slack"), { every: "1h" })).toMatch(LIMIT_ERROR_PATTERN);
  expect(await addJob(harness, createGroupEnvelope("8", "-1"), { every: "1h" })).toMatch(/^Scheduled/);
  expect(await addJob(harness, createDirectEnvelope("1"), { every: "5m" })).toMatch(/^Scheduled/);
});

test("a one-off reminder over the limit is postponed until the limit allows it, also across a restart", async () => {
  let harness = await createHarness({ config: { cron: { maxRunsPerPersonPerDay: 2 } }, script });
  for (let index = 0; index < 3; index++) {
    await addJob(harness, createDirectEnvelope("7"), { at: new Date(harness.clock.now() + MINUTE_MS).toISOString() });
    await advanceTime(harness, MINUTE_MS);
    harness = await harness.restart();
  }
  expect(await listOutbox(harness)).toHaveLength(2);
  expect((await harness.engine.cron.list()).jobs).toMatchObject([
    { state: { lastStatus: "skipped", lastError: expect.stringContaining("cron.maxRunsPerPersonPerDay is 2") } },
  ]);
  await advanceTime(harness, DAY_MS);
  expect(await listOutbox(harness)).toHaveLength(3);
});

test("forgetting a person erases their run counts", async () => {
  const harness = await createHarness({ script });
  await addJob(harness, createDirectEnvelope("zq7id"), { every: "1d" });
  await advanceTime(harness, DAY_MS);
  expect(await harness.storage.records.list("scheduledRun")).toHaveLength(1);
  await harness.engine.people.forget("telegram:zq7id");
  expect(findFilesContaining(harness.dir, "zq7id")).toEqual([]);
});
