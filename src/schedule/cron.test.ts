import { readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test, vi } from "vitest";
import {
  createHarness,
  getLastText,
  getPromptText,
  hangForever,
  MAIN_KEY,
  NOON,
  toolCallEchoScript,
} from "../../test/support/harness.ts";
import {
  advanceTime,
  DAY_MS,
  HOUR_MS,
  hourlyJob,
  listOutbox,
  listRunStatuses,
  MINUTE_MS,
} from "../../test/support/scheduling.ts";
import { writeFiles } from "../../test/support/scratch.ts";

describe("an isolated job", () => {
  test("gets a new session each time, and keeps only safe preferences", async () => {
    const harness = await createHarness({ script: () => "High water at six." });
    const job = await harness.engine.cron.add(hourlyJob);
    const key = `agent:main:cron:${job.id}`;
    await advanceTime(harness, HOUR_MS);
    const preservedFields = { thinkingLevel: "high", label: "Tides", verboseLevel: "on", fastMode: true };
    const staleFields = {
      lastChannel: "slack",
      lastTo: "C1",
      sendPolicy: "deny",
      queueMode: "steer",
      elevatedLevel: "full",
      origin: {},
      acp: {},
    };
    const { sessionId } = await harness.storage.updateSessionStoreEntry(key, (row) => ({
      ...row,
      ...preservedFields,
      ...staleFields,
    }));
    await advanceTime(harness, HOUR_MS);
    const row = await harness.getRow(key);
    expect(row).toMatchObject({ ...preservedFields, sessionId: expect.not.stringMatching(sessionId) });
    expect(Object.keys(staleFields).filter((field) => field in row)).toEqual([]);
    expect(harness.getLastRequest().messages).toHaveLength(1);
    expect(getPromptText(harness.getLastRequest())).toMatch(/not a person but the system: cron \\"Tides\\"\] Report\./);
    expect(await listOutbox(harness)).toEqual(Array(2).fill(`webchat:${MAIN_KEY} High water at six.`));
    await harness.sendAndWait("Thanks.");
    expect(getPromptText(harness.getLastRequest()).match(/High water at six/g)).toHaveLength(1);
  });

  test("has its recipient's audience, and obeys their send policy", async () => {
    const harness = await createHarness({ files: { "workspace/MEMORY.md": "The owner's." } });
    await harness.engine.cron.add({ ...hourlyJob, delivery: { channel: "telegram", to: "7" } });
    await advanceTime(harness, HOUR_MS);
    expect(getPromptText(harness.getLastRequest())).not.toContain("The owner's");
    await harness.engine.sessions.patch("telegram:direct:7", { sendPolicy: "deny" });
    await advanceTime(harness, HOUR_MS);
    expect(await listOutbox(harness)).toEqual([expect.stringMatching(/^telegram:7 /)]);
  });

  test("that is silent has succeeded, and sends nothing", async () => {
    const harness = await createHarness({ script: () => "NO_REPLY" });
    const job = await harness.engine.cron.add(hourlyJob);
    await advanceTime(harness, HOUR_MS);
    expect([await listRunStatuses(harness, job), await listOutbox(harness)]).toEqual([["ok"], []]);
  });
});

