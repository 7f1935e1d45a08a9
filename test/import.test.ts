import { spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, existsSync, readdirSync, readFileSync, statSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { FakeClock } from "../src/testing/fake-clock.ts";
import { createCliState } from "./support/cli-state.ts";
import { createHarness, getPromptText, MAIN_KEY, SESSIONS_DIRECTORY } from "./support/harness.ts";
import { createChatLines, createFileState } from "./support/openclaw-state.ts";
import { CLI_PATH, createEnvironment, runCli } from "./support/processes.ts";
import { createTempDirectory } from "./support/scratch.ts";
import { DATA_TITLE_SUFFIX, getDataPath, isDataMissing } from "./support/test-data.ts";

const listModificationTimes = (directory) =>
  ["", ...readdirSync(directory, { recursive: true })].map(
    (name) => `${name} ${statSync(join(directory, name)).mtimeMs}`,
  );

test.skipIf(isDataMissing).each(["openclaw-2026.5", "openclaw-2026.9"])(
  `%s is imported without modifying the source, and continues from its summary${DATA_TITLE_SUFFIX}`,
  async (name) => {
    const [source, directory] = [createTempDirectory(), createTempDirectory()];
    cpSync(getDataPath(name), source, { recursive: true });
    const timesBefore = listModificationTimes(source);
    const report = JSON.parse((await runCli(["import", source, "--json"], createEnvironment(directory))).stdout);
    expect(report).toMatchObject({ sessions: 3, archives: 1, files: 2, jobs: 1, configWritten: true });
    expect(listModificationTimes(source)).toEqual(timesBefore);

    const { sendAndWait, getLastRequest } = await createHarness({ dir: directory, clock: new FakeClock(Date.now()) });
    await sendAndWait("And now?");
    expect(getPromptText(getLastRequest())).toMatch(/Keep notes short.*Thanks, that is all/s);
    expect(getPromptText(getLastRequest())).not.toContain("will be archived");
    expect((await sendAndWait("/history")).text).toContain("This conversation will be");
  },
);

test("a dry run and a rejected path create no state directory, and print no secret or external file", async () => {
  const outsideDirectory = createTempDirectory({ "x.jsonl": createChatLines("x", "private").join("\n") });
  const source = createFileState(
    { [MAIN_KEY]: {} },
    { "openclaw.json": '{gateway: {auth: {token: "s3cret", password: "s3cret"}}}', "workspace/a.md": "a" },
  );
  symlinkSync(join(outsideDirectory, "x.jsonl"), join(source, SESSIONS_DIRECTORY, "x.jsonl"));
  symlinkSync(outsideDirectory, join(source, "workspace/out"));
  const directory = join(createTempDirectory(), "state");
  const [dryRunResult, rejectedResult] = await Promise.all([
    runCli(["import", source, "--dry-run"], createEnvironment(directory)),
    runCli(["import", join(source, "workspace")], createEnvironment(directory)),
  ]);
  expect(dryRunResult).toMatchObject({ code: 0, stderr: "" });
  expect(dryRunResult.stdout).toMatch(
    /^Would import 1 session, 1 workspace file and the config.*gateway.auth.password/s,
  );
  expect(dryRunResult.stdout).not.toContain("s3cret");
  expect(rejectedResult).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("is not an OpenClaw state directory"),
  });
  expect(existsSync(directory)).toBe(false);
});

test("a second import completes one that was killed", async () => {
  const keys = Array.from({ length: 600 }, (_, index) => [`agent:main:telegram:direct:${index}`, { label: "kept" }]);
  const source = createFileState(Object.fromEntries(keys));
  const { dir: directory, env, json } = createCliState();
  const sessionsDirectory = join(directory, SESSIONS_DIRECTORY);
  const child = spawn(process.execPath, [CLI_PATH, "import", source], { env });
  const exitPromise = once(child, "exit");
  while (child.exitCode === null && !existsSync(join(sessionsDirectory, "s20.jsonl"))) await sleep(1);
  child.kill("SIGKILL");
  await exitPromise;

  const { sessions, alreadyThere } = await json("import", source);
  expect(sessions + alreadyThere).toBe(600);
  expect(readdirSync(sessionsDirectory)).toHaveLength(601);
  const rows = Object.values(JSON.parse(readFileSync(join(sessionsDirectory, "sessions.json"), "utf8")));
  const isComplete = ({ label, sessionFile }) =>
    label === "kept" && readFileSync(sessionFile, "utf8").includes("said in");
  expect(rows.filter(isComplete)).toHaveLength(600);
});
