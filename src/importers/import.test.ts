import { readdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { zstdCompressSync } from "node:zlib";
import { expect, onTestFinished, test } from "vitest";
import {
  createHarness,
  expectWellFormed,
  getPromptText,
  MAIN_KEY,
  SESSIONS_DIRECTORY,
} from "../../test/support/harness.ts";
import { createAgentDatabase } from "../../test/support/openclaw-database.ts";
import { createChatLines, createFileState, createUserLine } from "../../test/support/openclaw-state.ts";
import { createTempDirectory, findFilesContaining, writeFiles } from "../../test/support/scratch.ts";
import { DATA_TITLE_SUFFIX, getDataPath, isDataMissing } from "../../test/support/test-data.ts";
import { parseConfig } from "../config/config.ts";
import { resolveResetPolicy } from "../sessions/lifecycle/expiry.ts";
import { importSource } from "./import-source.ts";
import { translateConfig } from "./openclaw/translate-config.ts";
import { readSource } from "./read-source.ts";

async function setUpImport(config = {}) {
  const harness = await createHarness({ config });
  const { storage, clock } = harness;
  const importPath = (path, dryRun = false) =>
    importSource(readSource(path), { config: parseConfig(config, harness.dir), storage, now: clock.now(), dryRun });
  /** Sends a Slack message from `senderId` and returns the text of the model request. */
  const getPromptSeenBy = async (senderId, overrides = {}) => {
    await harness.receiveAndWait({ channel: "slack", chatId: senderId, senderId, ...overrides });
    return getPromptText(harness.getLastRequest());
  };
  return { ...harness, importPath, getPromptSeenBy };
}

test("existing sessions and files are preserved, and a second import adds nothing, even after a reset", async () => {
  const { importPath, sendAndWait, readHistory, dir: directory, listFiles } = await setUpImport();
  await sendAndWait("ours");
  writeFiles(directory, { "workspace/AGENTS.md": "ours" });
  const source = createFileState({ [MAIN_KEY]: {} }, { "workspace/AGENTS.md": "theirs", "workspace/SOUL.md": "soul" });
  const firstResult = await importPath(source);
  expect(await readHistory()).toEqual(["user: ours", "assistant: re: ours"]);
  expect(await readHistory(firstResult.keys[0])).toEqual([`user: said in ${MAIN_KEY}`]);
  expect(["AGENTS.md", "SOUL.md"].map((name) => readFileSync(join(directory, "workspace", name), "utf8"))).toEqual([
    "ours",
    "soul",
  ]);
  expect(firstResult.leftOut.join()).toContain("AGENTS.md");
  await sendAndWait("/new", firstResult.keys[0]);
  const snapshot = listFiles();
  expect(await importPath(source)).toMatchObject({ sessions: 0, files: 0, alreadyThere: 1 });
  expect(listFiles()).toEqual(snapshot);
});

test("an existing transcript with the same name is not overwritten", async () => {
  const { importPath, dir: directory, readHistory } = await setUpImport();
  writeFiles(directory, {
    [`${SESSIONS_DIRECTORY}/sessions.json`]: "{}",
    [`${SESSIONS_DIRECTORY}/s0.jsonl`]: createChatLines("s0", "ours").join("\n"),
  });
  await importPath(createFileState({ [MAIN_KEY]: {} }));
  expect(findFilesContaining(join(directory, SESSIONS_DIRECTORY), "ours")).toEqual(["s0.jsonl"]);
  expect(await readHistory()).toEqual([`user: said in ${MAIN_KEY}`]);
});

test.each([
  ["U1aB", "u1ab"],
  ["u1ab", "U1aB"],
  ["@Ann:example.org", "@ann:example.org"],
])("a lower-cased key is assigned to the first sender %s, and never to %s", async (first, secondSenderId) => {
  const { importPath, getPromptSeenBy, dir: directory } = await setUpImport();
  const source = createFileState({ [`agent:main:slack:dm:${first.toLowerCase()}`]: {} });
  await importPath(source);
  expect(await getPromptSeenBy(first)).toContain("said in");
  expect(await getPromptSeenBy(secondSenderId)).not.toContain("said in");
  expect(await getPromptSeenBy(first)).toContain("said in");
  expect(findFilesContaining(join(directory, SESSIONS_DIRECTORY), "said in")).toHaveLength(1);
  expect(await importPath(source)).toMatchObject({ sessions: 0 });
});

test("only one of several concurrent senders gets the history of a lower-cased key", async () => {
  const { importPath, getPromptSeenBy, listRequests } = await setUpImport();
  await importPath(createFileState({ "agent:main:slack:direct:ab": {} }));
  await Promise.all([getPromptSeenBy("Ab"), getPromptSeenBy("aB"), getPromptSeenBy("ab")]);
  expect(listRequests("turn").filter((request) => getPromptText(request).includes("said in"))).toHaveLength(1);
});

test("the original id case is restored from the row, and a session that two senders shared is assigned to the owner", async () => {
  const { importPath, getPromptSeenBy, readHistory } = await setUpImport();
  const { keys } = await importPath(
    createFileState({
      "agent:main:slack:direct:ab": { origin: { from: "slack:AB" } },
      "agent:main:slack:channel:c1:thread:t1": { lastTo: "channel:C1", lastThreadId: "T1" },
      "agent:main:slack:direct:cd": { origin: { from: "slack:Cd" }, lastTo: "user:cD" },
    }),
  );
  for (const otherSenderId of ["Ab", "ab", "Cd", "cD"])
    expect(await getPromptSeenBy(otherSenderId)).not.toContain("said in");
  expect(await getPromptSeenBy("AB")).toContain("said in");
  expect(await getPromptSeenBy("X", { chatType: "channel", chatId: "C1", threadId: "T1" })).toContain("said in");
  expect(keys[2]).toMatch(/^agent:main:shared-/);
  expect(await readHistory(keys[2])).toHaveLength(1);
});

test("neither sessionFile nor a symlink can escape the source directory", async () => {
  const outsideDirectory = createTempDirectory({ "x.jsonl": createChatLines("x", "private").join("\n") });
  const row = { sessionId: "x", updatedAt: 1, sessionFile: join(outsideDirectory, "x.jsonl") };
  const source = createTempDirectory({
    [`${SESSIONS_DIRECTORY}/sessions.json`]: JSON.stringify({
      [MAIN_KEY]: row,
      b: { ...row, sessionId: "../../x", sessionFile: "y.jsonl" },
    }),
    "openclaw.json": JSON.stringify({ agents: { defaults: { workspace: outsideDirectory } } }),
  });
  symlinkSync(row.sessionFile, join(source, SESSIONS_DIRECTORY, "y.jsonl"));
  symlinkSync(outsideDirectory, join(source, "workspace"));
  const { importPath, dir: directory } = await setUpImport();
  expect((await importPath(source)).leftOut.join()).toMatch(/not in the source.*Symlinks that point outside/);
  expect(findFilesContaining(directory, "private")).toEqual([]);
});

test("the SQLite import reads the WAL, resets, leaf changes, compressed events and archives", async () => {
  const source = createTempDirectory();
  const formatEntry = (fields) => JSON.stringify({ timestamp: "2026-01-02T00:00:00.000Z", ...fields });
  const lines = [
    ...createChatLines("s", "before the reset"),
    formatEntry({ type: "reset", id: "r", parentId: "a" }),
    createUserLine("b", "r", "kept"),
    formatEntry({ type: "compaction", id: "c", parentId: "b", summary: "the summary", firstKeptEntryId: "b" }),
    createUserLine("d", "c", "abandoned"),
    formatEntry({ type: "leaf", id: "l", parentId: "d", targetId: "c" }),
    createUserLine("e", "l", "second try"),
    createUserLine("f", "e", "aside", { appendMode: "side" }),
  ];
  const database = createAgentDatabase(source, [
    [MAIN_KEY, "s", lines],
    ["agent:main:trip", "cold", []],
  ]);
  onTestFinished(() => database.close());
  const coldRecords = createChatLines("cold", "thawed").map((event_json) =>
    JSON.stringify({ kind: "event", row: { event_json } }),
  );
  database
    .prepare("INSERT INTO session_transcript_cold_archives VALUES ('cold', 'c', ?)")
    .run(zstdCompressSync(coldRecords.join("\n")));
  database
    .prepare("INSERT INTO session_transcript_archives VALUES ('old', ?, 1, 'reset', 'zstd', ?)")
    .run(MAIN_KEY, zstdCompressSync(createChatLines("old", "long ago").join("\n")));
  const databaseDirectory = join(source, "agents/main/agent");
  const readDatabaseFiles = () =>
    readdirSync(databaseDirectory).map((name) => readFileSync(join(databaseDirectory, name), "base64"));
  const snapshot = readDatabaseFiles();

  const { importPath, sendAndWait, getLastRequest, readHistory } = await setUpImport();
  await importPath(source);
  expect(readDatabaseFiles()).toEqual(snapshot);
  await sendAndWait("on");
  expect(getPromptText(getLastRequest())).toMatch(/the summary.*kept.*second try/s);
  expect(getPromptText(getLastRequest())).not.toMatch(/before the reset|abandoned|aside/);
  expect((await sendAndWait("/history")).text).toMatch(/before the reset.*long ago/s);
  expect(await readHistory("trip")).toEqual(["user: thawed"]);

  database.exec("PRAGMA user_version = 24");
  expect(() => readSource(source)).toThrow(/schema version 24, and only version 23/);
});

test("a damaged event is reported, and the other events are imported", async () => {
  const source = createTempDirectory();
  const database = createAgentDatabase(source, [
    [MAIN_KEY, "s", [...createChatLines("s", "1"), createUserLine("b", "a", "2"), createUserLine("c", "b", "3")]],
  ]);
  database.exec("UPDATE transcript_events SET event_json = NULL, event_zstd = x'0102030405060708' WHERE seq = 2");
  database.close();
  const { importPath, readHistory } = await setUpImport();
  expect((await importPath(source)).leftOut).toContain("Event 2 of the session s, which is damaged.");
  expect(await readHistory()).toEqual(["user: 1", "user: 3"]);
});

test("jobs are imported disabled and translated, and dropped fields are reported", async () => {
  const createJob = (id, overrides) => ({
    ...{ id, name: id, enabled: true, schedule: { kind: "every", everyMs: 60_000 }, sessionTarget: "isolated" },
    ...{ payload: { kind: "agentTurn", message: "Go.", lightContext: true }, ...overrides },
  });
  const jobs = [
    createJob("hook", { delivery: { mode: "webhook", to: "https://example.org/s3cret" } }),
    createJob("topic", { delivery: { channel: "telegram", to: "telegram:-1:topic:5", bestEffort: true } }),
    createJob("here", { sessionTarget: "current", sessionKey: "agent:main:slack:direct:ab" }),
    createJob("shell", { payload: { kind: "command" } }),
  ];
  const { importPath, storage } = await setUpImport();
  const rows = { "agent:main:slack:direct:ab": { lastTo: "AB" } };
  const { toDo, leftOut } = await importPath(createFileState(rows, { "cron/jobs.json": JSON.stringify({ jobs }) }));
  expect(JSON.parse(await storage.jobs.read()).jobs).toMatchObject([
    { enabled: false, delivery: { mode: "none" } },
    { enabled: false, delivery: { to: "-1", threadId: "5" } },
    { enabled: false, sessionTarget: "session:agent:main:slack:direct:AB" },
  ]);
  expect(toDo.join()).toMatch(/webhook.*lightContext.*bestEffort.*"current"/);
  expect(toDo.join()).not.toContain("s3cret");
  expect(leftOut.join()).toContain('"shell", which cannot run');
});

test("an imported OpenAI message list can be continued, with its tool calls", async () => {
  const messages = [
    { role: "system", content: "Be brief." },
    { role: "user", content: "Tide?" },
    { role: "assistant", content: null, tool_calls: [{ id: "1", function: { name: "tide", arguments: "{}" } }] },
    { role: "tool", tool_call_id: "1", content: "4.2 m" },
  ];
  const directory = createTempDirectory({
    "My chat.json": `\uFEFF${JSON.stringify(messages)}`,
    "bad.json": '[{"role": "robot"}]',
  });
  const { importPath, sendAndWait, getLastRequest } = await setUpImport();
  expect(await importPath(join(directory, "My chat.json"))).toMatchObject({ keys: ["agent:main:imported-my-chat"] });
  await sendAndWait("And then?", "imported-my-chat");
  expectWellFormed(getLastRequest());
  expect(getPromptText(getLastRequest())).toContain("4.2 m");
  expect(() => readSource(join(directory, "bad.json"))).toThrow(/\[0\]\.role/);
});

test("UI messages are imported with their parts, and system messages and other fields are stored", async () => {
  const json = `{"title": "Tides", "messages": [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "parts": [{"type": "text", "text": "Tide?"}]},
    {"role": "assistant", "parts": [
      {"type": "tool-tide", "toolCallId": "1", "state": "output-available",
       "input": {"id": 9007199254740993}, "output": {"id": 9007199254740995}},
      {"type": "step-start"}, {"type": "text", "text": "High."}]}]}`;
  const { importPath, sendAndWait, readHistory, readLines, getLastRequest } = await setUpImport();
  const { keys, leftOut } = await importPath(join(createTempDirectory({ "ui.json": json }), "ui.json"));
  expect(leftOut).toEqual([expect.stringContaining("system messages"), expect.stringContaining("title")]);
  expect(await readHistory(keys[0])).toEqual([
    "user: Tide?",
    "assistant: ",
    'toolResult: {"id":9007199254740995}',
    "assistant: High.",
  ]);
  await sendAndWait("And then?", keys[0]);
  expect(getPromptText(getLastRequest())).toContain("9007199254740993");
  expect(getPromptText(getLastRequest())).not.toContain("Be brief.");
  expect((await readLines(keys[0]))[1].data).toEqual({ system: "Be brief.", fields: { title: "Tides" } });
});

test("a transcript line with invalid JSON or a malformed message is reported", async () => {
  const damagedLines = [
    '{"type":"message","id":"x",}',
    '{"type":"message","id":"y","message":{"role":"user","text":"hi"}}',
  ];
  const { importPath } = await setUpImport();
  const { leftOut } = await importPath(
    createTempDirectory({ "1.jsonl": [...createChatLines("one", "1"), ...damagedLines].join("\n") }),
  );
  expect(leftOut).toEqual([expect.stringMatching(/^Damaged lines.*2 lines/)]);
});

test("a large integer in the arguments of an imported transcript is not rounded", async () => {
  const call = '{"type":"toolCall","id":"c","name":"f","arguments":{"id":9007199254740993}}';
  const [header] = createChatLines("one");
  const line = `{"type":"message","id":"a","parentId":null,"message":{"role":"assistant","content":[${call}]}}`;
  const { importPath, engine } = await setUpImport();
  const { keys } = await importPath(createTempDirectory({ "1.jsonl": `${header}\n${line}\n` }));
  const { items } = await engine.chat.getHistory(keys[0]);
  expect(items[0].message.content).toMatchObject([{ argumentsJson: '{"id":9007199254740993}' }]);
});

test("a pi directory yields one session per transcript", async () => {
  const { importPath, readHistory } = await setUpImport();
  const files = {
    "agent/sessions/p/1.jsonl": createChatLines("one", "1").join("\r\n"),
    "agent/sessions/q/2.jsonl": "{}",
  };
  expect(await importPath(createTempDirectory(files))).toMatchObject({
    sessions: 1,
    leftOut: [expect.stringContaining("2.jsonl")],
  });
  expect(await readHistory("pi-one")).toEqual(["user: 1"]);
});

test.skipIf(isDataMissing)(`a pi session in format 1 continues from its summary${DATA_TITLE_SUFFIX}`, async () => {
  const { importPath, sendAndWait, getLastRequest } = await setUpImport();
  const { keys } = await importPath(getDataPath("pi-coding-session.jsonl"));
  await sendAndWait("Where were we?", keys[0]);
  expect(JSON.stringify(getLastRequest().messages[0])).toContain("<summary>");
});

function translateSettings(settings, format = "openclaw-files", files = {}) {
  const { openclaw } = readSource(createTempDirectory({ "openclaw.json": JSON.stringify(settings), ...files }));
  return translateConfig(openclaw, format);
}

test.each([
  ["openclaw-files", {}, { dailyHour: 4 }, { dailyHour: 4 }],
  ["openclaw-files", { idleMinutes: 1 }, { idleMs: 60_000 }, { idleMs: 60_000 }],
  ["openclaw-files", { reset: { mode: "idle" } }, {}, {}],
  ["openclaw-sqlite", {}, {}, {}],
  ["openclaw-sqlite", { reset: { atHour: 6 } }, { dailyHour: 6 }, { dailyHour: 6 }],
  ["openclaw-sqlite", { resetByType: { group: { atHour: 6 } } }, {}, { dailyHour: 6 }],
])("the reset policy of %s with %j is kept", (format, session, directPolicy, groupPolicy) => {
  const config = parseConfig(translateSettings({ session }, format).settings, "/state");
  const keys = [MAIN_KEY, "agent:main:slack:group:1"];
  expect(keys.map((key) => resolveResetPolicy(config.session, key, undefined))).toEqual([directPolicy, groupPolicy]);
});

test("config translation separates owners from senders, disables channels and heartbeats, and widens no rule", () => {
  const sourceSettings = {
    commands: { ownerAllowFrom: [1] },
    channels: { telegram: { botToken: "1:abc", allowFrom: ["tg:1", 2] } },
    session: { dmScope: "main" },
    agents: { defaults: { heartbeat: { every: "1h" } }, entries: { main: {}, work: {} } },
    bindings: [{ agentId: "work", match: { channel: "discord", guildId: "9" } }],
    models: { providers: { openai: { baseUrl: "nowhere", apiKey: "k" } } },
  };
  const { settings } = translateSettings(sourceSettings);
  const config = parseConfig(settings, "/state");
  expect(config).toMatchObject({ warnings: [], bindings: [], session: { owners: ["telegram:1"] } });
  expect([config.session.dmScope, config.defaultAgent.heartbeat.every, config.models.providers]).toEqual([
    undefined,
    0,
    {},
  ]);
  expect([...config.agents.keys()]).toEqual(["main", "work"]);
  expect(config.channels.telegram?.enabled).toBeFalsy();
  expect(translateSettings({ ...sourceSettings, commands: {} }).settings.session.owners).toBeUndefined();
  const pairingFiles = { "credentials/telegram-allowFrom.json": '{"allowFrom": ["7"]}' };
  expect(translateSettings({}, "openclaw-files", pairingFiles).settings.session.owners).toEqual(["telegram:7"]);
});

test("damaged lines are reported, also in a dry run, but blank, CRLF and very long lines are not", async () => {
  const { importPath } = await setUpImport();
  const validLines = [...createChatLines("s0", "long ".repeat(300_000)), "", " ", createUserLine("b", "a", "two")];
  const source = createFileState(
    { [MAIN_KEY]: {}, "agent:main:torn": {} },
    {
      [`${SESSIONS_DIRECTORY}/s0.jsonl`]: validLines.join("\r\n"),
      [`${SESSIONS_DIRECTORY}/s1.jsonl`]: [
        ...createChatLines("s1", "one"),
        "oops}",
        createUserLine("b", "a", "two"),
        '{"type":"mess',
      ].join("\n"),
    },
  );
  for (const dryRun of [true, false])
    expect((await importPath(source, dryRun)).leftOut).toEqual([
      expect.stringMatching(/: 2 lines in agent:main:torn\.$/),
    ]);
});