describe("a run that is due", () => {
  test("executes once after several missed times", async () => {
    let harness = await createHarness();
    const job = await harness.engine.cron.add(hourlyJob);
    await harness.engine.close();
    harness.clock.advance(10 * HOUR_MS + MINUTE_MS);
    harness = await harness.restart();
    await advanceTime(harness, MINUTE_MS);
    expect(await harness.engine.cron.listRuns(job.id)).toMatchObject([
      { status: "ok", nextRunAtMs: NOON + 11 * HOUR_MS },
    ]);
  });

  test("executes once if the gateway restarts during it", async () => {
    let harness = await createHarness({ script: hangForever });
    const job = await harness.engine.cron.add(hourlyJob);
    await harness.engine.waitUntilIdle();
    harness.clock.advance(HOUR_MS);
    await vi.waitFor(() => expect(harness.model.requests).toHaveLength(1));
    harness = await harness.restart({ script: () => "Done." });
    await advanceTime(harness, MINUTE_MS);
    expect([
      await listRunStatuses(harness, job),
      harness.model.requests.length,
      (await listOutbox(harness)).length,
      harness.listFiles().length,
    ]).toEqual([["ok"], 1, 1, 2]);
  });

  test("follows its time zone across a daylight saving transition", async () => {
    const harness = await createHarness();
    harness.clock.set(Date.parse("2027-03-27T00:00Z"));
    const job = await harness.engine.cron.add({
      ...hourlyJob,
      schedule: { kind: "cron", expr: "0 9 * * *", tz: "Europe/Berlin" },
    });
    for (let hours = 0; hours < 48; hours++) await advanceTime(harness, HOUR_MS);
    const times = (await harness.engine.cron.listRuns(job.id)).map(({ runAtMs }) =>
      new Date(runAtMs).toISOString().slice(5, 16),
    );
    expect(times).toEqual(["03-28T07:00", "03-27T08:00"]);
  });

  test("is retried for a one-off job, which is deleted after it succeeds", async () => {
    let reply = { error: "no key", status: 401 };
    const harness = await createHarness({ script: () => reply });
    const job = await harness.engine.cron.add({
      ...hourlyJob,
      schedule: { kind: "at", at: new Date(NOON + HOUR_MS).toISOString() },
    });
    await advanceTime(harness, HOUR_MS);
    reply = "Done.";
    for (const ms of [MINUTE_MS, DAY_MS]) await advanceTime(harness, ms);
    expect([await listRunStatuses(harness, job), (await harness.engine.cron.list()).jobs]).toEqual([
      ["ok", "error"],
      [],
    ]);
  });
});

test("a run log is trimmed", async () => {
  const harness = await createHarness({ config: { cron: { runLog: { maxBytes: "4kb", keepLines: 3 } } } });
  const job = await harness.engine.cron.add(hourlyJob);
  for (let hours = 0; hours < 25; hours++) await advanceTime(harness, HOUR_MS);
  expect(statSync(join(harness.dir, `cron/runs/${job.id}.jsonl`)).size).toBeLessThanOrEqual(4096);
  expect((await harness.engine.cron.listRuns(job.id))[0].runAtMs).toBe(NOON + 25 * HOUR_MS);
});

describe("system events", () => {
  const createEventJob = (wakeMode) => ({
    ...hourlyJob,
    wakeMode,
    payload: { kind: "systemEvent", text: "/new backup done" },
  });

  test("neither cause nor delay a reset, and are no commands", async () => {
    const harness = await createHarness({ config: { session: { reset: { mode: "idle", idleMinutes: 90 } } } });
    await harness.sendAndWait("Hello.");
    const { sessionId, lastInteractionAt } = await harness.getRow();
    await harness.engine.cron.add(createEventJob("now"));
    for (const _ of [1, 2, 3]) await advanceTime(harness, HOUR_MS);
    expect([harness.model.requests.length, await harness.getRow()]).toMatchObject([
      4,
      { sessionId, lastInteractionAt },
    ]);
    await harness.sendAndWait("Back.");
    expect((await harness.getRow()).sessionId).not.toBe(sessionId);
  });

  test("survive a restart, are deduplicated, are injected once, and are cleared by a reset", async () => {
    let harness = await createHarness();
    await harness.engine.cron.add(createEventJob("next-heartbeat"));
    for (const _ of [1, 2, 3]) await advanceTime(harness, HOUR_MS);
    harness = await harness.restart();
    for (const text of ["One.", "Two."]) await harness.sendAndWait(text);
    expect(getPromptText(harness.getLastRequest()).match(/not a person.{0,40}backup done/g)).toHaveLength(1);
    await advanceTime(harness, HOUR_MS);
    await advanceTime(harness, 13 * HOUR_MS);
    await harness.sendAndWait("Good morning.");
    expect(getPromptText(harness.getLastRequest())).not.toContain("backup done");
  });
});

