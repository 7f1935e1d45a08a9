import { existsSync, readdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { parseConfig } from "../src/config/config.ts";
import { loadConfig } from "../src/config/load-config.ts";
import { callMethod } from "../src/gateway/methods/table.ts";
import { toToolSpec } from "../src/tools/mcp/spec.ts";
import {
  createHarness,
  getPromptText,
  MAIN_KEY,
  NOON,
  repeatWord,
  SESSIONS_DIRECTORY,
  toolCallEchoScript,
} from "./support/harness.ts";
import { toJsonl } from "./support/jsonl.ts";
import { hourlyJob } from "./support/scheduling.ts";
import { createTempDirectory, writeFiles } from "./support/scratch.ts";

const timestamp = new Date(NOON).toISOString();
const buildTranscript = (text, header = {}) =>
  toJsonl([
    { type: "session", version: 3, id: "s", timestamp, ...header },
    { type: "message", id: "e", parentId: null, timestamp, message: { role: "user", content: text, timestamp: NOON } },
  ]);
const buildStoreFiles = (row) => ({
  [`${SESSIONS_DIRECTORY}/sessions.json`]: JSON.stringify({ [MAIN_KEY]: { sessionId: "s", updatedAt: NOON, ...row } }),
});
const FOREIGN_TRANSCRIPT = buildTranscript("foreign");

/** Creates a state directory and a sibling transcript that must be neither read nor modified. */
function createSandbox(files = {}) {
  const root = createTempDirectory({ "outside.jsonl": FOREIGN_TRANSCRIPT });
  const [directory, outsidePath] = [join(root, "state"), join(root, "outside.jsonl")];
  writeFiles(directory, { "workspace/own.txt": "own", ...files });
  const expectUntouched = (...outputs) => {
    expect([readdirSync(root).sort(), readFileSync(outsidePath, "utf8")]).toEqual([
      ["outside.jsonl", "state"],
      FOREIGN_TRANSCRIPT,
    ]);
    expect(JSON.stringify(outputs)).not.toContain("foreign");
  };
  return { root, directory, outsidePath, expectUntouched };
}

/** Runs the operations that read or write a transcript, and returns their outputs. */
async function exerciseSession(harness, key = MAIN_KEY) {
  expect(await harness.sendAndWait("one", key)).toMatchObject({ kind: "replied" });
  expect(await harness.sendAndWait("two", key)).toMatchObject({ kind: "replied" });
  const history = await harness.readHistory(key);
  expect(history.slice(-4)).toEqual(["user: one", "assistant: re: one", "user: two", "assistant: re: two"]);
  const exportResult = await callMethod(harness.engine, "sessions.export", { key });
  return [
    history,
    exportResult,
    await harness.sendAndWait("/history", key),
    await harness.sendAndWait("/new", key),
    harness.model.requests.map(getPromptText),
  ];
}

describe("path confinement", () => {
  test.each(["../../../../outside.jsonl", "..\\..\\outside.jsonl", "a\0.jsonl", "../../../journal.sqlite", ""])(
    "the sessionFile %j is replaced by the path derived from the session id",
    async (sessionFile) => {
      const { directory, expectUntouched } = createSandbox({
        ...buildStoreFiles({ sessionFile }),
        [`${SESSIONS_DIRECTORY}/s.jsonl`]: buildTranscript("own"),
      });
      const outputs = await exerciseSession(await createHarness({ dir: directory }));
      expect(outputs[0][0]).toBe("user: own");
      expectUntouched(outputs);
    },
  );

  test("an overlong file name in a row or a header does not block the session", async () => {
    const { directory } = createSandbox();
    const name = join(directory, SESSIONS_DIRECTORY, `${"x".repeat(300)}.jsonl`);
    const header = { parentSession: name, tidemark: { sessionKey: MAIN_KEY, continuesAfter: "x", earlier: [name] } };
    writeFiles(directory, {
      ...buildStoreFiles({ sessionFile: name }),
      [`${SESSIONS_DIRECTORY}/s.jsonl`]: buildTranscript("own", header),
    });
    expect((await exerciseSession(await createHarness({ dir: directory })))[0][0]).toBe("user: own");
  });

  test.each([
    ["a file outside", "outside.jsonl"],
    ["a file outside that does not exist yet", "new.jsonl"],
    ["itself", `state/${SESSIONS_DIRECTORY}/s.jsonl`],
  ])("a transcript that is a symlink to %s is treated as missing", async (_, target) => {
    const { root, directory, expectUntouched } = createSandbox(buildStoreFiles());
    symlinkSync(join(root, target), join(directory, SESSIONS_DIRECTORY, "s.jsonl"));
    expectUntouched(await exerciseSession(await createHarness({ dir: directory })));
  });

  test("path traversal in a session id or in a header's links is not followed", async () => {
    const traversalPath = "../../../../outside";
    const headerMetadata = { sessionKey: MAIN_KEY, continuesAfter: "e", earlier: [`${traversalPath}.jsonl`] };
    const linkingTranscript = buildTranscript("own", {
      parentSession: `${traversalPath}.jsonl`,
      tidemark: headerMetadata,
    });
    for (const files of [
      buildStoreFiles({ sessionId: traversalPath }),
      { ...buildStoreFiles(), [`${SESSIONS_DIRECTORY}/s.jsonl`]: linkingTranscript },
    ]) {
      const { directory, expectUntouched } = createSandbox(files);
      expectUntouched(await exerciseSession(await createHarness({ dir: directory })));
    }
  });

  test("path traversal in a job id reaches no file outside the run logs", async () => {
    const id = "../../../outside";
    const { directory, expectUntouched } = createSandbox({ "cron/jobs.json": JSON.stringify({ jobs: [{ id }] }) });
    const harness = await createHarness({ dir: directory });
    const runs = await callMethod(harness.engine, "cron.runs", { id }).catch(String);
    await callMethod(harness.engine, "cron.remove", { id });
    expectUntouched(runs);
  });

  test("for any chat ids, files stay in the sessions and audiences directories", async () => {
    const { directory, expectUntouched } = createSandbox();
    const harness = await createHarness({ dir: directory, script: toolCallEchoScript });
    const segmentArbitrary = fc.constantFrom(
      "..",
      "/",
      "\\",
      "../../../../",
      "%2F",
      "\0",
      "C:",
      "é".repeat(60),
      "outside",
    );
    const id = fc.array(segmentArbitrary, { minLength: 1, maxLength: 4 }).map((segments) => segments.join(""));
    const chatType = fc.constantFrom("direct", "group");
    const text = JSON.stringify({ tool: "write", path: "mine.txt", content: "x" });
    await fc.assert(
      fc.asyncProperty(fc.record({ chatType, chatId: id, senderId: id, accountId: id, threadId: id }), async (ids) => {
        expect((await harness.receiveAndWait({ ...ids, text })).text).toMatch(/^Wrote/);
      }),
      { numRuns: 15 },
    );
    await harness.engine.close();
    const files = readdirSync(join(directory, "agents"), { recursive: true }).filter((name) => name.includes("."));
    expect(files.filter((name) => !/^main\/(sessions\/[^/]+|audiences\/\w{32}\/mine.txt)$/.test(name))).toEqual([]);
    expectUntouched();
  });

  test("for any path, a tool reads and writes only inside its directory", async () => {
    const { root, directory, expectUntouched } = createSandbox();
    const links = { up: root, out: join(root, "outside.jsonl"), gone: join(root, "new"), loop: "loop", here: "." };
    for (const [name, target] of Object.entries(links)) symlinkSync(target, join(directory, "workspace", name));
    const harness = await createHarness({ dir: directory });
    const workspace = harness.storage.getDirectory("main", "owner");
    const segmentArbitrary = fc.constantFrom("..", ".", "", "a", "outside.jsonl", root, ...Object.keys(links));
    await fc.assert(
      fc.asyncProperty(fc.array(segmentArbitrary, { minLength: 1, maxLength: 4 }), async (segments) => {
        const path = segments.join("/");
        const outputs = [await workspace.read(path).catch(String)];
        await workspace.append(path, "x").catch(String);
        // A write would replace the dangling symlink, which later cases need.
        if (segments.at(-1) !== "gone") await workspace.write(path, "x").catch(String);
        expectUntouched(outputs);
      }),
      { numRuns: 150 },
    );
    expect(existsSync(join(directory, "a"))).toBe(false);
  });
});

describe.each(["__proto__", "constructor", "toString"])("%s is plain data", (propertyName) => {
  test("as a key, an id, a file, a tool and a setting", async () => {
    const harness = await createHarness({ script: toolCallEchoScript });
    const ids = {
      chatId: propertyName,
      senderId: propertyName,
      senderName: propertyName,
      accountId: propertyName,
      threadId: propertyName,
      messageId: propertyName,
    };
    expect(await harness.receiveAndWait({ ...ids, text: propertyName })).toMatchObject({ text: propertyName });
    await harness.sendAndWait(JSON.stringify({ tool: "write", path: propertyName, content: "mine" }), propertyName);
    expect((await harness.sendAndWait(JSON.stringify({ tool: "read", path: propertyName }), propertyName)).text).toBe(
      "mine",
    );
    expect((await harness.sendAndWait(JSON.stringify({ tool: propertyName }), propertyName)).text).toContain(
      `no tool "${propertyName}"`,
    );
    expect((await harness.sendAndWait(`/think ${propertyName}`, propertyName)).text).toContain("not a choice");
    expect((await harness.sendAndWait(`/model ${propertyName}/${propertyName}`, propertyName)).text).toContain(
      "There is no provider",
    );
    await expect
      .poll(() => callMethod(harness.engine, "sessions.search", { query: propertyName }), { timeout: 15_000 })
      .toHaveProperty("results.0.sessionKey");
    await expect(callMethod(harness.engine, "sessions.list", { agentId: propertyName })).rejects.toThrow(
      /no agent|agentId/,
    );
    expect(await (await harness.restart()).readHistory(propertyName)).toContain("assistant: mine");
  });

  test("as a field of a row or a job", async () => {
    const extraFields = { [propertyName]: { label: "inherited", enabled: false } };
    const job = { id: "j", name: "J", schedule: { kind: "every", everyMs: 3_600_000 }, ...extraFields };
    const jobs = JSON.stringify({ jobs: [{ ...job, payload: { kind: "systemEvent", text: "x" } }] });
    const harness = await createHarness({ files: { ...buildStoreFiles(extraFields), "cron/jobs.json": jobs } });
    await harness.sendAndWait("one");
    expect((await harness.getRow()).label).toBeUndefined();
    expect((await harness.engine.cron.list()).problems).toEqual([
      expect.stringContaining(`unknown key "${propertyName}"`),
    ]);
    await harness.engine.cron.add(hourlyJob);
    await harness.engine.close();
    const readJson = (path) => JSON.parse(readFileSync(join(harness.dir, path), "utf8"));
    for (const storedObject of [
      readJson(`${SESSIONS_DIRECTORY}/sessions.json`)[MAIN_KEY],
      readJson("cron/jobs.json").jobs[0],
    ])
      expect(Object.entries(storedObject)).toContainEqual([propertyName, extraFields[propertyName]]);
  });

  test("as the id of an entry", async () => {
    const resultMessage = { role: "toolResult", toolCallId: "c", toolName: "read", content: repeatWord(30_000) };
    const callMessage = { role: "assistant", content: [{ type: "toolCall", id: "c", name: "read", arguments: {} }] };
    const entries = [
      { type: "message", id: "a", parentId: "e", timestamp, message: callMessage },
      { type: "message", id: propertyName, parentId: "a", timestamp, message: resultMessage },
    ];
    const harness = await createHarness({
      window: 64_000,
      config: { agents: { defaults: { contextPruning: { mode: "cache-ttl", keepLastAssistants: 0 } } } },
      files: { ...buildStoreFiles(), [`${SESSIONS_DIRECTORY}/s.jsonl`]: buildTranscript("own") + toJsonl(entries) },
    });
    harness.clock.advance(3_600_000);
    await harness.sendAndWait("one");
    expect(getPromptText(harness.getLastRequest()).length).toBeLessThan(10_000);
  });

  test("as a config key, or is reported as ignored", () => {
    const stateDirectory = createTempDirectory({
      "tidemark.json": `{ gateway: { auth: { token: "\${${propertyName}}" } } }`,
    });
    expect(() => loadConfig({ TIDEMARK_STATE_DIR: stateDirectory })).toThrow(`variable ${propertyName} is not set`);
    const parsedConfig = parseConfig({ gateway: { [propertyName]: { port: 1 } } }, "/state");
    expect([parsedConfig.gateway.port, parsedConfig.warnings]).toEqual([
      18700,
      [expect.stringContaining(propertyName)],
    ]);
    const agents = { defaults: { models: { [propertyName]: {} } }, list: [{ id: "a", models: {} }] };
    const { session, warnings } = parseConfig(
      { agents, session: { identityLinks: { [propertyName]: ["sms:1"] } } },
      "/state",
    );
    expect([...Object.keys(session.identityLinks), ...warnings].join()).toContain(propertyName);
  });

  test("as a parameter of an MCP tool", () => {
    const inputSchema = { type: "object", anyOf: [{ properties: { [propertyName]: { type: "string" } } }] };
    expect(Object.keys(toToolSpec("s", { name: "t", inputSchema }).parameters.properties)).toEqual([propertyName]);
  });
});
