import { readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test, vi } from "vitest";
import { createHarness, MAIN_KEY, NOON, SESSIONS_DIRECTORY } from "../../../../test/support/harness.ts";
import { toJsonl } from "../../../../test/support/jsonl.ts";

// Shortens the storage's polling interval, which uses an unreferenced timer, by a factor of ten.
vi.mock("node:timers/promises", async (importOriginal) => {
  const timers = await importOriginal();
  const setTimeout = (delayMs, value, options) =>
    timers.setTimeout(options?.ref === false ? delayMs / 10 : delayMs, value, options);
  return { ...timers, setTimeout };
});

const OTHER_KEY = "agent:main:other";
const readStore = (harness) => JSON.parse(readFileSync(harness.storePath, "utf8"));
const writeStore = (harness, rows) => writeFileSync(harness.storePath, JSON.stringify(rows));

/** Returns the content of sessions.json once it matches the journal. */
const waitForStoreFlush = (harness) =>
  vi.waitFor(
    async () => {
      const { rows } = await harness.storage.listRows({ limit: -1 });
      expect(readStore(harness)).toEqual(Object.fromEntries(rows.map(({ key, row }) => [key, row])));
      return readStore(harness);
    },
    { timeout: 3000, interval: 10 },
  );

async function createTwoSessions() {
  const harness = await createHarness();
  await harness.sendAndWait("one", OTHER_KEY);
  harness.clock.advance(1000);
  await harness.sendAndWait("two");
  return { harness, rows: await waitForStoreFlush(harness) };
}

test("sessions.json is flushed automatically with two-space indentation, and all files are owner-only", async () => {
  const { harness, rows } = await createTwoSessions();
  expect(readFileSync(harness.storePath, "utf8")).toBe(`${JSON.stringify(rows, null, 2)}\n`);
  for (const name of readdirSync(harness.dir, { recursive: true }))
    expect([name, statSync(join(harness.dir, name)).mode & 0o077]).toEqual([name, 0]);
});

test("a large store is written completely, including all concurrent changes", async () => {
  const harness = await createHarness();
  await harness.storage.updateSessionStore("main", (rows) => {
    for (let index = 0; index < 1000; index++)
      rows.set(`agent:main:k${index}`, { sessionId: `s${index}`, updatedAt: 0 });
  });
  const incrementTokens = () =>
    harness.storage.updateSessionStoreEntry("agent:main:k7", (row) => ({
      ...row,
      inputTokens: (row.inputTokens ?? 0) + 1,
    }));
  const failingUpdate = harness.storage.updateSessionStoreEntry("agent:main:k7", () => JSON.parse("{"));
  const results = await Promise.allSettled([failingUpdate, ...Array.from({ length: 100 }, incrementTokens)]);
  expect(results.filter(({ status }) => status === "rejected")).toHaveLength(1);
  await harness.engine.close();
  expect(Object.keys(readStore(harness))).toHaveLength(1000);
  expect(readStore(harness)["agent:main:k7"].inputTokens).toBe(100);
});