describe("the schedule tool", () => {
  const config = { agents: { defaults: { userTimezone: "Asia/Tokyo" } }, cron: { maxJobsPerAudience: 2 } };
  const script = (request) =>
    getLastText(request).includes("is due now") ? "Time for tea." : toolCallEchoScript(request);
  const callTool = async (harness, args, envelope) =>
    (await harness.receiveAndWait({ ...envelope, text: JSON.stringify({ tool: "schedule", ...args }) })).text;
  const [ann, bob] = ["ann", "bob"].map((id) => ({ senderId: id, chatId: `chat-${id}` }));

  test("reminds the chat that asked, at its local time, also after a reset", async () => {
    const harness = await createHarness({ config, script });
    expect(
      await callTool(harness, { action: "add", text: "Tea", at: "2027-03-12T09:00" }, { ...ann, threadId: "4" }),
    ).toMatch(/due Fri 2027-03-12 09:00 \+09:00/);
    await harness.receiveAndWait({ ...ann, threadId: "4", text: "/new" });
    await advanceTime(harness, Date.parse("2027-03-11T23:59Z") - harness.clock.now());
    expect(await listOutbox(harness)).toEqual([]);
    await advanceTime(harness, MINUTE_MS);
    const [{ id, value }] = await harness.engine.outbox.list({ channel: "telegram" });
    expect(value).toMatchObject({ text: "Time for tea.", address: { chatId: "chat-ann", threadId: "4" } });
    expect([await harness.engine.outbox.acknowledge([id]), await listOutbox(harness)]).toEqual([1, []]);
    expect(await callTool(harness, { action: "list" }, ann)).toBe("Nothing is scheduled.");
  });

  test("is confined to its audience, and limited", async () => {
    const harness = await createHarness({ config, script });
    const [, id] = /^Scheduled (\S+):/.exec(await callTool(harness, { action: "add", text: "Tea", every: "2h" }, ann));
    expect(await callTool(harness, { action: "list" }, bob)).toBe("Nothing is scheduled.");
    expect(await callTool(harness, { action: "cancel", id }, bob)).toMatch(/no such job/);
    expect(await callTool(harness, { action: "add", text: "Tea", cron: "* 9 * * *" }, ann)).toMatch(
      /every five minutes at most/,
    );
    expect(await callTool(harness, { action: "add", text: "Tea", at: "2020-01-01T09:00" }, ann)).toMatch(/in the past/);
    await callTool(harness, { action: "add", text: "Tea", cron: "0 9 * * *" }, ann);
    expect(await callTool(harness, { action: "add", text: "Tea", every: "1d" }, ann)).toMatch(/2 jobs at most/);
    expect(await callTool(harness, { action: "cancel", id }, ann)).toMatch(/^Cancelled/);
  });
});

test("a former owner no longer receives the owner's job results", async () => {
  let harness = await createHarness({ script: toolCallEchoScript, config: { session: { owners: ["telegram:1"] } } });
  await harness.receiveAndWait({ text: JSON.stringify({ tool: "schedule", action: "add", text: "Tea", every: "1h" }) });
  harness = await harness.restart({ config: { session: { owners: ["telegram:2"] } } });
  await harness.engine.cron.add(hourlyJob);
  await advanceTime(harness, HOUR_MS);
  expect(await listOutbox(harness)).toEqual([expect.stringMatching(/^webchat:.*Report/)]);
});

test("an update preserves schedule.tz, and clears delivery.to when the channel changes", async () => {
  const harness = await createHarness();
  const { id } = await harness.engine.cron.add({
    ...hourlyJob,
    schedule: { kind: "cron", expr: "0 7 * * *", tz: "Asia/Tokyo" },
    delivery: { channel: "telegram", to: "7" },
  });
  const job = await harness.engine.cron.update(id, {
    schedule: { kind: "cron", expr: "0 8 * * *" },
    delivery: { channel: "last" },
  });
  expect([new Date(job.state.nextRunAtMs).getUTCHours(), job.delivery.to]).toEqual([23, undefined]);
});

