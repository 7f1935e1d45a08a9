import "../../test/support/skip-syncs.ts";
import { expect, test, vi } from "vitest";
import { createHarness } from "../../test/support/harness.ts";
import { advanceTime, HOUR_MS, hourlyJob } from "../../test/support/scheduling.ts";

const createHarnessWithJobs = (...jobOverrides) => {
  const jobs = jobOverrides.map((fields, index) => ({ id: `job${index}`, ...hourlyJob, ...fields }));
  return createHarness({ files: { "cron/jobs.json": JSON.stringify({ jobs }) } });
};

test("a job in the file does not run with a field that would be ignored", async () => {
  const harness = await createHarnessWithJobs(
    { enabeld: false },
    { delivry: { mode: "none" } },
    { trigger: { script: "false" } },
    { scheduledToolPolicy: { version: 1, mode: "account" } },
  );
  await advanceTime(harness, HOUR_MS);
  expect(harness.model.requests).toEqual([]);
  expect((await harness.engine.cron.list()).problems).toEqual([
    expect.stringContaining('unknown key "enabeld", did you mean "enabled"?'),
    expect.stringContaining('unknown key "delivry", did you mean "delivery"?'),
    expect.stringContaining("trigger: not supported"),
    expect.stringContaining("scheduledToolPolicy: not supported"),
  ]);
});

test("a job with OpenClaw metadata runs, and an update preserves the metadata", async () => {
  const metadata = {
    ...{ state: {}, sessionKey: "agent:main:main", owner: {}, displayName: "T", lastRunStatus: "ok" },
    scheduledToolPolicy: { version: 1, mode: "trusted" },
  };
  const harness = await createHarnessWithJobs(metadata);
  await harness.engine.cron.update("job0", { name: "Ebb" });
  await advanceTime(harness, HOUR_MS);
  expect(harness.model.requests).toHaveLength(1);
  expect(JSON.parse(await harness.storage.jobs.read()).jobs).toMatchObject([{ ...metadata, name: "Ebb" }]);
});

test.each([
  [{ enabeld: false }, /did you mean "enabled"/],
  [{ delivery: { channel: "telegram", threadId: "7" } }, /delivery.to: needed with delivery.threadId/],
])("a job is not saved with %j", async (fields, errorPattern) => {
  const { engine } = await createHarnessWithJobs({});
  await expect(engine.cron.add({ ...hourlyJob, ...fields })).rejects.toThrow(errorPattern);
  await expect(engine.cron.update("job0", fields)).rejects.toThrow(errorPattern);
});

test("a one-off job that completes while it is being added leaves no state", async () => {
  const harness = await createHarness();
  const { jobs } = harness.storage;
  const change = jobs.change.bind(jobs);
  vi.spyOn(jobs, "change").mockImplementationOnce(async (edit) => {
    await change(edit);
    await advanceTime(harness, HOUR_MS);
  });
  await harness.engine.cron.add({
    ...hourlyJob,
    schedule: { kind: "at", at: new Date(harness.clock.now()).toISOString() },
  });
  await harness.engine.waitUntilIdle();
  expect([harness.model.requests.length, await harness.storage.records.list("job")]).toEqual([1, []]);
});
