import "../../test/support/skip-syncs.ts";
import { renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import {
  createHarness,
  getPromptText,
  MAIN_KEY,
  repeatWord,
  SESSIONS_DIRECTORY,
  toolCallEchoScript,
} from "../../test/support/harness.ts";
import { toJsonl } from "../../test/support/jsonl.ts";
import { createTempDirectory, findFilesContaining, writeFiles } from "../../test/support/scratch.ts";

const DAY_MS = 24 * 3_600_000;
const acknowledgeScript = () => "Noted.";
const searchHits = async (harness, query, options = {}) =>
  (await harness.engine.sessions.search({ query, limit: 10, waitMs: 20_000, ...options })).hits;
const searchSnippets = async (harness, query, options) =>
  (await searchHits(harness, query, options)).map(({ snippet }) => snippet);
const callTool = async (harness, call) => (await harness.sendAndWait(JSON.stringify(call))).text;
const getLastToolResult = (harness) => harness.getLastRequest().messages.at(-1).content[0].text;

test("each kind of query ranks the expected message first", async () => {
  const harness = await createHarness({ script: acknowledgeScript });
  const cases = {
    "Which anchors did I buy?": "I bought a plough anchor on the way home.",
    "cafe zurich": "Wir treffen uns im Café in Zürich.",
    strasse: "Die Straße ist gesperrt.",
    ПРИЛИВ: "Прилив будет в семь.",
    会议: "明天下午的会议改到三点。",
    鍵はどこ: "予備の鍵は玄関の棚にあります。",
    猫: "うちの猫が寝ている。",
    회의: "내일 회의는 세 시입니다.",
    "src/net/retry.ts": "The fault is in src/net/retry.ts, line 40.",
    "7f68-2532": "Order 7f68-2532 has shipped.",
    '"red sail"': "She has a red sail.",
  };
  const decoys = ["The net in src has a retry, ts says.", "Order 2532 and part 7f68 differ.", "The sail is not red."];
  for (const text of [...Object.values(cases), ...decoys]) await harness.sendAndWait(text);
  for (const [query, text] of Object.entries(cases))
    expect([query, (await searchSnippets(harness, query))[0]]).toEqual([query, text]);
  for (const query of Object.keys(cases).slice(-3)) expect(await searchSnippets(harness, query)).toHaveLength(1);
});

test("an answer is found through its question", async () => {
  const harness = await createHarness({ script: acknowledgeScript });
  for (const text of ["Rain today.", "Guess what the harbour fee came to this year", "Four hundred!"])
    await harness.sendAndWait(text);
  expect(await searchSnippets(harness, "How much was the harbour fee?", { roles: ["user"], limit: 2 })).toEqual([
    expect.stringMatching(/^Guess/),
    "Four hundred!",
  ]);
});

test("search operators are treated as text, and an empty or oversized query is rejected", async () => {
  const harness = await createHarness({ script: acknowledgeScript });
  await harness.sendAndWait("near the pier, not the dock");
  const fragmentArbitrary = fc.oneof(
    fc.string({ unit: "binary" }),
    fc.constantFrom('"', "*", "NEAR(", " NOT ", "text:", "^", "-"),
  );
  await fc.assert(
    fc.asyncProperty(fc.array(fragmentArbitrary, { maxLength: 5 }), async (fragments) => {
      expect(await searchSnippets(harness, `pier ${fragments.join("")} dock`)).toContain("near the pier, not the dock");
    }),
  );
  await expect(searchSnippets(harness, ' ?" ')).rejects.toThrow(/query is empty/);
  await expect(searchSnippets(harness, repeatWord(1000))).rejects.toThrow(/2000 characters/);
});

test("results are filtered by time and role", async () => {
  const harness = await createHarness({ script: () => "About the mast." });
  await harness.sendAndWait("The mast is old.");
  harness.clock.advance(30 * DAY_MS);
  await harness.sendAndWait("The mast is new.");
  const roles = ["user"];
  expect(await searchSnippets(harness, "mast", { roles, since: harness.clock.now() - DAY_MS })).toEqual([
    "The mast is new.",
  ]);
  expect(await searchSnippets(harness, "mast", { roles, until: harness.clock.now() - DAY_MS })).toEqual([
    "The mast is old.",
  ]);
  expect((await searchSnippets(harness, "the mast on 10 March 2027", { roles }))[0]).toBe("The mast is old.");
});

test.each([false, true])(
  "messages are found exactly once after compactions and resets (successors: %s)",
  async (shouldTruncate) => {
    const config = { agents: { defaults: { compaction: { truncateAfterCompaction: shouldTruncate } } } };
    let harness = await createHarness({
      config,
      window: 8000,
      script: acknowledgeScript,
      summary: () => "About a regatta.",
    });
    for (const round of [1, 2, 3]) {
      for (const text of [`lantern ${round}`, repeatWord(2500), `pennant ${round}`, "/compact"])
        await harness.sendAndWait(text);
      if (round === 1) await searchSnippets(harness, "lantern");
      if (round === 2) await harness.sendAndWait("/new");
    }
    harness = await harness.restart();
    for (const word of ["lantern", "pennant"])
      expect((await searchSnippets(harness, word)).sort()).toEqual([1, 2, 3].map((round) => `${word} ${round}`));
    expect((await searchHits(harness, "regatta"))[0].role).toBe("summary");
  },
);

test("a transcript in format 1 is searchable, before and after it is continued", async () => {
  const message = { role: "user", content: "The old compass.", timestamp: 1 };
  const harness = await createHarness({
    script: acknowledgeScript,
    config: { session: { reset: { mode: "off" } } },
    files: {
      [`${SESSIONS_DIRECTORY}/s.jsonl`]: toJsonl([
        { type: "session", id: "s" },
        { type: "message", message },
      ]),
      [`${SESSIONS_DIRECTORY}/sessions.json`]: JSON.stringify({ [MAIN_KEY]: { sessionId: "s", updatedAt: 1 } }),
    },
  });
  expect(await searchSnippets(harness, "compass")).toEqual(["The old compass."]);
  await harness.sendAndWait("Hello.");
  expect(await searchSnippets(harness, "compass")).toEqual(["The old compass."]);
});

test("the current content of notes is searchable, including external edits", async () => {
  const harness = await createHarness({
    files: { "workspace/MEMORY.md": "\uFEFF- Berth 12\r\n\r\n- Tea, no milk\r\n" },
  });
  expect(await searchHits(harness, "berth")).toMatchObject([
    { role: "note", entryId: "MEMORY.md", snippet: "- Berth 12" },
  ]);
  writeFiles(harness.dir, { "workspace/MEMORY.md": "- Tea\n", "workspace/memory/2027-03-01.md": "- Berth 14\n" });
  expect(await searchSnippets(harness, "berth")).toEqual(["- Berth 14"]);
});

test("a deleted session is removed from the index", async () => {
  const harness = await createHarness({ script: acknowledgeScript });
  for (const text of ["zq9secret one", "/new", "zq9secret two"]) await harness.sendAndWait(text, "trip");
  expect(await searchSnippets(harness, "zq9secret")).toHaveLength(2);
  await harness.engine.sessions.delete("trip");
  expect(await searchSnippets(harness, "zq9secret")).toEqual([]);
  expect(findFilesContaining(harness.dir, "zq9secret").filter((name) => !name.includes(".deleted."))).not.toContain(
    "search.sqlite",
  );
  await harness.sendAndWait("Hello again.", "trip");
  expect(await searchSnippets(harness, "zq9secret")).toEqual([]);
});

describe.each(["while it runs", "while it is stopped"])("the index is rebuilt after corruption %s", (phase) => {
  test.each([
    ["deleted", (path) => rmSync(path)],
    ["overwritten", (path) => writeFileSync(path, Buffer.alloc(statSync(path).size, 7))],
    ["emptied", (path) => writeFileSync(path, "")],
  ])("%s", async (_, corruptIndex) => {
    let harness = await createHarness({ script: acknowledgeScript });
    await harness.sendAndWait("The first buoy.");
    await searchSnippets(harness, "buoy");
    if (phase.endsWith("stopped")) await harness.engine.close();
    corruptIndex(join(harness.dir, "search.sqlite"));
    if (phase.endsWith("stopped")) harness = await harness.restart();
    await harness.sendAndWait("The second buoy.");
    expect(await searchSnippets(harness, "buoy")).toHaveLength(2);
  });
});

test("an unwritable index returns its existing hits and reports the failure", async () => {
  const harness = await createHarness({ script: acknowledgeScript });
  await harness.sendAndWait("The first buoy.");
  await searchSnippets(harness, "buoy");
  const index = new DatabaseSync(join(harness.dir, "search.sqlite"));
  index.exec("CREATE TRIGGER full BEFORE UPDATE ON streams BEGIN SELECT RAISE(FAIL, 'the disk is full'); END");
  index.close();
  await harness.sendAndWait("The second buoy.");
  expect(await harness.engine.sessions.search({ query: "buoy", limit: 10, waitMs: 20_000 })).toMatchObject({
    hits: [{ snippet: "The first buoy." }],
    indexing: true,
    indexFailure: expect.stringMatching(/Cannot update the search index: the disk is full/),
  });
});

test("indexing a long transcript does not block searches of other sessions", async () => {
  const message = { role: "user", content: repeatWord(2000), timestamp: 1 };
  const entries = Array.from({ length: 3000 }, (_, position) => ({ type: "message", id: `e${position}`, message }));
  const files = {
    [`${SESSIONS_DIRECTORY}/long.jsonl`]: toJsonl([{ type: "session", version: 3, id: "long" }, ...entries]),
    [`${SESSIONS_DIRECTORY}/sessions.json`]: JSON.stringify({ [MAIN_KEY]: { sessionId: "long", updatedAt: 1 } }),
  };
  const harness = await createHarness({ files, script: acknowledgeScript });
  const isIndexing = async () =>
    (await harness.engine.sessions.search({ query: "tide", keys: [MAIN_KEY], limit: 1, waitMs: 10 })).indexing;
  for (const _ of [1, 2, 3]) expect(await isIndexing()).toBe(true);
  await harness.sendAndWait("The lantern is green.", "other");
  expect(await searchSnippets(harness, "lantern", { keys: ["other"] })).toEqual(["The lantern is green."]);
  expect(await isIndexing()).toBe(true);
});

test("entries can be opened after the state directory is moved", async () => {
  let harness = await createHarness({ script: acknowledgeScript });
  await harness.sendAndWait("The first buoy.", "trip");
  const [{ entryId: id }] = await searchHits(harness, "buoy");
  await harness.engine.close();
  const directory = join(createTempDirectory(), "moved");
  renameSync(harness.dir, directory);
  harness = await harness.restart({ dir: directory, script: toolCallEchoScript });
  expect(await callTool(harness, { tool: "recall_open", id })).toContain("The first buoy.");
});

test("a manually edited transcript is reindexed", async () => {
  let harness = await createHarness({ script: acknowledgeScript });
  for (const text of ["The code is 1234.", "The buoy is green."]) await harness.sendAndWait(text);
  await searchSnippets(harness, "buoy");
  const [{ sessionFile }, lines] = [await harness.getRow(), await harness.readLines()];
  await harness.engine.close();
  writeFileSync(sessionFile, toJsonl(lines).replace("is 1234", "was taken out of this line"));
  harness = await harness.restart();
  expect([await searchSnippets(harness, "buoy"), await searchSnippets(harness, "1234")]).toEqual([
    ["The buoy is green."],
    [],
  ]);
});

describe("the recall tools", () => {
  test("find text in a truncated tool result, and read the full result in pages", async () => {
    const text = `${repeatWord(2000)} Ticket QX-4471 is open. ${repeatWord(2000, "sand")}`;
    const dumpTool = { name: "dump", description: "", parameters: {}, run: async () => text };
    const script = (request) => (request.messages.at(-1).toolName === "dump" ? "Done." : toolCallEchoScript(request));
    const harness = await createHarness({ script, window: 4500, tools: [dumpTool] });
    await callTool(harness, { tool: "dump" });
    const [, id] = /recall_open has all of entry (\w+)/.exec(getPromptText(harness.getLastRequest()));
    expect(getPromptText(harness.getLastRequest())).not.toContain("QX-4471");
    await callTool(harness, { tool: "recall", query: "which ticket is open" });
    expect(getLastToolResult(harness)).toMatch(
      new RegExp(`^\\[Wed 2027-03-10 .*tool result\\] id ${id} .*\n.*QX-4471`),
    );
    let [reassembledText, offset] = ["", 0];
    while (offset !== undefined) {
      await harness.sendAndWait("/new");
      const page = await callTool(harness, { tool: "recall_open", id, offset: Number(offset) });
      reassembledText += new RegExp(`id ${id}\n(.*)`).exec(page)[1];
      offset = /Read on with offset (\d+)/.exec(page)?.[1];
      if (!offset) expect(page).toMatch(/After it: .*\nDone\.$/);
    }
    expect(reassembledText).toBe(text);
  });

  test("limit their result size and report invalid arguments", async () => {
    const harness = await createHarness({ script: toolCallEchoScript });
    for (let position = 0; position < 15; position++) await harness.sendAndWait(repeatWord(300, "潮汐"));
    expect((await callTool(harness, { tool: "recall", query: "潮汐" })).length).toBeLessThan(2500);
    expect(await callTool(harness, { tool: "recall", query: "walrus" })).toBe("Nothing was found.");
    expect(await callTool(harness, { tool: "recall", query: "" })).toMatch(/query is empty/);
    expect(await callTool(harness, { tool: "recall", query: "x", since: "Tuesday" })).toMatch(/not a date/);
    expect(await callTool(harness, { tool: "recall_open", id: "nope" })).toMatch(/no entry "nope"/);
  });

  test("are named in every summary", async () => {
    const harness = await createHarness({ window: 8000, script: acknowledgeScript });
    for (const text of [repeatWord(2500), "Hello.", "/compact", "Now."]) await harness.sendAndWait(text);
    expect(JSON.stringify(harness.getLastRequest().messages[0])).toMatch(/A summary\..*recall/);
  });
});