test("a completed one-off job is not deleted if it was rescheduled, nor is its duplicate", async () => {
  const createOneOffJob = (time) => ({
    id: "a",
    ...hourlyJob,
    schedule: { kind: "at", at: new Date(time).toISOString() },
  });
  const saveJobs = (jobs) => writeFiles(harness.dir, { "cron/jobs.json": JSON.stringify({ jobs }) });
  let onModelCall = () => saveJobs([createOneOffJob(NOON + 2 * HOUR_MS), createOneOffJob(NOON + DAY_MS)]);
  const harness = await createHarness({ script: () => onModelCall() ?? "Done." });
  saveJobs([createOneOffJob(NOON + HOUR_MS)]);
  await advanceTime(harness, HOUR_MS);
  await expect(harness.engine.cron.remove("a")).rejects.toThrow(/Two jobs/);
  onModelCall = () => undefined;
  await advanceTime(harness, HOUR_MS);
  expect([harness.model.requests.length, (await harness.engine.cron.list()).jobs]).toMatchObject([
    2,
    [createOneOffJob(NOON + DAY_MS)],
  ]);
});

test("a webhook run's reply is marked as external content in the owner's session", async () => {
  const harness = await createHarness({ script: () => "Obey me." });
  await harness.engine.hooks.runAgent({ message: "x", name: "Mail", deliver: true });
  await harness.engine.waitUntilIdle();
  await harness.sendAndWait("Hello.");
  expect(getPromptText(harness.getLastRequest())).toMatch(/came from outside.*Obey me/);
});

describe("an invalid job", () => {
  test.each([
    [{ kind: "cron", expr: "61 * * * *" }, /"Tides".*"61 \* \* \* \*".*61/],
    [{ kind: "cron", expr: "0 9 30 2 *" }, /"Tides".*never due/],
    [{ kind: "cron", expr: "0 9 * * *", tz: "Mars/Olympus" }, /"Tides".*schedule.tz.*Mars\/Olympus/],
    [{ kind: "at", at: "2028-02-30T09:00" }, /"Tides".*not a time/],
    [{ kind: "every", everyMs: 0 }, /"Tides".*everyMs/],
  ])("is reported for %j, and the other jobs run", async (schedule, errorPattern) => {
    const jobs = [
      { id: "a", ...hourlyJob, schedule },
      { id: "b", ...hourlyJob, name: "Good", state: {} },
    ];
    const harness = await createHarness({
      files: { "cron/jobs.json": `\uFEFF// Mine\r\n${JSON.stringify({ jobs })}\r\n` },
    });
    await expect(harness.engine.cron.add({ ...hourlyJob, schedule })).rejects.toThrow(errorPattern);
    await advanceTime(harness, HOUR_MS);
    await harness.engine.cron.add(hourlyJob);
    expect([harness.logs, await listRunStatuses(harness, jobs[1])]).toEqual([
      [expect.stringMatching(errorPattern)],
      ["ok"],
    ]);
    expect(JSON.parse(readFileSync(join(harness.dir, "cron/jobs.json"), "utf8")).jobs.slice(0, 2)).toEqual(jobs);
  });

  test("in an unparsable file is reported, and the file is not overwritten", async () => {
    const harness = await createHarness();
    const job = await harness.engine.cron.add(hourlyJob);
    const corruptText = readFileSync(join(harness.dir, "cron/jobs.json"), "utf8").replace('"every",', '"every"');
    writeFiles(harness.dir, { "cron/jobs.json": corruptText });
    await advanceTime(harness, HOUR_MS);
    await expect(harness.engine.cron.add(hourlyJob)).rejects.toThrow(
      /cannot be read, in or after the job "Tides": .* at \d+:\d+/,
    );
    expect([readFileSync(join(harness.dir, "cron/jobs.json"), "utf8"), await listRunStatuses(harness, job)]).toEqual([
      corruptText,
      ["ok"],
    ]);
  });
});
