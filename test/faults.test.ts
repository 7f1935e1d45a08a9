import { readFileSync, writeFileSync } from "node:fs";
import { describe, expect, test, vi } from "vitest";
import { scriptedModel } from "../src/testing/scripted-model.ts";
import { createHarness, getLastText, getPromptText, hangForever, MAIN_KEY, repeatWord } from "./support/harness.ts";

// Tests for the faults in faults.md that span several modules. The others are tested next to their source.

test("every test that faults.md names exists", () => {
  const rows = readFileSync("test/faults.md", "utf8").match(/^\| (?!Fault \|).*/gm);
  const linksByRow = rows.map((row) => [...row.matchAll(/\]\((\S+)\) “(.+?)”/g)]);
  expect(rows.filter((row, index) => linksByRow[index].length === 0 && !row.includes("Cannot happen"))).toEqual([]);
  const hasTestTitle = ([, file, title]) =>
    new RegExp(`["\`]${title.replace(/[^\w ]/g, "\\$&")}("|\\$\\{)`).test(readFileSync(`test/${file}`, "utf8"));
  expect(
    linksByRow
      .flat()
      .filter((link) => !hasTestTitle(link))
      .map(([text]) => text),
  ).toEqual([]);
});

const createConfig = (defaults, overrides) => ({ agents: { defaults }, ...overrides });
const sendAndWaitForIdle = async (harness, text) =>
  [await harness.sendAndWait(text), await harness.engine.waitUntilIdle()][0];
const readCompactions = async (harness) => (await harness.readLines()).filter(({ type }) => type === "compaction");

describe("messages and replies", () => {
  test("the first message is in the transcript before the model call", async () => {
    const harness = await createHarness({
      script: async () => (await harness.readLines()).map(({ type }) => type).join(),
    });
    expect(await harness.sendAndWait("one")).toMatchObject({ text: "session,message" });
  });

  test("another agent's row resolves its transcript in that agent's directory", async () => {
    const harness = await createHarness({ config: { agents: { list: [{ id: "main" }, { id: "crew" }] } } });
    const key = "agent:crew:main";
    await harness.sendAndWait("one", key);
    await harness.storage.updateSessionStoreEntry(key, (row) => ({ ...row, sessionFile: "C:\\gone\\other.jsonl" }));
    expect(await harness.sendAndWait("two", key)).toEqual({ kind: "replied", text: "re: two" });
    expect(await harness.readHistory(key)).toHaveLength(4);
  });

  test("a reply is routed to its message's origin, and a system event changes no route", async () => {
    const replyBarrier = Promise.withResolvers();
    const harness = await createHarness({
      script: (request) => replyBarrier.promise.then(() => `re: ${getLastText(request)}`),
      config: { session: { owners: ["telegram:1", "slack:U2"] } },
    });
    const sendFromChannel = async (channel, chatId) => {
      const address = { channel, chatType: "direct", chatId };
      const receipt = await harness.receive({ ...address, senderId: chatId, text: channel });
      await harness.engine.outbox.registerPendingReply(receipt, address);
      return { key: receipt.key, id: receipt.runId };
    };
    const receipts = [await sendFromChannel("telegram", "1"), await sendFromChannel("slack", "U2")];
    replyBarrier.resolve();
    for (const receipt of receipts) await harness.engine.outbox.waitUntilEnqueued(receipt);
    expect(receipts.map(({ key }) => key)).toEqual([MAIN_KEY, MAIN_KEY]);
    const outboxTexts = (await harness.engine.outbox.list()).map(
      ({ value }) => `${value.address.chatId} ${value.text}`,
    );
    expect(outboxTexts.sort()).toEqual(["1 re: telegram", "U2 re: slack"]);
    const schedule = { kind: "every", everyMs: 60_000 };
    await harness.engine.cron.add({ name: "Tick", schedule, payload: { kind: "systemEvent", text: "tick" } });
    harness.clock.advance(60_000);
    await harness.engine.waitUntilIdle();
    expect(getPromptText(harness.getLastRequest())).toContain("tick");
    expect(await harness.getRow()).toMatchObject({ lastChannel: "slack", lastTo: "U2" });
  });

  test("no chat is routed to a cron job's session key", async () => {
    const harness = await createHarness();
    await expect(harness.receive({ channel: "cron" })).rejects.toThrow("cannot name a channel");
    const { key } = await harness.receive({ accountId: "cron", senderId: "cron:job" });
    expect(key).not.toContain(":cron:");
  });

  test("a locked transcript does not trigger a model fallback", async () => {
    const fallbackModel = scriptedModel(() => "no", { id: "b" });
    const model = { primary: "test/scripted", fallbacks: ["test/b"] };
    const harness = await createHarness({
      models: [fallbackModel],
      config: createConfig({ model }, { session: { writeLock: { acquireTimeoutMs: 20 } } }),
      async script() {
        const lockPayload = { pid: process.ppid, createdAt: new Date().toISOString() };
        writeFileSync(`${(await harness.getRow()).sessionFile}.lock`, JSON.stringify(lockPayload));
        return "yes";
      },
    });
    await harness.send("one");
    await vi.waitFor(() => expect(JSON.stringify([harness.logs, harness.events])).toMatch(/busy|locked/));
    expect([harness.model.requests.length, fallbackModel.requests.length]).toEqual([1, 0]);
  });

  test("a heartbeat's model and window do not apply to the next turn", async () => {
    const smallModel = scriptedModel(() => "HEARTBEAT_OK", { id: "small", window: 4000 });
    const harness = await createHarness({
      models: [smallModel],
      config: createConfig({ heartbeat: { every: "1h", model: "test/small" } }),
    });
    await sendAndWaitForIdle(harness, repeatWord(10_000));
    harness.clock.advance(3_600_000);
    await harness.engine.waitUntilIdle();
    expect(await harness.sendAndWait("two")).toMatchObject({ text: "re: two" });
    expect(smallModel.requests).toHaveLength(1);
    expect(await harness.getRow()).toMatchObject({ model: "scripted", contextTokens: 200_000, compactionCount: 0 });
  });
});

