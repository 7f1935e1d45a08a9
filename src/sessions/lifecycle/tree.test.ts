import * as fc from "fast-check";
import { describe, expect, test, vi } from "vitest";
import {
  createHarness,
  expectWellFormed,
  getLastText,
  getPromptText,
  hangForever,
  MAIN_KEY,
  repeatWord,
  toolCallEchoScript,
} from "../../../test/support/harness.ts";
import { scriptedModel } from "../../testing/scripted-model.ts";

const sendMessages = async (harness, texts, key) => {
  for (const text of texts) await harness.sendAndWait(text, key);
};
const findEntryId = async (harness, text) =>
  (await harness.engine.sessions.search({ query: `"${text}"`, roles: ["user"], limit: 1, waitMs: 20_000 })).hits[0]
    .entryId;
const getUserTexts = async (harness, key) =>
  (await harness.readHistory(key)).filter((line) => line.startsWith("user: ")).map((line) => line.slice(6, 16));
const ROTATION_CONFIG = { agents: { defaults: { compaction: { truncateAfterCompaction: true } } } };

describe("branches", () => {
  test("/undo reverts one turn at a time and deletes no entries", async () => {
    let harness = await createHarness();
    expect((await harness.sendAndWait("/undo")).text).toBe("There is nothing to undo.");
    await sendMessages(harness, ["apple", "birch", "cedar"]);
    const initialLines = await harness.readLines();
    expect([(await harness.sendAndWait("/undo")).text, (await harness.sendAndWait("/undo")).text]).toEqual([
      'Undone: "cedar"',
      'Undone: "birch"',
    ]);
    harness = await harness.restart();
    await harness.sendAndWait("daisy");
    expectWellFormed(harness.getLastRequest());
    expect(getPromptText(harness.getLastRequest())).not.toMatch(/birch|cedar/);
    expect(await getUserTexts(harness)).toEqual(["apple", "daisy"]);
    expect((await harness.readLines()).slice(0, initialLines.length)).toEqual(initialLines);
    expect((await harness.sendAndWait("/search cedar")).text).toMatch(/user: cedar/);
  });

  test("a rewind summarises the abandoned branch, and a switch restores it", async () => {
    const harness = await createHarness({ summary: () => "We tried trees." });
    await sendMessages(harness, ["apple", `birch ${repeatWord(100)}`, "cedar"]);
    const message = await harness.engine.branches.rewind(MAIN_KEY, await findEntryId(harness, "birch"), {
      summarize: true,
    });
    expect(message[0].text).toMatch(/^birch/);
    await harness.sendAndWait("daisy");
    expect(getPromptText(harness.getLastRequest())).toMatch(/apple.*We tried trees.*daisy/s);
    const branches = await harness.engine.branches.list(MAIN_KEY);
    expect(branches).toMatchObject([
      { headline: "daisy", messageCount: 4, active: true },
      { headline: "cedar", messageCount: 6, active: false },
    ]);
    await harness.engine.branches.switchTo(MAIN_KEY, branches[1].leafEntryId, { summarize: false });
    await harness.sendAndWait("elder");
    expect(await getUserTexts(harness)).toEqual(["apple", "birch tide", "cedar", "elder"]);
    await expect(harness.engine.branches.rewind(MAIN_KEY, "nope", { summarize: false })).rejects.toThrow(/nope/);
  });

  test.each([{}, ROTATION_CONFIG])(
    "a rewind or a fork can target an entry before a compaction, with %j",
    async (config) => {
      const harness = await createHarness({ config, window: 8000 });
      await sendMessages(harness, [
        "apple",
        "birch",
        repeatWord(2500),
        "cedar",
        "/compact",
        repeatWord(2500),
        "daisy",
        "/compact",
      ]);
      const id = await findEntryId(harness, "birch");
      const { key } = await harness.engine.branches.fork(MAIN_KEY, id);
      await harness.sendAndWait("forked", key);
      expect([await getUserTexts(harness, key), (await getUserTexts(harness)).length]).toEqual([
        ["apple", "forked"],
        6,
      ]);
      await harness.engine.branches.rewind(MAIN_KEY, id, { summarize: false });
      await harness.sendAndWait("elder");
      expect(await getUserTexts(harness)).toEqual(["apple", "elder"]);
      expect(getPromptText(harness.getLastRequest())).not.toMatch(/A summary|cedar/);
      expect((await harness.sendAndWait("/search daisy")).text).toMatch(/user: daisy/);
    },
  );

  test("a switch finds its branch in a session that was resumed", async () => {
    const harness = await createHarness();
    await sendMessages(harness, ["apple", "birch", "/undo", "cedar", "/new", "/resume"]);
    const { leafEntryId } = (await harness.engine.branches.list(MAIN_KEY)).find(({ headline }) => headline === "birch");
    await harness.engine.branches.switchTo(MAIN_KEY, leafEntryId, { summarize: false });
    await harness.sendAndWait("daisy");
    expect(getPromptText(harness.getLastRequest())).toMatch(/apple.*birch.*daisy/s);
  });

  test.each([{}, ROTATION_CONFIG])(
    "after any sequence of actions the prompt matches the history, with %j",
    async (config) => {
      const harness = await createHarness({
        config,
        summary: (request) => `Of ${getPromptText(request).match(/m\d+\b/g)}.`,
      });
      const actionArbitrary = fc.tuple(
        fc.constantFrom("say", "say", "say", "/undo", "/new", "/resume", "/compact", "switch"),
        fc.nat(),
      );
      for (const [index, [action, branchSeed]] of (await fc.sample(actionArbitrary, { numRuns: 120 })).entries()) {
        const branches = action === "switch" ? await harness.engine.branches.list(MAIN_KEY) : [];
        if (branches.length > 0)
          await harness.engine.branches.switchTo(MAIN_KEY, branches[branchSeed % branches.length].leafEntryId, {
            summarize: false,
          });
        else await harness.sendAndWait(action.startsWith("/") ? action : `m${index} ${repeatWord(200)}`);
        if (action !== "say") continue;
        const extractMarkers = (text) => [...new Set(text.match(/\bm\d+\b/g))].sort();
        expect(extractMarkers(getPromptText(harness.getLastRequest()).replaceAll("\\n", " "))).toEqual(
          extractMarkers(String(await getUserTexts(harness))),
        );
      }
    },
  );

  test("a rewind into a tool call leaves a well-formed context", async () => {
    const harness = await createHarness({ script: toolCallEchoScript });
    await harness.sendAndWait('{"tool": "list"}');
    await harness.engine.branches.rewind(MAIN_KEY, (await harness.readLines())[2].id, { summarize: false });
    await harness.sendAndWait("Go on.");
    expectWellFormed(harness.getLastRequest());
  });
});

