import { describe, expect, test, vi } from "vitest";
import { createHarness, NOON } from "../../test/support/harness.ts";
import { advanceTime, DAY_MS, HOUR_MS, hourlyJob, listOutbox } from "../../test/support/scheduling.ts";
import { TidemarkError } from "../platform/error.ts";

describe("a job that fails", () => {
  const oneOffJob = { ...hourlyJob, schedule: { kind: "at", at: new Date(NOON + HOUR_MS).toISOString() } };
  const failingScript = () => ({ error: "no key", status: 401 });
  const session = { owners: ["telegram:1"] };

  test.each([
    [{}, 4],
    [{ maxAttempts: 0 }, 1],
    [{ maxAttempts: 5, backoffMs: [0, "1m"] }, 6],
    [{ backoffMs: ["1d"] }, 1],
    [{ retryOn: ["rate_limit", "network"] }, 1],
  ])("is retried according to %j if it is a one-off job", async (retry, attemptCount) => {
    const harness = await createHarness({ config: { cron: { retry } }, script: failingScript });
    await harness.engine.cron.add(oneOffJob);
    for (let hours = 0; hours < 8; hours++) await advanceTime(harness, HOUR_MS);
    expect([harness.model.requests.length, await listOutbox(harness)]).toEqual([attemptCount, []]);
  });

  test.each([
    ["rate_limit", { error: "Slow down", status: 429 }],
    ["overloaded", { error: '529 {"type":"overloaded_error"}', status: 529 }],
    ["network", { error: "Connection error." }],
    ["timeout", { error: "The request timed out: nothing came for 300 s." }],
    ["server_error", { error: "502 Bad Gateway", status: 502 }],
  ])("with %s is retried if retryOn includes that category", async (kind, reply) => {
    const harness = await createHarness({
      config: { cron: { retry: { retryOn: [kind] } } },
      script: () => ({ ...reply, retryAfterMs: DAY_MS }),
    });
    const job = await harness.engine.cron.add(oneOffJob);
    await advanceTime(harness, HOUR_MS);
    expect(await harness.engine.cron.listRuns(job.id)).toMatchObject([
      { status: "error", nextRunAtMs: NOON + HOUR_MS + 30_000 },
    ]);
  });

  test("only to read its outcome from storage is not run again", async () => {
    const harness = await createHarness();
    await harness.engine.cron.add(oneOffJob);
    vi.spyOn(harness.storage, "getOutcome").mockRejectedValueOnce(new TidemarkError("storage_failed", "Cannot read."));
    for (let hours = 0; hours < 3; hours++) await advanceTime(harness, HOUR_MS);
    expect([harness.model.requests.length, (await harness.engine.cron.list()).jobs]).toEqual([1, []]);
  });

  test("is reported without its name if it belongs to another user", async () => {
    const harness = await createHarness({ script: failingScript });
    const { id } = await harness.engine.cron.add({
      ...hourlyJob,
      delivery: { channel: "telegram", to: "7" },
      failureAlert: { after: 1 },
    });
    await advanceTime(harness, HOUR_MS);
    expect(await listOutbox(harness)).toEqual([expect.stringMatching(`^webchat:.*The job ${id} failed: .*no key`)]);
  });

  test("is reported after consecutive failures, with a cooldown that survives a restart", async () => {
    const config = { session, cron: { failureAlert: { enabled: true, cooldownMs: "3h" } } };
    let harness = await createHarness({ config, script: failingScript });
    await harness.receiveAndWait({ text: "Hello." });
    await harness.engine.cron.add(hourlyJob);
    await harness.engine.cron.add({ ...hourlyJob, failureAlert: false });
    for (const _ of [1, 2, 3]) await advanceTime(harness, HOUR_MS);
    harness = await harness.restart();
    for (const _ of [4, 5]) await advanceTime(harness, HOUR_MS);
    expect(await listOutbox(harness)).toEqual(
      [2, 5].map((count) => expect.stringMatching(`^telegram:1 .*"Tides" failed ${count} times in a row: .*no key`)),
    );
  });

  test("permanently is reported immediately, and a group receives neither its name nor the cause", async () => {
    const cron = { retry: { maxAttempts: 0 }, failureDestination: { channel: "telegram", to: "-5" } };
    const harness = await createHarness({ config: { session, cron }, script: failingScript });
    const { id } = await harness.engine.cron.add(oneOffJob);
    await advanceTime(harness, HOUR_MS);
    expect(await listOutbox(harness)).toEqual([
      `telegram:-5 ⚠️ The job ${id} failed. tidemark cron runs has the cause.`,
    ]);
  });
});
