import { spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, chmodSync, existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test, vi } from "vitest";
import { createCliState } from "./support/cli-state.ts";
import { SESSIONS_DIRECTORY } from "./support/harness.ts";
import { toJsonl } from "./support/jsonl.ts";
import { CLI_PATH } from "./support/processes.ts";
import { createTempDirectory, writeFiles } from "./support/scratch.ts";

/** Sessions that were last used in 1970. */
function createExpiredStore(count, sessionsDirectory = SESSIONS_DIRECTORY) {
  const ids = Array.from({ length: count }, (_, index) => `s${index}`);
  const rows = Object.fromEntries(
    ids.map((sessionId) => [`agent:main:hook:${sessionId}`, { sessionId, updatedAt: 1 }]),
  );
  const transcripts = ids.map((id) => [
    `${sessionsDirectory}/${id}.jsonl`,
    toJsonl([{ type: "session", version: 3, id }]),
  ]);
  return { ...Object.fromEntries(transcripts), [`${sessionsDirectory}/sessions.json`]: JSON.stringify(rows) };
}

describe.each(["with a gateway", "without a gateway"])("%s", (mode) => {
  const setUpState = async (config, files = {}) => {
    const state = createCliState(config);
    writeFiles(state.dir, files);
    if (mode === "with a gateway") await state.start();
    return state;
  };

  test("a job is added, edited, run and removed", async () => {
    const { run, json } = await setUpState();
    await run([
      "cron",
      "add",
      "--name",
      "Tides",
      "--cron",
      "0 7 * * *",
      "--tz",
      "Europe/Berlin",
      "--message",
      "Report.",
    ]);
    await run(["cron", "edit", "tides", "--every", "12h", "--thinking", "low"]);
    expect((await json("cron", "list")).jobs).toMatchObject([
      { schedule: { everyMs: 43_200_000 }, payload: { message: "Report.", thinking: "low" } },
    ]);
    expect((await run(["cron", "run", "Tides"])).code).toBe(0);
    expect((await run(["cron", "runs", "Tides"])).stdout).toMatch(/ ok .*offline model/);
    expect([(await run(["chat"])).stdout, (await run(["chat"])).stdout]).toEqual([
      expect.stringMatching(/⏰.*Report/),
      "",
    ]);
    await run(["cron", "rm", "Tides"]);
    expect((await run(["cron", "list"])).stdout).toBe("No jobs.\n");
  });

  test("cleanup previews, warns and enforces", async () => {
    const { run, json } = await setUpState({}, createExpiredStore(2));
    expect((await run(["sessions", "cleanup", "--dry-run"])).stdout).toMatch(
      /removed +pruned +agent:main:hook:s0.*Would remove 2 of 2/s,
    );
    expect(await json("sessions", "cleanup")).toMatchObject({ mode: "warn", applied: false, wouldMutate: true });
    expect(await json("sessions", "cleanup", "--enforce")).toMatchObject({
      beforeCount: 2,
      afterCount: 0,
      pruned: 2,
      applied: true,
    });
    expect((await json("sessions")).count).toBe(0);
  });

  test("deleting an agent removes it from the config and archives its sessions", async () => {
    const config = `{ // Mine\n  agents: { list: [\n    { id: "main" }, // stays\n    { id: "Work" },\n  ] },\n  bindings: [{ agentId: "work", match: { channel: "slack" } }],\n}`;
    const { run, json, dir } = await setUpState({}, { "tidemark.json": config });
    await run(["chat", "--agent", "work", "-m", "hello"]);
    expect((await run(["agents", "delete", "main", "--force"])).stderr).toMatch(/default agent/);
    const { movedTo, removedBindings } = await json("agents", "delete", "work", "--force");
    expect([readdirSync(join(movedTo, "sessions")).length, removedBindings]).toEqual([2, 1]);
    expect(readFileSync(join(dir, "tidemark.json"), "utf8")).toBe(
      `{ // Mine\n  agents: { list: [\n    { id: "main" }, // stays\n  ] },\n  bindings: [],\n}`,
    );
    expect((await json("status")).sessions.count).toBe(0);
    expect((await run(["chat", "--agent", "work", "-m", "hello"])).stderr).toMatch(/no agent "work"/);
  });

  test("doctor reports problems, and --fix applies only the safe repairs", async () => {
    const config = `{ session: { /* old */ parentForkMaxTokens: 1, maintenance: { rotateBytes: "10mb" } }, agents: { defaults: { contextTokens: 4000 } } }`;
    const files = {
      ...createExpiredStore(2),
      "tidemark.json": config,
      [`${SESSIONS_DIRECTORY}/s1.jsonl.lock`]: '{"pid": 4194999}',
    };
    files[`${SESSIONS_DIRECTORY}/orphan.jsonl`] = files[`${SESSIONS_DIRECTORY}/s1.jsonl`];
    delete files[`${SESSIONS_DIRECTORY}/s1.jsonl`];
    const { run, json, dir } = await setUpState({}, files);
    const transcriptPath = join(dir, SESSIONS_DIRECTORY, "s0.jsonl");
    appendFileSync(transcriptPath, toJsonl([{ type: "custom", id: "b", parentId: "a" }]));
    chmodSync(dir, 0o755);
    const originalTranscript = readFileSync(transcriptPath);
    const unfixedProblemsPattern =
      /only 4k tokens.*without a transcript: agent:main:hook:s1.*orphan\.jsonl.*parent a of the entry b/s;
    const { stdout, code } = await run(["doctor"]);
    expect([code, stdout]).toEqual([
      1,
      expect.stringMatching(/rotateBytes.*parentForkMaxTokens.*mode 755.*stale lock/s),
    ]);
    const { backup } = await json("doctor", "--fix");
    expect([readFileSync(backup, "utf8"), readFileSync(transcriptPath)]).toEqual([config, originalTranscript]);
    expect(readFileSync(join(dir, "tidemark.json"), "utf8")).toMatch(
      /^\{ session: \{ \/\* old \*\/ +maintenance: \{ +\} \}/,
    );
    expect((await json("doctor")).findings.map(({ problem }) => problem)).toHaveLength(4);
    expect((await run(["doctor"])).stdout).toMatch(unfixedProblemsPattern);
  });
});

test("--store cleans another program's directory and rejects one that a gateway owns", async () => {
  const { run, json, start, dir } = createCliState();
  const foreignDirectory = createTempDirectory(createExpiredStore(1, "copy"));
  await start();
  await run(["chat", "-m", "hello"]);
  expect(
    await json("sessions", "cleanup", "--enforce", "--store", join(foreignDirectory, "copy/sessions.json")),
  ).toMatchObject({
    pruned: 1,
  });
  expect(readdirSync(foreignDirectory, { recursive: true }).sort()).toEqual([
    "copy",
    expect.stringContaining("s0.jsonl.deleted."),
    "copy/sessions.json",
  ]);
  writeFiles(foreignDirectory, { "copy/sessions.json": '{"torn' });
  expect(
    (await run(["sessions", "cleanup", "--enforce", "--store", join(foreignDirectory, "copy/sessions.json")])).stderr,
  ).toMatch(/was not modified/);
  await vi.waitFor(() => expect(existsSync(join(dir, SESSIONS_DIRECTORY, "sessions.json"))).toBe(true));
  expect(
    (await run(["sessions", "cleanup", "--store", join(dir, SESSIONS_DIRECTORY, "sessions.json")])).stderr,
  ).toMatch(/in use by the gateway/);
});

test("a cleanup that is killed halfway leaves no row without its transcript", async () => {
  const { env, json, dir } = createCliState({ session: { maintenance: { pruneAfter: "99999d", maxEntries: 100 } } });
  writeFiles(dir, createExpiredStore(4000));
  const sessionsDirectory = join(dir, SESSIONS_DIRECTORY);
  const child = spawn(process.execPath, [CLI_PATH, "sessions", "cleanup", "--enforce"], { env, stdio: "ignore" });
  const exitPromise = once(child, "exit");
  await vi.waitFor(() => expect(existsSync(join(sessionsDirectory, "s0.jsonl"))).toBe(false), {
    interval: 1,
    timeout: 20_000,
  });
  child.kill("SIGKILL");
  await exitPromise;
  const rows = [
    ...Object.values(JSON.parse(readFileSync(join(sessionsDirectory, "sessions.json"), "utf8"))),
    ...(await json("sessions")).sessions,
  ];
  expect(rows.map(({ sessionId }) => existsSync(join(sessionsDirectory, `${sessionId}.jsonl`)))).toEqual(
    Array(200).fill(true),
  );
});

test("webhooks require their own token, are idempotent, and are marked as external input", async () => {
  const { start, json, run } = createCliState({ hooks: { enabled: true, token: "hook-token", maxBodyBytes: 1000 } });
  const { url } = await start();
  const postJson = async (path, body, headers = {}) => {
    const response = await fetch(url + path, {
      method: "POST",
      body: JSON.stringify(body),
      headers: { authorization: "Bearer hook-token", ...headers },
    });
    return { status: response.status, ...(await response.json()) };
  };
  const rejectedRequests = [
    postJson("/hooks/wake?token=hook-token", { text: "x" }),
    postJson("/hooks/wake", { text: "x" }, { authorization: "Bearer wrong" }),
    postJson("/v1/methods/status", {}),
    postJson("/hooks/wake", { text: "x".repeat(2000) }),
    postJson("/hooks/agent", { message: " " }),
    postJson("/hooks/agent", { message: "x", sessionKey: "main" }),
  ];
  expect((await Promise.all(rejectedRequests)).map(({ status }) => status)).toEqual([400, 401, 401, 413, 400, 400]);
  const idempotencyHeaders = { "idempotency-key": "k" };
  const firstResponse = await postJson("/hooks/agent", { message: "/new Build failed" }, idempotencyHeaders);
  expect(await postJson("/hooks/agent", { message: "/new Build failed" }, idempotencyHeaders)).toEqual(firstResponse);
  expect(firstResponse.sessionKey).toMatch(/^agent:main:hook:[\da-f-]{36}$/);
  for (const mode of ["now", "now", "next-heartbeat", "next-heartbeat"])
    await postJson("/hooks/wake", { text: `Gale ${mode}`, mode }, idempotencyHeaders);
  await run(["chat", "-m", "hello"]);
  const getInputMessagesJson = async (key) =>
    JSON.stringify((await json("sessions", "show", key)).messages.filter(({ role }) => role !== "assistant"));
  expect(
    (await getInputMessagesJson(firstResponse.sessionKey)).match(/came from outside.*?Build failed/g),
  ).toHaveLength(1);
  expect((await getInputMessagesJson("main")).match(/Gale [\w-]+/g).sort()).toEqual([
    "Gale next-heartbeat",
    "Gale now",
  ]);
});