test.each([{}, ROTATION_CONFIG])(
  "/history lists earlier sessions and /resume continues one, with %j",
  async (config) => {
    let harness = await createHarness({ config, window: 8000 });
    expect((await harness.sendAndWait("/resume")).text).toBe("There are no earlier sessions.");
    await sendMessages(harness, [
      "apple",
      repeatWord(2500),
      "birch",
      "/compact",
      "/new",
      "/new",
      "cedar",
      "/new",
      "daisy",
    ]);
    expect((await harness.sendAndWait("/history")).text).toMatch(/^1\. .*"cedar".*\n2\. .*"birch".*\nGo back/);
    for (const invalidArgument of ["3", "0", "last", "no-such-id"])
      expect((await harness.sendAndWait(`/resume ${invalidArgument}`)).text).toMatch(/no such session/);
    await harness.sendAndWait("/resume 2");
    harness = await harness.restart();
    await harness.sendAndWait("elder");
    expect(getPromptText(harness.getLastRequest())).toMatch(/A summary.*birch.*elder/s);
    expect(await getUserTexts(harness)).toEqual(["apple", "tide tide ", "birch", "elder"]);
    expect((await harness.sendAndWait("/history")).text).toMatch(/^1\. .*"daisy"/);
    expect((await harness.sendAndWait("/search birch")).text.match(/user: birch/g)).toHaveLength(1);
    const id = /"cedar" \((.+)\)/.exec((await harness.sendAndWait("/history")).text)[1];
    expect((await harness.sendAndWait(`/resume ${id}`)).text).toMatch(/ended with "cedar"/);
  },
);

