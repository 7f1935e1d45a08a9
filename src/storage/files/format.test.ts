import { cpSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { expect, test } from "vitest";
import { createHarness, MAIN_KEY } from "../../../test/support/harness.ts";
import { expectSampleContinues } from "../../../test/support/sample.ts";
import { createTempDirectory } from "../../../test/support/scratch.ts";
import { DIRECTORY_FORMAT } from "./format.ts";

const HOUR_MS = 3_600_000;
const listModificationTimes = (directory) =>
  ["", ...readdirSync(directory)].map((name) => `${name} ${statSync(join(directory, name)).mtimeMs}`);

test.each(Array.from({ length: DIRECTORY_FORMAT }, (_, index) => index + 1))(
  "the sample of format %i opens and continues",
  async (version) => {
    const directory = createTempDirectory();
    cpSync(`test/samples/format-${version}`, directory, { recursive: true });
    await expectSampleContinues({ dir: directory });
  },
);

test.each([
  ["directory", (directory) => writeFileSync(join(directory, "format.json"), '\uFEFF{"format": 99}\r\n')],
  [
    "journal",
    (directory) => {
      const journal = new DatabaseSync(join(directory, "journal.sqlite"));
      journal.exec("PRAGMA user_version = 99");
      journal.close();
    },
  ],
])("a newer %s format is rejected without modifying any file", async (_, setNewerFormat) => {
  const { engine, dir: directory } = await createHarness();
  await engine.close();
  expect(JSON.parse(readFileSync(join(directory, "format.json"), "utf8"))).toEqual({ format: DIRECTORY_FORMAT });
  setNewerFormat(directory);
  const initialListing = listModificationTimes(directory);
  await expect(createHarness({ dir: directory })).rejects.toThrow(/has format 99, which is newer/);
  expect(listModificationTimes(directory)).toEqual(initialListing);
});

test("a newer transcript or job file is neither read nor written, and other sessions still work", async () => {
  const jobsJson = '{"version": 2, "jobs": []}';
  let harness = await createHarness({ files: { "cron/jobs.json": jobsJson } });
  await harness.sendAndWait("hello");
  const path = (await harness.getRow()).sessionFile;
  const newerTranscript = readFileSync(path, "utf8").replace('"version":3', '"version":40');
  writeFileSync(path, newerTranscript);
  harness = await harness.restart();
  expect(await harness.sendAndWait("again")).toMatchObject({
    kind: "failed",
    error: expect.stringContaining("has format 40"),
  });
  await expect(harness.readHistory()).rejects.toThrow("has format 40");
  await expect(harness.engine.sessions.export(MAIN_KEY)).rejects.toThrow("has format 40");
  const job = {
    name: "a",
    schedule: { kind: "every", everyMs: HOUR_MS },
    payload: { kind: "agentTurn", message: "a" },
  };
  await expect(harness.engine.cron.add(job)).rejects.toThrow("has format 2");
  expect([path, join(harness.dir, "cron/jobs.json")].map((file) => readFileSync(file, "utf8"))).toEqual([
    newerTranscript,
    jobsJson,
  ]);
  expect(await harness.sendAndWait("hello", "other")).toMatchObject({ kind: "replied" });
});
