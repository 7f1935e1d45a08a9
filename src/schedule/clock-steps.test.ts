import "../../test/support/skip-syncs.ts";
import { expect, test, vi } from "vitest";
import { createHarness, MAIN_KEY, NOON } from "../../test/support/harness.ts";
import { advanceTime, DAY_MS, HOUR_MS, hourlyJob, listRunStatuses, MINUTE_MS } from "../../test/support/scheduling.ts";

const YEAR = 365 * DAY_MS;
const DAILY_SCHEDULES = [
  { kind: "cron", expr: "0 9 * * *", tz: "UTC" },
  { kind: "every", everyMs: DAY_MS },
];

/** Offsets the wall clock by `stepMs` for `durationMs`, and runs `action` during the offset. */
async function stepClockTemporarily(harness, stepMs, durationMs, action = async () => {}) {
  await harness.engine.waitUntilIdle();
  harness.clock.step(stepMs);
  await action();
  for (let elapsedMs = 0; elapsedMs < durationMs; elapsedMs += 3000) await advanceTime(harness, 3000);
  harness.clock.step(-stepMs);
  for (let pollCount = 0; pollCount < 6; pollCount++) await advanceTime(harness, 3000);
}

test.each([YEAR, -YEAR])("a step of %d ms for 3 s starts no job and delays none", async (stepMs) => {
  const harness = await createHarness();
  const schedules = [...DAILY_SCHEDULES, { kind: "at", at: new Date(NOON + 5 * HOUR_MS).toISOString() }];
  const jobs = await Array.fromAsync(schedules, (schedule) => harness.engine.cron.add({ ...hourlyJob, schedule }));
  const getAllStatuses = () => Promise.all(jobs.map((job) => listRunStatuses(harness, job)));
  await stepClockTemporarily(harness, stepMs, 3000);
  expect(await getAllStatuses()).toEqual([[], [], []]);
  await advanceTime(harness, DAY_MS);
  expect(await getAllStatuses()).toEqual([["ok"], ["ok"], ["ok"]]);
});

test.each(DAILY_SCHEDULES)("a $kind job that ran a year ahead runs again on the next day", async (schedule) => {
  const harness = await createHarness();
  const job = await harness.engine.cron.add({ ...hourlyJob, schedule });
  await stepClockTemporarily(harness, YEAR, MINUTE_MS);
  expect(harness.listRequests("turn")).toHaveLength(1);
  await advanceTime(harness, DAY_MS);
  expect(harness.listRequests("turn")).toHaveLength(2);
  expect(await listRunStatuses(harness, job)).toEqual(["ok", "ok"]);
});

test.each(DAILY_SCHEDULES)("a $kind job that was created a year ahead runs within a day", async (schedule) => {
  const harness = await createHarness();
  await stepClockTemporarily(harness, YEAR, 3000, () => harness.engine.cron.add({ ...hourlyJob, schedule }));
  await advanceTime(harness, DAY_MS);
  expect(harness.listRequests("turn")).toHaveLength(1);
});

test("heartbeats continue after one ran a year ahead", async () => {
  const harness = await createHarness({ config: { agents: { defaults: { heartbeat: { every: "30m" } } } } });
  await stepClockTemporarily(harness, YEAR, MINUTE_MS);
  await advanceTime(harness, MINUTE_MS);
  expect(harness.listRequests("turn")).toHaveLength(1);
  await advanceTime(harness, 31 * MINUTE_MS);
  expect(harness.listRequests("turn")).toHaveLength(2);
});

test("maintenance removes sessions only after a forward step has lasted", async () => {
  const harness = await createHarness({ config: { session: { maintenance: { mode: "enforce" } } } });
  const { key } = await harness.receive({ senderId: "7", chatId: "7", text: "Hello." });
  const triggerSweep = () => harness.sendAndWait("Hello.").then(() => advanceTime(harness, 1000));
  await advanceTime(harness, 1000);
  harness.clock.step(YEAR);
  await triggerSweep();
  expect(await harness.storage.getRow(key)).toBeDefined();
  await advanceTime(harness, 10 * MINUTE_MS);
  await triggerSweep();
  expect(await harness.storage.getRow(key)).toBeUndefined();
});

test("a forward step expires no record", async () => {
  const harness = await createHarness();
  const createRecord = (id, expiresAt) => ({ kind: "seen", key: MAIN_KEY, id, value: true, expiresAt });
  await harness.storage.records.change({
    put: [createRecord("expired", NOON + 1), createRecord("live", NOON + DAY_MS)],
  });
  harness.clock.advance(2 * HOUR_MS);
  harness.clock.step(YEAR);
  const listIds = async () => (await harness.storage.records.list("seen", MAIN_KEY)).map(({ id }) => id);
  await vi.waitFor(async () => expect(await listIds()).toEqual(["live"]), { timeout: 5000 });
});
