import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { createHarness, expectWellFormed, getPromptText, MAIN_KEY, repeatWord } from "../../test/support/harness.ts";
import { estimateRequestTokens, scriptedModel } from "../testing/scripted-model.ts";

const DAILY_FILE_PATH = "workspace/memory/2027-03-10.md";
const NOTE = "Rule: ask before sending.";
const saveNoteScript = (request) =>
  request.messages.at(-1).role === "toolResult"
    ? "I have saved it, as you can see."
    : {
        text: "Saving now.",
        calls: [
          { name: "remember", arguments: { text: NOTE } },
          { name: "write", arguments: { path: DAILY_FILE_PATH, content: "" } },
        ],
      };
const createFlushConfig = (memoryFlush, defaults = {}) => ({
  agents: { defaults: { compaction: { memoryFlush }, ...defaults } },
});
const listFlushRequests = (model) =>
  model.requests.filter(({ purpose, messages }) => purpose === "flush" && messages.at(-1).role === "user");
const sendAndWaitForIdle = async (harness, text) => [
  await harness.sendAndWait(text),
  await harness.engine.waitUntilIdle(),
];

test("a flush runs once per cycle before the summary, is silent, and can only append", async () => {
  const harness = await createHarness({
    window: 16_000,
    flush: saveNoteScript,
    files: { [DAILY_FILE_PATH]: "Mine, without a newline" },
  });
  while (((await harness.getRow())?.compactionCount ?? 0) < 4) await sendAndWaitForIdle(harness, repeatWord(400));
  const backgroundRequests = harness.model.requests.filter(
    ({ purpose, messages }) => purpose !== "turn" && messages.at(-1).role === "user",
  );
  expect(backgroundRequests.map(({ purpose }) => purpose).join(" ")).toBe("flush summary ".repeat(4).trim());
  for (const request of harness.listRequests("flush")) expectWellFormed(request);
  expect(await harness.getRow()).toMatchObject({
    memoryFlushCompactionCount: 3,
    memoryFlushAt: harness.clock.now(),
    memoryFlushResult: "written",
  });
  expect(readFileSync(join(harness.dir, DAILY_FILE_PATH), "utf8")).toBe(`Mine, without a newline\n- ${NOTE}\n`);
  expect(JSON.stringify([await harness.readLines(), harness.events])).not.toMatch(
    /Saving now|as you can see|memory flush/,
  );
  await harness.sendAndWait("Hello.");
  expect(getPromptText(harness.getLastRequest())).toContain(NOTE);
});

test.each([
  ["one turn exceeds both thresholds", (harness) => sendAndWaitForIdle(harness, repeatWord(13_000)), {}],
  [
    "one turn exceeds the window",
    (harness) =>
      sendAndWaitForIdle(harness, repeatWord(10_000)).then(() => sendAndWaitForIdle(harness, repeatWord(10_000))),
    {},
  ],
  ["/compact is sent", (harness) => sendAndWaitForIdle(harness, "/compact"), {}],
  [
    "the live branch is large",
    (harness) => sendAndWaitForIdle(harness, repeatWord(2000)),
    { forceFlushTranscriptBytes: "8kb" },
  ],
  ["the session is reset", (harness) => sendAndWaitForIdle(harness, "/new"), {}],
])("a flush runs when %s", async (_, triggerFlush, settings) => {
  const harness = await createHarness({ window: 16_000, flush: saveNoteScript, config: createFlushConfig(settings) });
  await sendAndWaitForIdle(harness, repeatWord(500));
  expect(listFlushRequests(harness.model)).toEqual([]);
  await triggerFlush(harness);
  expect(readFileSync(join(harness.dir, DAILY_FILE_PATH), "utf8")).toContain(NOTE);
  for (const request of harness.listRequests("flush")) expect(estimateRequestTokens(request)).toBeLessThan(16_000);
});

test("a rule survives a reset, and an empty or flushed session is not flushed again", async () => {
  const harness = await createHarness({ flush: saveNoteScript });
  await harness.sendAndWait("Ask before sending.");
  harness.clock.advance(24 * 3_600_000);
  await harness.sendAndWait("Good morning.");
  expect(getPromptText(harness.getLastRequest())).toContain(NOTE);
  await sendAndWaitForIdle(harness, "/new");
  await sendAndWaitForIdle(harness, "/new");
  expect(listFlushRequests(harness.model)).toHaveLength(2);
});

test("a slow flush does not block the new session, and its notes are appended later", async () => {
  const flushGate = Promise.withResolvers();
  const harness = await createHarness({ flush: (request) => flushGate.promise.then(() => saveNoteScript(request)) });
  await harness.sendAndWait("Ask before sending.");
  const outcome = harness.sendAndWait("/new Hello.");
  await vi.waitFor(() => {
    harness.clock.advance(1000);
    expect(harness.listRequests("turn")).toHaveLength(2);
  });
  await outcome;
  flushGate.resolve();
  await harness.engine.waitUntilIdle();
  await harness.sendAndWait("And now?");
  expect(harness.getLastRequest().messages.at(-1).content).toContain(NOTE);
});

