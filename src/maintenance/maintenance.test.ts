import { readdirSync, readFileSync, statSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { expect, test, vi } from "vitest";
import {
  createHarness,
  getLastText,
  hangForever,
  MAIN_KEY,
  NOON,
  repeatWord,
  SESSIONS_DIRECTORY,
} from "../../test/support/harness.ts";
import { toJsonl } from "../../test/support/jsonl.ts";
import { createTempDirectory } from "../../test/support/scratch.ts";

const [HOUR, DAY] = [3_600_000, 86_400_000];
const formatArchiveTime = (days) => new Date(NOON - days * DAY).toISOString().replaceAll(":", "-");
const createTranscript = (id, bytes = 0) => toJsonl([{ type: "session", version: 3, id }]) + "\n".repeat(bytes);
const advanceTime = async (harness, ms) => {
  await harness.engine.waitUntilIdle();
  harness.clock.advance(ms);
  await harness.engine.waitUntilIdle();
};
const listKeys = async (harness) => (await harness.storage.listRows({ limit: -1 })).rows.map(({ key }) => key).sort();

/** Sessions are `[key, days old, bytes]`, and other files `[name, days old, content]`. */
function createState(sessions, otherFiles = []) {
  const rows = sessions.map(([key, days], index) => [
    `agent:main:${key}`,
    { sessionId: `s${index}`, updatedAt: NOON - days * DAY },
  ]);
  const files = [
    ...sessions.map(([, days, bytes], index) => [`s${index}.jsonl`, days, createTranscript(`s${index}`, bytes)]),
    ...otherFiles,
  ];
  const stateDirectory = createTempDirectory(
    Object.fromEntries(
      [["sessions.json", 0, JSON.stringify(Object.fromEntries(rows))], ...files].map(([name, , text]) => [
        `${SESSIONS_DIRECTORY}/${name}`,
        text,
      ]),
    ),
  );
  for (const [name, days] of files)
    utimesSync(join(stateDirectory, SESSIONS_DIRECTORY, name), 0, (NOON - days * DAY) / 1000);
  return stateDirectory;
}
const openHarness = (stateDirectory, maintenance, overrides) =>
  createHarness({ dir: stateDirectory, config: { session: { maintenance, reset: { mode: "off" } } }, ...overrides });

test("a dry run lists exactly what a real run removes, and nothing protected is removed", async () => {
  const [days, bytes] = [fc.nat(60), fc.nat(3000)];
  const keyTemplates = [
    "telegram:direct:#",
    "hook:#",
    "subagent:#",
    "cron:j:run:#",
    "trip-#",
    "slack:group:#",
    "slack:channel:#",
    "telegram:direct:1:thread:#",
  ];
  const fileNameTemplates = [
    "o#.jsonl",
    `r#.jsonl.reset.@`,
    `d#.jsonl.deleted.@`,
    "s#.trajectory.jsonl",
    "s#.checkpoint.6f1c2a44-0000-4000-8000-00000000000a.jsonl",
    "mine#.txt",
    "mine#.jsonl",
  ];
  const createOptionalArbitrary = (value) => fc.option(value, { nil: undefined });
  const policy = fc.record({
    pruneAfter: days,
    maxEntries: fc.integer({ min: 1, max: 12 }),
    resetArchiveRetention: createOptionalArbitrary(fc.oneof(days, fc.constant(false))),
    maxDiskBytes: createOptionalArbitrary(fc.nat(30_000)),
  });
  const createItemsArbitrary = (items) =>
    fc.array(fc.tuple(fc.constantFrom(...items), days, bytes), { maxLength: 12, size: "max" });
  await fc.assert(
    fc.asyncProperty(
      createItemsArbitrary(keyTemplates),
      createItemsArbitrary(fileNameTemplates),
      policy,
      async (sessions, files, settings) => {
        const stateDirectory = createState(
          [
            ["main", 50],
            ["running", 50],
            ...sessions.map(([kind, ...rest], index) => [kind.replace("#", index), ...rest]),
          ],
          files.map(([name, age, size], index) => [
            name.replace("#", index).replace("@", formatArchiveTime(age)),
            age,
            name.startsWith("mine") ? "{}\n" : createTranscript("x", size),
          ]),
        );
        const harness = await openHarness(stateDirectory, settings, { script: hangForever });
        await harness.send("Hello.", "running");
        await vi.waitFor(() => expect(harness.model.requests).toHaveLength(1), { interval: 1 });
        const namesBefore = [...(await listKeys(harness)), ...harness.listFiles()];
        const dryRunReport = await harness.engine.maintenance.cleanup("main", { dryRun: true, enforce: true });
        expect([...(await listKeys(harness)), ...harness.listFiles()]).toEqual(namesBefore);
        const appliedReport = await harness.engine.maintenance.cleanup("main", { enforce: true });
        const namesAfter = [...(await listKeys(harness)), ...harness.listFiles()];
        const removedNames = namesBefore.filter((name) => !namesAfter.includes(name)).sort();
        expect([dryRunReport, appliedReport].map(({ removals }) => removals.map(({ name }) => name).sort())).toEqual([
          removedNames,
          removedNames,
        ]);
        expect(removedNames.filter((name) => /:main$|running|slack|thread|^mine/.test(name))).toEqual([]);
        const storedRows = JSON.parse(readFileSync(harness.storePath, "utf8"));
        expect(Object.keys(storedRows).sort()).toEqual(await listKeys(harness));
        expect(harness.listFiles()).toEqual(
          expect.arrayContaining(Object.values(storedRows).map(({ sessionId }) => `${sessionId}.jsonl`)),
        );
        if (appliedReport.unmet.length === 0) expect(appliedReport.afterCount).toBeLessThanOrEqual(settings.maxEntries);
        await harness.engine.close();
      },
    ),
    { numRuns: 40 },
  );
}, 60_000);

test("a pruned transcript is archived, and only later deleted", async () => {
  const harness = await openHarness(
    createState(
      [
        ["trip", 31],
        ["new", 1],
      ],
      [["orphan.jsonl", 31, createTranscript("o")]],
    ),
    {},
  );
  await harness.engine.maintenance.cleanup("main", { enforce: true });
  expect(harness.listFiles()).toEqual([`s0.jsonl.deleted.${formatArchiveTime(0)}`, "s1.jsonl", "sessions.json"]);
  harness.clock.advance(31 * DAY);
  await harness.engine.maintenance.cleanup("main", { enforce: true, activeKey: "agent:main:new" });
  expect(harness.listFiles()).toEqual(["s1.jsonl", "sessions.json"]);
});

test("the disk budget removes archives, then system sessions, then user sessions, down to highWaterBytes", async () => {
  const sessions = [
    ["old", 9, 10_000],
    ["hook:1", 1, 10_000],
    ["young", 2, 10_000],
    ["slack:group:1", 20, 10_000],
  ];
  const harness = await openHarness(
    createState(sessions, [[`a.jsonl.reset.${formatArchiveTime(0)}`, 0, createTranscript("a", 10_000)]]),
    {
      maxDiskBytes: 50_000,
      highWaterBytes: 25_000,
    },
  );
  const { removals } = await harness.engine.maintenance.cleanup("main", { enforce: true });
  expect(removals.filter(({ action }) => action === "removed").map(({ name }) => name)).toEqual([
    "agent:main:hook:1",
    "agent:main:old",
  ]);
  expect(harness.listFiles()).toEqual(["s2.jsonl", "s3.jsonl", "sessions.json"]);
});

test("a limit that cannot be met because of protected sessions is reported", async () => {
  const harness = await openHarness(createState([1, 2, 3].map((id) => [`slack:channel:${id}`, 90])), { maxEntries: 2 });
  expect(await harness.engine.maintenance.cleanup("main", { enforce: true })).toMatchObject({
    afterCount: 3,
    unmet: [expect.stringMatching(/3 sessions are protected/)],
  });
});

test("only a write triggers a sweep, warn mode logs once, and capping is batched", async () => {
  const stateDirectory = createState(Array.from({ length: 60 }, (_, index) => [`hook:${index}`, 1]));
  let harness = await openHarness(stateDirectory, { maxEntries: 5 });
  for (const _ of [1, 2]) await harness.sendAndWait("Hello.").then(() => advanceTime(harness, HOUR));
  expect([harness.logs, harness.engine.maintenance.warnings]).toEqual(
    Array(2).fill([expect.stringMatching(/would remove 56 sessions/)]),
  );
  await harness.engine.close();
  harness = await openHarness(stateDirectory, { mode: "enforce", maxEntries: 5 });
  await advanceTime(harness, HOUR);
  expect(await listKeys(harness)).toHaveLength(61);
  await harness.engine.close();
  harness = await openHarness(stateDirectory, { mode: "enforce", maxEntries: 50 });
  const counts = [];
  for (let index = 0; index < 16; index++)
    counts.push(
      await harness
        .sendAndWait("Hello.", `hook:new${index}`)
        .then(() => advanceTime(harness, 1000))
        .then(() => listKeys(harness))
        .then(({ length }) => length),
    );
  expect(counts.slice(-4)).toEqual([74, 75, 50, 51]);
});

test("the predecessors of a retained session are kept, and a deleted archive is removed from the search index", async () => {
  const harness = await createHarness({
    config: { agents: { defaults: { compaction: { truncateAfterCompaction: true } } } },
  });
  for (const text of ["apple", "/new", "birch", repeatWord(2000), "/compact", "/new", "/resume"])
    await harness.sendAndWait(text);
  const countHits = async () =>
    (await harness.engine.sessions.search({ query: "apple birch", roles: ["user"], limit: 9, waitMs: 20_000 })).hits
      .length;
  expect(await countHits()).toBe(2);
  await advanceTime(harness, 400 * DAY);
  await harness.engine.maintenance.cleanup("main", { enforce: true });
  expect([await countHits(), (await harness.readHistory())[0]]).toEqual([1, "user: birch"]);
});

test.each(["warn", "enforce"])(
  "in %s mode, the storage use of frequent jobs is bounded and user sessions are kept",
  async (mode) => {
    const config = {
      session: { maintenance: { mode, maxEntries: 10 } },
      cron: { sessionRetention: "6h", runLog: { maxBytes: "4kb" } },
    };
    const harness = await createHarness({
      config,
      script: (request) => (getLastText(request).startsWith("Check") ? "NO_REPLY" : "ok"),
    });
    for (const name of "abc")
      await harness.engine.cron.add({
        name,
        schedule: { kind: "every", everyMs: HOUR },
        payload: { kind: "agentTurn", message: "Check." },
      });
    await harness.sendAndWait("Hello.");
    await harness.receiveAndWait({ text: "Hello." });
    const sizes = [];
    for (let hours = 1; hours <= 48; hours++) {
      await advanceTime(harness, HOUR - 10_000);
      await advanceTime(harness, 10_000);
      const logs = readdirSync(join(harness.dir, "cron/runs")).map(
        (name) => statSync(join(harness.dir, "cron/runs", name)).size,
      );
      // sessions.json is written in the background, so its temporary file may exist at any moment.
      const fileCount = harness.listFiles().filter((name) => name !== "sessions.json.tmp").length;
      if (hours % 24 === 0) sizes.push([await listKeys(harness), fileCount, Math.max(...logs) <= 4096]);
    }
    expect(sizes[1]).toEqual(sizes[0]);
    expect(sizes[1]).toEqual([
      expect.arrayContaining([MAIN_KEY, "agent:main:telegram:direct:1"]),
      expect.toSatisfy((count) => count <= 30),
      true,
    ]);
  },
);

test("the transcript of an unreadable row is not treated as an orphan", async () => {
  const stateDirectory = createState([
    ["slack:group:1", 90],
    ["trip", 1],
  ]);
  const path = join(stateDirectory, SESSIONS_DIRECTORY, "sessions.json");
  writeFileSync(path, readFileSync(path, "utf8").replace("agent:main:slack", "agent:typo:slack"));
  const harness = await openHarness(stateDirectory, {});
  expect((await harness.engine.maintenance.cleanup("main", { enforce: true })).removals).toEqual([]);
});
