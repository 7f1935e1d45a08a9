import { spawn } from "node:child_process";
import { once } from "node:events";
import {
  appendFileSync,
  cpSync,
  existsSync,
  readFileSync,
  rmSync,
  symlinkSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { createHarness, getPromptText, MAIN_KEY, NOON, SESSIONS_DIRECTORY } from "../../../../test/support/harness.ts";
import { toJsonl } from "../../../../test/support/jsonl.ts";
import { createTempDirectory } from "../../../../test/support/scratch.ts";
import { DATA_TITLE_SUFFIX, getDataPath, isDataMissing } from "../../../../test/support/test-data.ts";
import { readLinesBackward, readLinesForward } from "./lines.ts";

const timestamp = new Date(NOON).toISOString();
const createHeader = (version) => ({ type: "session", version, id: "s", timestamp });
const createUserEntry = (text) => ({
  type: "message",
  timestamp,
  message: { role: "user", content: text, timestamp: NOON },
});
const linkEntries = (entries) =>
  entries.map((entry, index) => ({ id: `e${index}`, parentId: index ? `e${index - 1}` : null, ...entry }));
const openTranscript = (content, options = {}, row = {}) =>
  createHarness({
    ...options,
    files: {
      [`${SESSIONS_DIRECTORY}/s.jsonl`]: content,
      [`${SESSIONS_DIRECTORY}/sessions.json`]: JSON.stringify({
        [MAIN_KEY]: { sessionId: "s", updatedAt: NOON, sessionStartedAt: NOON, ...row },
      }),
    },
  });

test("both line readers match String.split for lines of any length", async () => {
  const path = join(createTempDirectory(), "lines");
  const lineArbitrary = fc
    .tuple(fc.constantFrom("a", "é", "😀"), fc.constantFrom(0, 1, 5, 65_535, 65_536, 200_000))
    .map(([character, repeatCount]) => character.repeat(repeatCount));
  await fc.assert(
    fc.asyncProperty(fc.array(lineArbitrary, { minLength: 1, maxLength: 6 }), async (lines) => {
      const bytes = Buffer.from(lines.join("\n"));
      writeFileSync(path, bytes);
      const forwardLines = await Array.fromAsync(readLinesForward(path));
      expect(forwardLines.map(({ text }) => text)).toEqual(lines);
      expect((await Array.fromAsync(readLinesBackward(path, bytes.length))).reverse()).toEqual(forwardLines);
    }),
    { numRuns: 60 },
  );
});

describe("corruption", () => {
  test.each([
    ["truncated inside its last line", -15, ["user: one"]],
    ["without its final newline", -1, ["user: one", "user: two"]],
  ])("a transcript %s keeps its bytes and accepts new turns", async (_, endIndex, expectedHistory) => {
    const content = toJsonl([createHeader(3), ...linkEntries([createUserEntry("one"), createUserEntry("two")])]).slice(
      0,
      endIndex,
    );
    let harness = await openTranscript(content);
    await harness.sendAndWait("three");
    harness = await harness.restart();
    expect(await harness.readHistory()).toEqual([...expectedHistory, "user: three", "assistant: re: three"]);
    expect(readFileSync(join(harness.dir, SESSIONS_DIRECTORY, "s.jsonl"), "utf8").startsWith(`${content}\n`)).toBe(
      true,
    );
  });

  test("a corrupt line in the middle loses only its own message", async () => {
    const lines = toJsonl([createHeader(3), ...linkEntries(["a", "b", "c"].map(createUserEntry))]).split("\n");
    const harness = await openTranscript(lines.with(2, "\0\0\0").join("\n"));
    expect(await harness.readHistory()).toEqual(["user: a", "user: c"]);
  });

  test.each([
    [0, undefined],
    [1, 1],
    [2, 1],
    [3, 1],
  ])("with line %i corrupt, the history has %s gaps", async (index, gapCount) => {
    const lines = toJsonl([createHeader(3), ...linkEntries(["a", "b", "c"].map(createUserEntry))]).split("\n");
    const harness = await openTranscript(lines.with(index, "\0").join("\n"));
    expect((await harness.engine.chat.getHistory(MAIN_KEY, {})).gaps).toBe(gapCount);
    expect((await harness.engine.chat.getHistory(MAIN_KEY, { limit: 1 })).gaps).toBe(index >= 2 ? 1 : undefined);
  });

  test("malformed entries and a corrupt header do not block a turn", async () => {
    const malformedEntries = [null, { role: "user" }, { role: "assistant", content: [null] }].map((message) => ({
      type: "message",
      message,
    }));
    const harness = await openTranscript(
      `{"type":"ses\n${toJsonl(linkEntries([createUserEntry("a"), ...malformedEntries]))}`,
    );
    expect(await harness.sendAndWait("b")).toMatchObject({ kind: "replied" });
    expect(await harness.readHistory()).toEqual(["user: a", "user: b", "assistant: re: b"]);
  });

  test("a byte-order mark, CRLF and blank lines are ignored", async () => {
    const harness = await openTranscript(
      `\uFEFF${toJsonl([createHeader(1), createUserEntry("a"), createUserEntry("b")]).replaceAll("\n", "\r\n\r\n")}`,
    );
    expect(await harness.readHistory()).toEqual(["user: a", "user: b"]);
  });

  test("a missing transcript is reported as missing", async () => {
    const harness = await createHarness();
    await harness.sendAndWait("one");
    rmSync((await harness.getRow()).sessionFile);
    expect(await harness.sendAndWait("two")).toMatchObject({
      kind: "replied",
      notices: [expect.stringMatching(/transcript .* missing/)],
    });
    expect((await harness.readLines())[0]).toMatchObject({ type: "session" });
  });
});

describe("older formats", () => {
  test("format 1 is read unmodified and continued in a successor", async () => {
    const compaction = { type: "compaction", timestamp, summary: "Earlier.", firstKeptEntryIndex: 2, tokensBefore: 9 };
    const content = toJsonl([
      createHeader(undefined),
      createUserEntry("gone"),
      createUserEntry("kept"),
      compaction,
      { type: "novel", kept: true },
    ]);
    const harness = await openTranscript(content);
    await harness.sendAndWait("next");
    expect(getPromptText(harness.getLastRequest())).toMatch(/Earlier\..*kept.*next/s);
    expect(getPromptText(harness.getLastRequest())).not.toContain("gone");
    expect(readFileSync(join(harness.dir, SESSIONS_DIRECTORY, "s.jsonl"), "utf8")).toBe(content);
    const [successor, ...entries] = await harness.readLines();
    expect(successor).toMatchObject({ version: 3, parentSession: join(harness.dir, SESSIONS_DIRECTORY, "s.jsonl") });
    expect(entries).toContainEqual(expect.objectContaining({ type: "novel", kept: true }));
    expect(await harness.readHistory()).toEqual([
      "user: gone",
      "user: kept",
      "compaction",
      "user: next",
      "assistant: re: next",
    ]);
  });

  test("format 2's hook messages and pi's later context edits are supported", async () => {
    const hook = { type: "message", message: { role: "hookMessage", content: "hooked", display: false } };
    const edits = [
      { type: "context_edit", targetId: "e1", replacement: null },
      { type: "context_edit", targetId: "e2", replacement: { content: "redone" } },
    ];
    const harness = await openTranscript(
      toJsonl([createHeader(2), ...linkEntries([hook, createUserEntry("hidden"), createUserEntry("draft"), ...edits])]),
    );
    await harness.sendAndWait("go");
    expect(harness.getLastRequest().messages[0].content).toMatch(/^hooked\n\nredone\n\n.*go$/);
  });

  test.skipIf(isDataMissing)(
    `a real coding session shows its history and accepts a new turn${DATA_TITLE_SUFFIX}`,
    async () => {
      const harness = await openTranscript(readFileSync(getDataPath("pi-coding-session.jsonl")), { window: 400_000 });
      const initialHistory = await harness.readHistory();
      expect(initialHistory.length).toBeGreaterThan(950);
      expect(initialHistory.filter((line) => line === "compaction")).toHaveLength(2);
      expect(await harness.sendAndWait("Where were we?")).toMatchObject({ kind: "replied" });
      expect(harness.getLastRequest().messages[0].content).toContain("<summary>");
      expect((await harness.readHistory()).slice(0, -2)).toEqual(initialHistory);
    },
  );

  test.skipIf(isDataMissing)(
    `a state directory of OpenClaw 2026.5 resumes its sessions${DATA_TITLE_SUFFIX}`,
    async () => {
      const directory = createTempDirectory();
      cpSync(getDataPath("openclaw-2026.5/agents"), join(directory, "agents"), { recursive: true });
      const harness = await createHarness({ dir: directory, config: { session: { reset: { mode: "off" } } } });
      expect((await harness.engine.sessions.list({ limit: 9 })).total).toBe(3);
      await harness.sendAndWait("Hello again.");
      expect(harness.getLastRequest().messages[0].content).toContain("<summary>");
      expect(await harness.getRow()).toMatchObject({ compactionCount: 1, skillsSnapshot: expect.anything() });
      expect(harness.logs).toEqual([]);
    },
  );
});

test("history pagination is stable when messages are appended", async () => {
  const texts = Array.from({ length: 95 }, (_, index) => `m${index}`);
  const harness = await openTranscript(toJsonl([createHeader(3), ...linkEntries(texts.map(createUserEntry))]));
  let page = await harness.engine.chat.getHistory(MAIN_KEY, { limit: 10 });
  const collectedItems = [...page.items];
  await harness.sendAndWait("meanwhile");
  while (page.nextCursor) {
    page = await harness.engine.chat.getHistory(MAIN_KEY, { limit: 10, from: { cursor: page.nextCursor } });
    collectedItems.unshift(...page.items);
  }
  expect(collectedItems.map((item) => item.message.content)).toEqual(texts);
  const anchoredPage = await harness.engine.chat.getHistory(MAIN_KEY, { limit: 2, from: { entryId: "e7" } });
  expect(anchoredPage.items.map((item) => item.id)).toEqual(["e6", "e7"]);
  await expect(harness.engine.chat.getHistory(MAIN_KEY, { from: { cursor: "nonsense" } })).rejects.toThrow(
    "not from this session",
  );
});

describe("entry lookup in a long transcript", () => {
  const createFillerEntry = (index, length = 3000) => createUserEntry(`${index} "e1" ${"x".repeat(length)}`);
  const readHistoryIds = async (harness, entryId) =>
    (await harness.engine.chat.getHistory(MAIN_KEY, { from: entryId && { entryId }, limit: 3 })).items.map(
      ({ id }) => id,
    );

  test("every entry is found by its id, regardless of read chunk boundaries", async () => {
    await fc.assert(
      fc.asyncProperty(fc.array(fc.nat(90_000), { minLength: 8, maxLength: 12 }), async (lengths) => {
        const entries = linkEntries(lengths.map((length, index) => createFillerEntry(index, length)));
        const harness = await openTranscript(toJsonl([createHeader(3), ...entries]));
        for (const { id } of entries) expect((await readHistoryIds(harness, id)).at(-1)).toBe(id);
      }),
      { numRuns: 6 },
    );
  });

  test("a JSON-escaped id and a format 1 id are found", async () => {
    const entries = [
      { ...createUserEntry("a"), id: "é/1", parentId: null },
      ...linkEntries([createFillerEntry(0, 200_000)]),
    ];
    const escapedContent = toJsonl([createHeader(3), ...entries]).replace("é/", "\\u00e9\\/");
    expect(await readHistoryIds(await openTranscript(escapedContent), "é/1")).toEqual(["é/1"]);
    const legacyHarness = await openTranscript(toJsonl([createHeader(1), ...["a", "b", "c"].map(createUserEntry)]));
    expect(await readHistoryIds(legacyHarness, "00000002")).toEqual(["00000001", "00000002"]);
  });

  test("a parent before a long branch is resolved, also after an edit moves or corrupts it", async () => {
    const longBranch = linkEntries(Array.from({ length: 200 }, (_, index) => createFillerEntry(index)));
    const content = toJsonl([
      createHeader(3),
      ...longBranch,
      { ...createUserEntry("back"), id: "leaf", parentId: "e2" },
    ]);
    const harness = await openTranscript(content);
    const path = join(harness.dir, SESSIONS_DIRECTORY, "s.jsonl");
    expect(await readHistoryIds(harness)).toEqual(["e1", "e2", "leaf"]);
    writeFileSync(path, content.replace('"0 ', '"0 longer').replace('"3 \\"e1\\" xxxxxx', '"3 \\"e1\\" '));
    expect(await readHistoryIds(harness)).toEqual(["e1", "e2", "leaf"]);
    writeFileSync(path, content.split("\n").with(3, "\0").join("\n"));
    expect(await readHistoryIds(harness)).toEqual(["e0", "e1", "leaf"]);
  });
});

describe("sessionFile", () => {
  test("a copied state directory writes to its own transcripts", async () => {
    const originalHarness = await createHarness();
    await originalHarness.sendAndWait("one");
    const path = (await originalHarness.getRow()).sessionFile;
    await originalHarness.engine.close();
    const initialContent = readFileSync(path, "utf8");
    const directory = createTempDirectory();
    cpSync(originalHarness.dir, directory, { recursive: true });
    const copyHarness = await createHarness({ dir: directory });
    await copyHarness.sendAndWait("two");
    expect(await copyHarness.readHistory()).toHaveLength(4);
    expect(readFileSync(path, "utf8")).toBe(initialContent);
  });

  test.each(["path", "link"])("a %s that leaves the state directory is not followed", async (referenceKind) => {
    const externalPath = join(
      createTempDirectory({ "x.jsonl": toJsonl([createHeader(3), ...linkEntries([createUserEntry("secret")])]) }),
      "x.jsonl",
    );
    const harness = await openTranscript(
      toJsonl([createHeader(3), ...linkEntries([createUserEntry("own")])]),
      {},
      { sessionFile: referenceKind === "path" ? externalPath : "x.jsonl" },
    );
    symlinkSync(externalPath, join(harness.dir, SESSIONS_DIRECTORY, "x.jsonl"));
    expect(await harness.readHistory()).toEqual(["user: own"]);
  });

  test("the transcript name of a Telegram topic contains the escaped topic id", async () => {
    const harness = await createHarness();
    await harness.receiveAndWait({ chatType: "group", chatId: "-5", threadId: "4/2" });
    expect(harness.listFiles()).toContainEqual(expect.stringMatching(/^[\w-]{36}-topic-4%2F2\.jsonl$/));
  });
});

describe("the write lock", () => {
  async function createLockedSession(payload, writeLock = { acquireTimeoutMs: 100 }) {
    const harness = await createHarness({ config: { session: { writeLock } } });
    await harness.sendAndWait("one");
    const holderProcess = spawn(process.execPath, ["-e", "setInterval(() => {}, 1e6)"]);
    onTestFinished(() => holderProcess.kill());
    const transcriptPath = (await harness.getRow()).sessionFile;
    const lockPath = `${transcriptPath}.lock`;
    writeFileSync(
      lockPath,
      JSON.stringify({ pid: holderProcess.pid, createdAt: new Date().toISOString(), ...payload }),
    );
    return { harness, holderProcess, lockPath, transcriptPath };
  }

  test("a live holder makes the session busy, and the message is stored after the lock is released", async () => {
    const { harness, lockPath } = await createLockedSession({
      createdAt: new Date(Date.now() - 600_000).toISOString(),
    });
    expect(await harness.sendAndWait("two")).toMatchObject({
      kind: "failed",
      error: expect.stringMatching(/Session busy: process \d+/),
    });
    expect(harness.logs).toContainEqual(expect.stringMatching(/has been held by process \d+ for 600 s/));
    expect(await harness.sendAndWait("elsewhere", "other")).toMatchObject({ kind: "replied" });
    rmSync(lockPath);
    await harness.sendAndWait("three");
    expect((await harness.readHistory()).filter((line) => line.startsWith("user"))).toEqual([
      "user: one",
      "user: two",
      "user: three",
    ]);
  });

  test("/stop ends the wait", async () => {
    const { harness } = await createLockedSession({}, { acquireTimeoutMs: 60_000 });
    const outcome = harness.sendAndWait("two");
    await vi.waitFor(() => expect(harness.events.filter((event) => event.type === "start")).toHaveLength(2));
    await harness.sendAndWait("/stop");
    expect(await outcome).toMatchObject({ kind: "aborted" });
  });

  test("an entry appended by the lock holder becomes the parent", async () => {
    const { harness, lockPath, transcriptPath } = await createLockedSession({}, { acquireTimeoutMs: 20_000 });
    const leafId = (await harness.readLines()).at(-1).id;
    const outcome = harness.sendAndWait("two");
    await vi.waitFor(() => expect(harness.events.filter((event) => event.type === "start")).toHaveLength(2));
    appendFileSync(transcriptPath, toJsonl([{ ...createUserEntry("theirs"), id: "x", parentId: leafId }]));
    rmSync(lockPath);
    await outcome;
    expect((await harness.readHistory()).slice(2)).toEqual(["user: theirs", "user: two", "assistant: re: two"]);
  });

  test.each([
    ["the current process id", { pid: process.pid }],
    ["an hour's age", { createdAt: new Date(Date.now() - 3_600_000).toISOString() }],
    ["no process id", { pid: undefined, createdAt: undefined }],
    ...(process.platform === "linux" ? [["a reused process id", { starttime: 1 }]] : []),
    ["a dead holder", {}],
  ])("a lock with %s is reclaimed immediately", async (kind, payload) => {
    const { harness, holderProcess, lockPath } = await createLockedSession(payload);
    utimesSync(lockPath, 0, 0);
    if (kind === "a dead holder") await once(holderProcess.kill() && holderProcess, "exit");
    expect(await harness.sendAndWait("two")).toMatchObject({ kind: "replied" });
    expect(existsSync(lockPath)).toBe(false);
  });
});