test("each audience has its own notes", async () => {
  const harness = await createHarness({ flush: saveNoteScript, files: { "workspace/MEMORY.md": "The owner's." } });
  for (const text of ["Ask before sending.", "/new Hello."]) await harness.receiveAndWait({ text });
  expect(getPromptText(harness.getLastRequest()).match(/ask before sending|The owner's/g)).toEqual([
    "ask before sending",
  ]);
  await harness.receiveAndWait({ senderId: "2", chatId: "2" });
  expect(getPromptText(harness.getLastRequest())).not.toContain("Your notes");
  expect(existsSync(join(harness.dir, DAILY_FILE_PATH))).toBe(false);
});

test("a new session gets MEMORY.md, old rules and the latest notes, within a budget", async () => {
  const createLines = (name, lineCount) =>
    Array.from({ length: lineCount }, (_, index) => `- ${name} ${index} ${repeatWord(10)}\r\n`).join("");
  const dailyFiles = Object.fromEntries(
    [1, 2, 3, 4].map((day) => [`workspace/memory/2027-03-0${day}.md`, createLines(`day${day}`, 50)]),
  );
  const files = {
    ...dailyFiles,
    "workspace/MEMORY.md": `\uFEFF${createLines("curated", 200)}`,
    "workspace/memory/2026-05-01.md": `- old fact\n- ${NOTE}\n`,
  };
  const harness = await createHarness({ window: 16_000, files });
  await harness.sendAndWait("Hello.");
  expect(harness.getLastRequest().messages[0].content).toMatch(
    /^## Your notes in MEMORY.md\n- curated 0 .*Rule: ask.*day4 49 /s,
  );
  expect(getPromptText(harness.getLastRequest())).not.toMatch(/old fact|day1|\\r/);
  expect(
    (await harness.engine.sessions.getContextReport(MAIN_KEY)).parts.find(({ name }) => name === "memory").tokens,
  ).toBeLessThan(1100);
});

test("a flush uses its configured model and prompts without fallbacks, and records a failure", async () => {
  const localModel = scriptedModel(() => ({ error: "Connection refused" }), { id: "local", window: 4000 });
  const settings = { model: "test/local", prompt: "Write it down.", systemPrompt: "Quietly." };
  const harness = await createHarness({
    models: [localModel],
    config: createFlushConfig(settings, { model: { primary: "test/scripted", fallbacks: ["offline"] } }),
  });
  await harness.sendAndWait(repeatWord(9000));
  expect((await harness.sendAndWait("/compact")).text).toMatch(/^Compacted/);
  expect(getPromptText(localModel.requests[0])).toMatch(/Quietly\..*Write it down\./s);
  expect(estimateRequestTokens(localModel.requests[0])).toBeLessThan(4000);
  expect(harness.listRequests("flush")).toEqual([]);
  expect((await harness.sendAndWait("/status")).text).toMatch(
    /Last memory flush: failed: test\/local: Connection refused/,
  );
});

test.each([
  [createFlushConfig({ enabled: false }), undefined],
  [createFlushConfig({}, { workspaceAccess: "ro" }), "skipped: the workspace is read-only"],
  [createFlushConfig({}, { workspaceAccess: "none" }), "skipped: the workspace is read-only"],
])("%j skips the flush", async (config, result) => {
  const harness = await createHarness({ config, flush: saveNoteScript });
  await harness.sendAndWait(repeatWord(500));
  await harness.sendAndWait("/compact");
  expect([harness.listRequests("flush"), (await harness.getRow()).memoryFlushResult]).toEqual([[], result]);
});

test("a model that rejects tools is retried without them, and its reply is saved as notes", async () => {
  const createNoToolsScript = (text) => (request) =>
    request.tools.length > 0 ? { error: "library/tiny does not support tools", status: 400 } : text;
  const harness = await createHarness({
    script: createNoToolsScript("ok"),
    flush: createNoToolsScript(`${NOTE}\nHas a boat.\nNO_REPLY`),
  });
  expect(await harness.sendAndWait("Hello.")).toMatchObject({ text: "ok" });
  await sendAndWaitForIdle(harness, "/new");
  expect(readFileSync(join(harness.dir, DAILY_FILE_PATH), "utf8")).toBe(`- ${NOTE}\n- Has a boat.\n`);
});

test.each(["/new", "/compact"])("a failed flush is retried at %s", async (command) => {
  let flush = () => ({ error: "no key", status: 401 });
  const config = createFlushConfig({ forceFlushTranscriptBytes: "8kb" });
  const harness = await createHarness({ window: 16_000, config, flush: (request) => flush(request) });
  for (const text of [repeatWord(2000), "One.", "Two."]) await sendAndWaitForIdle(harness, text);
  expect(listFlushRequests(harness.model)).toHaveLength(1);
  flush = saveNoteScript;
  await sendAndWaitForIdle(harness, command);
  expect(readFileSync(join(harness.dir, DAILY_FILE_PATH), "utf8")).toContain(NOTE);
});