describe("a new thread", () => {
  const groupEnvelope = { chatType: "group", chatId: "g", channel: "slack" };
  const THREAD_KEY = "agent:main:slack:group:g:thread:7";

  test("is forked from its chat, and is independent afterwards", async () => {
    const harness = await createHarness();
    await harness.receiveAndWait({ ...groupEnvelope, text: "apple" });
    await harness.receiveAndWait({ ...groupEnvelope, threadId: "7", text: "birch" });
    expect(getPromptText(harness.getLastRequest())).toMatch(/apple.*birch/s);
    expect((await harness.readLines(THREAD_KEY))[0].parentSession).toBe(
      (await harness.getRow("agent:main:slack:group:g")).sessionFile,
    );
    const { hits } = await harness.engine.sessions.search({
      query: "apple",
      roles: ["user"],
      limit: 9,
      waitMs: 20_000,
    });
    expect(hits.map(({ key }) => key)).toEqual(["agent:main:slack:group:g"]);
    await harness.receiveAndWait({ ...groupEnvelope, text: "cedar" });
    expect(getPromptText(harness.getLastRequest())).not.toContain("birch");
  });

  test("starts empty if its chat is too large for its model", async () => {
    const harness = await createHarness({
      window: 8000,
      config: { agents: { defaults: { compaction: { enabled: false } } } },
    });
    await harness.receiveAndWait({ ...groupEnvelope, text: repeatWord(6000) });
    await harness.receiveAndWait({ ...groupEnvelope, threadId: "7", text: "birch" });
    expect(await getUserTexts(harness, THREAD_KEY)).toEqual(["birch"]);
  });
});

describe("a sub-agent", () => {
  const formatSpawnCall = (task) => JSON.stringify({ tool: "sessions_spawn", task });
  const listChildSessions = async (harness) =>
    (await harness.engine.sessions.list({ limit: 10, offset: 0 })).sessions.filter(({ key }) => key !== MAIN_KEY);
  const hangingScript = (request) =>
    getLastText(request).endsWith("\nwork") ? hangForever() : toolCallEchoScript(request);

  test("inherits its parent's context under a separate key, and returns a report", async () => {
    const harness = await createHarness({
      script: toolCallEchoScript,
      config: { agents: { defaults: { maxConcurrent: 1 } } },
    });
    await harness.sendAndWait("apple");
    expect((await harness.sendAndWait(formatSpawnCall("Count."))).text).toMatch(
      /^Report from agent:main:subagent:[\w-]{36}:\nCount\.$/,
    );
    const childRequest = harness.listRequests("turn").at(-2);
    expectWellFormed(childRequest);
    expect(getPromptText(childRequest)).toContain("apple");
    expect(await listChildSessions(harness)).toMatchObject([{ row: { spawnedBy: MAIN_KEY, spawnDepth: 1 } }]);
  });

  test("starts empty if the parent's context exceeds its model's window", async () => {
    const smallModel = scriptedModel(() => "Done.", { id: "small", window: 4000 });
    const config = { agents: { defaults: { model: "test/scripted", subagents: { model: "test/small" } } } };
    const harness = await createHarness({ script: toolCallEchoScript, models: [smallModel], config });
    await sendMessages(harness, [repeatWord(5000), formatSpawnCall("Count.")]);
    expect(smallModel.requests.map(({ messages }) => messages.length)).toEqual([1]);
  });

  test("inherits its parent's write access to the notes", async () => {
    const harness = await createHarness({ script: toolCallEchoScript });
    expect(
      (await harness.sendAndWait(formatSpawnCall('{"tool": "write", "path": "MEMORY.md", "content": "x"}'))).text,
    ).toMatch(/Wrote 1/);
  });

  test("is limited in depth and in number", async () => {
    const calls = [1, 2, 3].map((task) => ({ name: "sessions_spawn", arguments: { task: `Task ${task}` } }));
    const harness = await createHarness({
      script: (request) => (getLastText(request) === "many" ? { calls } : toolCallEchoScript(request)),
      config: { agents: { defaults: { subagents: { maxChildrenPerAgent: 2 } } } },
    });
    expect((await harness.sendAndWait(formatSpawnCall(formatSpawnCall("Deeper.")))).text).toMatch(/only go 1 deep/);
    expect((await harness.sendAndWait("many")).text).toMatch(/2 sub-agents at most/);
    expect(await listChildSessions(harness)).toHaveLength(3);
  });

  test("stops with its parent", async () => {
    const harness = await createHarness({ script: hangingScript });
    const outcome = harness.sendAndWait(formatSpawnCall("work"));
    await vi.waitFor(() => expect(harness.model.requests).toHaveLength(2));
    await harness.sendAndWait("/stop");
    await harness.engine.waitUntilIdle();
    expect([(await outcome).kind, harness.model.requests[1].signal.aborted]).toEqual(["aborted", true]);
  });

  test("resumes once after a restart, and its parent receives the report", async () => {
    let harness = await createHarness({ script: hangingScript });
    const receipt = await harness.send(formatSpawnCall("work"));
    await vi.waitFor(() => expect(harness.model.requests).toHaveLength(2));
    harness = await harness.restart({ script: toolCallEchoScript });
    expect((await harness.engine.chat.waitForOutcome(receipt)).text).toMatch(/^Report from .*\nwork$/);
    expect(await listChildSessions(harness)).toHaveLength(1);
  });
});