describe("an external edit", () => {
  test.each([
    ["as JSON", (text) => text],
    ["with a byte-order mark and CRLF", (text) => `\uFEFF${text.replaceAll("\n", "\r\n")}`],
    ["with a comment and a trailing comma", (text) => `// mine\n${text.replace(/\n}$/, ",\n}")}`],
  ])("saved %s applies from the next message", async (_, encodeStore) => {
    const { harness, rows } = await createTwoSessions();
    Object.assign(rows[MAIN_KEY], { thinkingLevel: "HIGH", mine: { a: 1 } });
    writeFileSync(harness.storePath, encodeStore(JSON.stringify(rows, null, 2)));
    await harness.sendAndWait("three");
    expect(harness.getLastRequest().thinking).toBe("high");
    expect((await waitForStoreFlush(harness))[MAIN_KEY]).toMatchObject({ thinkingLevel: "high", mine: { a: 1 } });
    expect(harness.logs).toEqual([]);
  });

  test.each(["while it runs", "while it is stopped"])(
    "from a stale buffer, %s, reverts no newer change",
    async (editTime) => {
      let { harness, rows: staleRows } = await createTwoSessions();
      harness.clock.advance(1000);
      await harness.sendAndWait("/new");
      await harness.sendAndWait("/think low");
      await harness.sendAndWait("three", "third");
      await harness.engine.sessions.delete(OTHER_KEY);
      const currentRows = await waitForStoreFlush(harness);
      if (editTime === "while it is stopped") await harness.engine.close();
      writeStore(harness, { ...staleRows, [MAIN_KEY]: { ...staleRows[MAIN_KEY], label: "Mine" } });
      if (editTime === "while it is stopped") harness = await harness.restart();
      expect(await waitForStoreFlush(harness)).toEqual({
        ...currentRows,
        [MAIN_KEY]: { ...currentRows[MAIN_KEY], label: "Mine" },
      });
    },
  );

  test("can delete a row, which starts a new session for that key", async () => {
    const { harness, rows } = await createTwoSessions();
    writeStore(harness, { [MAIN_KEY]: rows[MAIN_KEY] });
    await harness.sendAndWait("again", OTHER_KEY);
    expect(await harness.readHistory(OTHER_KEY)).toEqual(["user: again", "assistant: re: again"]);
  });

  test("can point a key at another transcript, and add a row", async () => {
    const { harness, rows } = await createTwoSessions();
    writeStore(harness, {
      ...rows,
      [MAIN_KEY]: { ...rows[MAIN_KEY], sessionId: rows[OTHER_KEY].sessionId },
      "cron:x": { sessionId: "x" },
    });
    expect(await harness.readHistory()).toEqual(["user: one", "assistant: re: one"]);
    expect(await harness.getRow("cron:x")).toMatchObject({ sessionId: "x" });
  });

  test("with invalid values is logged and copied, and its valid values are merged", async () => {
    const { harness, rows } = await createTwoSessions();
    writeStore(harness, {
      [MAIN_KEY]: { ...rows[MAIN_KEY], sendPolicy: "maybe", sessionId: "../../x", label: "Fine" },
      [OTHER_KEY]: 5,
    });
    expect(await waitForStoreFlush(harness)).toEqual({ ...rows, [MAIN_KEY]: { ...rows[MAIN_KEY], label: "Fine" } });
    expect(harness.logs[0]).toMatch(
      /sessionId: expected.*sendPolicy: expected one of "allow"\|"deny".*other: expected an object/s,
    );
    expect(harness.listFiles().filter((name) => name.includes(".damaged."))).toHaveLength(1);
  });

  test("that is partially saved is read again", async () => {
    const { harness, rows } = await createTwoSessions();
    writeFileSync(harness.storePath, "{");
    const row = harness.getRow();
    setTimeout(() => writeStore(harness, { ...rows, [MAIN_KEY]: { ...rows[MAIN_KEY], label: "Whole" } }), 20);
    expect(await row).toMatchObject({ label: "Whole" });
    expect(harness.logs).toEqual([]);
  });
});

describe.each(["with the journal", "from the transcripts alone"])("a corrupt store is rebuilt %s", (source) => {
  test.each([
    ["empty", () => ""],
    ["NUL bytes", (text) => "\0".repeat(text.length)],
    ["truncated", (text) => text.slice(0, text.length / 2)],
    ["missing", () => undefined],
  ])("%s", async (_, corruptStore) => {
    let { harness } = await createTwoSessions();
    await harness.sendAndWait("/new fresh", OTHER_KEY);
    await harness.engine.close();
    const corruptText = corruptStore(readFileSync(harness.storePath, "utf8"));
    if (corruptText === undefined) rmSync(harness.storePath);
    else writeFileSync(harness.storePath, corruptText);
    if (source !== "with the journal") rmSync(join(harness.dir, "journal.sqlite"));
    harness = await harness.restart();
    expect(Object.keys(await waitForStoreFlush(harness))).toEqual([MAIN_KEY, OTHER_KEY]);
    expect(await harness.readHistory(OTHER_KEY)).toEqual(["user: fresh", "assistant: re: fresh"]);
    expect(harness.logs).toEqual([expect.stringMatching(/2 sessions were restored/)]);
    const quarantinedNames = harness.listFiles().filter((name) => name.includes(".damaged."));
    expect(quarantinedNames.map((name) => readFileSync(join(harness.dir, SESSIONS_DIRECTORY, name), "utf8"))).toEqual(
      corruptText === undefined ? [] : [corruptText],
    );
  });
});

test("transcripts without a key get one from the corrupt store, or a generated one", async () => {
  const formatTranscript = (id) =>
    toJsonl([{ type: "session", version: 3, id, timestamp: new Date(NOON).toISOString() }]);
  const files = {
    "a.jsonl": formatTranscript("a"),
    "b.jsonl": formatTranscript("b"),
    "sessions.json": `{\n"${MAIN_KEY}": {\n "sessionId": "a",\n "upd`,
  };
  const harness = await createHarness({
    files: Object.fromEntries(Object.entries(files).map(([name, text]) => [`${SESSIONS_DIRECTORY}/${name}`, text])),
  });
  expect(await waitForStoreFlush(harness)).toMatchObject({
    [MAIN_KEY]: { sessionId: "a" },
    "agent:main:recovered:b": { sessionId: "b" },
  });
});

test("a state directory has one owner at a time", async () => {
  const harness = await createHarness();
  await expect(createHarness({ dir: harness.dir })).rejects.toMatchObject({
    code: "state_in_use",
    message: expect.stringContaining(`process ${process.pid}`),
  });
  expect(await harness.sendAndWait("still mine")).toMatchObject({ kind: "replied" });
});