describe("compaction", () => {
  test("each message is kept or summarised, and summaries do not accumulate", async () => {
    const harness = await createHarness({ window: 8000 });
    const facts = Array.from({ length: 16 }, (_, index) => `fact ${index}.`);
    for (const fact of facts) await sendAndWaitForIdle(harness, `${fact} ${repeatWord(900)}`);
    const compactions = await readCompactions(harness);
    expect(compactions.length).toBeGreaterThan(2);
    const promptText = [...harness.listRequests("summary"), harness.getLastRequest()].map(getPromptText).join();
    expect(facts.filter((fact) => !promptText.includes(`${fact} ${repeatWord(900)}`))).toEqual([]);
    expect(compactions.at(-1).summary.match(/A summary/g)).toHaveLength(1);
  });

  test("keepRecentTokens above the window does not cause a compaction loop", async () => {
    const harness = await createHarness({
      window: 8000,
      config: createConfig({ compaction: { keepRecentTokens: 50_000 } }),
    });
    for (let turn = 0; turn < 12; turn++)
      expect(await sendAndWaitForIdle(harness, repeatWord(900))).toMatchObject({ kind: "replied" });
    expect(harness.listRequests("summary").length).toBeGreaterThan(0);
    expect(harness.listRequests("summary").length).toBeLessThan(6);
  });

  test("the summary stays small with 500 identifiers and a summariser that ignores the format", async () => {
    const harness = await createHarness({
      window: 16_000,
      config: createConfig({ compaction: { mode: "safeguard" } }),
    });
    await harness.sendAndWait(Array.from({ length: 500 }, (_, index) => `ORD-${70_000 + index}`).join(" "));
    expect((await harness.sendAndWait("/compact")).text).toMatch(/^Compacted/);
    expect(harness.listRequests("summary").length).toBeLessThan(4);
    const { parts } = await harness.engine.sessions.getContextReport(MAIN_KEY);
    expect(parts.find(({ name }) => name === "carried").tokens).toBeLessThanOrEqual(1600);
    expect((await readCompactions(harness))[0].summary).toContain("ORD-70");
  });

  test("a thread of a compacted chat starts from its summary", async () => {
    const harness = await createHarness({ config: { session: { owners: ["slack:1"] } } });
    const receiveGroupMessage = (text, threadId) =>
      harness.receiveAndWait({ channel: "slack", chatType: "group", text, threadId });
    for (const text of [repeatWord(3000), "/compact", "after"]) await receiveGroupMessage(text);
    await receiveGroupMessage("aside", "7");
    expect(getPromptText(harness.getLastRequest())).toMatch(/A summary.*after.*aside/s);
    expect(getPromptText(harness.getLastRequest())).not.toContain(repeatWord(3000));
  });

  test("a flush that saves nothing or hangs is recorded, and the compaction proceeds", async () => {
    let flushScript = () => "NO_REPLY";
    const harness = await createHarness({ flush: () => flushScript() });
    await harness.sendAndWait(repeatWord(500));
    await harness.sendAndWait("/compact");
    expect((await harness.getRow()).memoryFlushResult).toBe("nothing");
    flushScript = hangForever;
    await harness.sendAndWait(repeatWord(500));
    const compactionPromise = harness.sendAndWait("/compact");
    await vi.waitFor(() => expect(harness.listRequests("flush")).toHaveLength(2));
    expect(await harness.sendAndWait("meanwhile")).toMatchObject({ text: "re: meanwhile" });
    harness.clock.advance(5 * 60_000);
    expect((await compactionPromise).text).toMatch(/^Compacted/);
    expect((await harness.getRow()).memoryFlushResult).toMatch(/^failed: /);
  });
});
