import { readFileSync, statSync } from "node:fs";
import { describe, expect, test, vi } from "vitest";
import {
  createCompactionConfig,
  createDumpScript,
  dumpTool,
  getCompactionCount,
  readCompactionEntries,
  sendMessagesUntil,
  sendUntilCompacted,
  startPendingSummary,
} from "../../test/support/compacting.ts";
import {
  createHarness,
  expectWellFormed,
  getPromptText,
  hangForever,
  MAIN_KEY,
  repeatWord,
} from "../../test/support/harness.ts";
import { SessionQueueRegistry } from "../queue/session-queue-registry.ts";
import { SessionLifecycle } from "../sessions/lifecycle/session-lifecycle.ts";
import { SessionLoader } from "../sessions/session-loader.ts";
import { estimateRequestTokens, scriptedModel } from "../testing/scripted-model.ts";

describe("budgets", () => {
  test.each([
    [200_000, {}, 180_000, 176_000],
    [200_000, { reserveTokens: 5000 }, 180_000, 176_000],
    [200_000, { reserveTokensFloor: 0 }, 183_616, 179_616],
    [200_000, { reserveTokens: 150_000, memoryFlush: { softThresholdTokens: 10 } }, 50_000, 49_990],
    [8000, {}, 6000, 5000],
    [8000, { reserveTokens: 20_000 }, 6000, 5000],
  ])("a window of %i with %j compacts at %i and flushes at %i", async (window, compaction, compactAt, flushAt) => {
    const harness = await createHarness({ window, config: createCompactionConfig(compaction) });
    expect(await harness.engine.sessions.getContextReport(MAIN_KEY)).toMatchObject({ compactAt, flushAt });
  });

  test("a system prompt and tools that exceed the window fail with context_length", async () => {
    const harness = await createHarness({ window: 2000, tools: [{ ...dumpTool, description: repeatWord(3000) }] });
    expect(await harness.sendAndWait("hi")).toMatchObject({
      errorKind: "context_length",
      error: expect.stringMatching(/instructions and tools alone/),
    });
  });

  test("with compaction disabled, a full context fails turns until /compact", async () => {
    const harness = await createHarness({ window: 4000, config: createCompactionConfig({ enabled: false }) });
    let outcome;
    do outcome = await harness.sendAndWait(repeatWord(500));
    while (outcome.kind === "replied");
    expect([outcome.error, await getCompactionCount(harness)]).toEqual([expect.stringMatching(/turned off/), 0]);
    await harness.sendAndWait("/compact");
    expect(await harness.sendAndWait("hi")).toMatchObject({ kind: "replied" });
  });
});

describe("background compaction", () => {
  test("turns continue during a compaction, and entries after the cut are retained", async () => {
    const { harness, release } = await startPendingSummary();
    await harness.sendAndWait("/verbose on");
    expect(await harness.sendAndWait("meanwhile")).toMatchObject({ text: "re: meanwhile" });
    release("The summary.");
    await harness.engine.waitUntilIdle();
    await harness.sendAndWait("afterwards");
    expect(getPromptText(harness.getLastRequest())).toMatch(/The summary.*meanwhile.*afterwards/s);
    expect(getPromptText(harness.getLastRequest())).not.toContain("m0 tide");
    expect(harness.listRequests("summary")).toHaveLength(1);
    expect(harness.events.filter(({ type }) => type === "notice")).toMatchObject([
      { text: expect.stringMatching(/^🧹 Auto-compaction complete \(count 1,/) },
    ]);
  });

  test("/compact retains only the messages that arrive while it runs", async () => {
    const summaryResponse = Promise.withResolvers();
    const harness = await createHarness({ summary: () => summaryResponse.promise });
    await harness.sendAndWait(`before ${repeatWord(500)}`);
    const compactOutcome = harness.sendAndWait("/compact mind the boat");
    await vi.waitFor(() => expect(harness.listRequests("summary")).toHaveLength(1));
    await harness.sendAndWait("meanwhile");
    summaryResponse.resolve("The summary.");
    expect((await compactOutcome).text).toMatch(/^Compacted/);
    await harness.sendAndWait("afterwards");
    expect(getPromptText(harness.listRequests("summary")[0])).toContain("mind the boat");
    expect(getPromptText(harness.getLastRequest())).toMatch(/The summary.*meanwhile/s);
    expect(getPromptText(harness.getLastRequest())).not.toContain("before tide");
  });

  test("/compact retains recent messages if keepRecentTokens is set", async () => {
    const harness = await createHarness({ config: createCompactionConfig({ keepRecentTokens: 600 }) });
    await sendMessagesUntil(harness, () => harness.model.requests.length === 4);
    await harness.sendAndWait("/compact");
    await harness.sendAndWait("next");
    expect(getPromptText(harness.getLastRequest()).match(/\] m\d/g)).toEqual(["] m3"]);
  });

  test.each(["/new", "/stop"])("%s cancels a running compaction", async (command) => {
    const { harness, release } = await startPendingSummary();
    await harness.sendAndWait(command);
    expect(harness.listRequests("summary")[0].signal.aborted).toBe(true);
    release("Too late.");
    await harness.engine.waitUntilIdle();
    expect(await readCompactionEntries(harness)).toEqual([]);
  });

  test("the commit never comes between a tool call and its result", async () => {
    const toolResult = Promise.withResolvers();
    const run = vi.fn(() => toolResult.promise);
    const { harness, release } = await startPendingSummary({
      tools: [{ ...dumpTool, run }],
      script: createDumpScript(1),
    });
    const outcome = harness.sendAndWait("go");
    await vi.waitFor(() => expect(run).toHaveBeenCalled());
    // The commit is enqueued as soon as the summary is ready.
    using enqueueTask = vi.spyOn(SessionQueueRegistry.prototype, "runTask");
    release("The summary.");
    await vi.waitFor(() => expect(enqueueTask).toHaveBeenCalled());
    toolResult.resolve("result");
    await outcome;
    expect((await harness.readLines()).slice(-4).map((line) => line.message?.role ?? line.type)).toEqual([
      "assistant",
      "toolResult",
      "compaction",
      "assistant",
    ]);
  });

  test("a turn over the limit waits for the summary without blocking other sessions", async () => {
    const { harness, release } = await startPendingSummary({
      config: createCompactionConfig({}, { maxConcurrent: 1 }),
    });
    const pendingOutcome = harness.sendAndWait(repeatWord(4000));
    expect(await harness.sendAndWait("hi", "other")).toMatchObject({ kind: "replied" });
    release("The summary.");
    await pendingOutcome;
    expect(getPromptText(harness.getLastRequest())).toContain("The summary.");
  });
});

describe("failure recovery", () => {
  test.each([
    ["fails", () => ({ error: "no key", status: 401 })],
    ["is empty", () => " "],
    ["is an empty outline", () => "## Goal\n\n## Progress\n- "],
    ["is silent", () => "NO_REPLY"],
    ["is truncated", () => ({ text: "Half a", stopReason: "length" })],
    ["is longer than what it replaces", () => repeatWord(20_000, "sea")],
  ])("a summary that %s is not committed, and is retried after a backoff", async (_, invalidSummary) => {
    let summary = invalidSummary;
    const harness = await createHarness({ window: 16_000, summary: (request) => summary(request) });
    await sendMessagesUntil(harness, async () => (await harness.engine.waitUntilIdle(), harness.logs.length > 0));
    const attemptCount = harness.listRequests("summary").length;
    await harness.sendAndWait("one more");
    expect([await readCompactionEntries(harness), harness.listRequests("summary").length]).toEqual([[], attemptCount]);
    summary = () => "A good one.";
    harness.clock.advance(15_000);
    await harness.engine.waitUntilIdle();
    expect(await getCompactionCount(harness)).toBe(1);
  });

  test("a digest is committed while the summariser fails, and its span is summarised later", async () => {
    let isDown = false;
    const harness = await createHarness({
      window: 8000,
      summary: (request) => (isDown ? { error: "down", status: 401 } : `Summary ${request.promptTokens}.`),
    });
    await sendUntilCompacted(harness);
    const [{ summary: firstSummary }] = await readCompactionEntries(harness);
    isDown = true;
    await sendMessagesUntil(harness, async () => (await getCompactionCount(harness)) >= 3, 100);
    expect((await readCompactionEntries(harness)).at(-1).summary).toMatch(
      new RegExp(`^${firstSummary.split("\n")[0]}\n\n\\[Digest`),
    );
    isDown = false;
    harness.model.requests.length = 0;
    await harness.sendAndWait("/compact");
    const summaryInput = harness.listRequests("summary").map(getPromptText).join();
    for (const line of (await harness.readHistory()).filter((text) => /^user: m1\d\d/.test(text)))
      expect(summaryInput).toContain(line.slice(6, 20));
    expect((await readCompactionEntries(harness)).at(-1).summary).not.toContain("Digest");
  });

  test("a turn falls back to a digest when the summariser times out", async () => {
    const { harness } = await startPendingSummary({ summary: hangForever });
    const outcome = harness.sendAndWait(repeatWord(4000));
    await vi.waitFor(async () => expect((await harness.readHistory()).at(-1)).toMatch(/^user: tide/));
    harness.clock.advance(90_000);
    expect(await outcome).toMatchObject({ kind: "replied" });
    expect(getPromptText(harness.getLastRequest())).toContain("[Digest");
  });

  test.each([repeatWord(30_000), "潮".repeat(30_000), "😀".repeat(30_000)])(
    "a message larger than the window is stored in full and sent with its middle removed",
    async (filler) => {
      const harness = await createHarness({ window: 8000 });
      await harness.sendAndWait("earlier");
      await harness.sendAndWait(`START ${filler} END`);
      expectWellFormed(harness.getLastRequest());
      expect(estimateRequestTokens(harness.getLastRequest())).toBeLessThan(7500);
      expect(getPromptText(harness.getLastRequest())).toMatch(/earlier.*START .*left out.*entry \w+.* END/s);
      expect((await harness.readHistory())[2]).toBe(`user: START ${filler} END`);
    },
  );

  test("chunks fit the summariser's window and never separate a tool call from its result", async () => {
    const smallModel = scriptedModel(
      (request) => (estimateRequestTokens(request) > 3000 ? { error: "prompt is too long", status: 400 } : "So far."),
      { id: "small", window: 6000 },
    );
    const harness = await createHarness({
      models: [smallModel],
      tools: [dumpTool],
      script: createDumpScript(300, 300),
      config: createCompactionConfig({ model: "test/small" }),
    });
    for (let turn = 0; turn < 15; turn++) await harness.sendAndWait("go");
    expect((await harness.sendAndWait("/compact")).text).toMatch(/^Compacted/);
    const chunks = smallModel.requests.filter((request) => estimateRequestTokens(request) <= 3000).map(getPromptText);
    const countMatches = (pattern) => chunks.map((chunk) => chunk.match(pattern)?.length ?? 0);
    expect(countMatches(/calls dump/g)).toEqual(countMatches(/Result of dump/g));
    expect(countMatches(/calls dump/g).reduce((a, b) => a + b)).toBe(30);
    expect(chunks.slice(1).every((chunk) => chunk.includes("So far."))).toBe(true);
  });
});

describe("successors and checkpoints", () => {
  test("a successor transcript continues the conversation in a smaller file", async () => {
    const harness = await createHarness({
      window: 8000,
      config: createCompactionConfig({ truncateAfterCompaction: true }),
    });
    await harness.sendAndWait("first");
    const initialRow = await harness.getRow();
    await sendUntilCompacted(harness, 2);
    const [header, root] = await harness.readLines();
    expect(await harness.getRow()).toMatchObject({
      sessionId: header.id,
      sessionStartedAt: initialRow.sessionStartedAt,
      compactionCount: 2,
    });
    expect(root.parentId).toBeNull();
    expect(readFileSync(header.parentSession, "utf8")).toContain(`"id":"${root.id}"`);
    const history = await harness.readHistory();
    expect(history[0]).toBe("user: first");
    expect(history.filter((line) => line.startsWith("user"))).toHaveLength(harness.listRequests("turn").length);
    const [newerCheckpoint, olderCheckpoint] = await harness.engine.sessions.listCheckpoints(MAIN_KEY);
    expect([
      olderCheckpoint.preCompaction.sessionId,
      olderCheckpoint.postCompaction.sessionId,
      newerCheckpoint.postCompaction.sessionId,
    ]).toEqual([initialRow.sessionId, newerCheckpoint.sessionId, header.id]);
    await harness.sendAndWait("/new");
    expect(harness.listFiles().filter((name) => name.includes(".reset."))).toHaveLength(3);
  });

  test("the history is complete if a successor starts with the same entry as its predecessor", async () => {
    const harness = await createHarness({
      window: 8000,
      config: createCompactionConfig({ truncateAfterCompaction: true }),
    });
    await harness.sendAndWait("first");
    await sendUntilCompacted(harness, 1);
    await harness.engine.waitUntilIdle();
    const expectedHistory = await harness.readHistory();
    // As after a compaction that replaces only the last summary.
    const dependencies = { config: harness.engine.config, clock: harness.clock, newId: () => crypto.randomUUID() };
    const session = await new SessionLoader(dependencies).loadSession(await harness.storage.acquireClaim(MAIN_KEY));
    await new SessionLifecycle(dependencies).continueInSuccessor(session);
    expect(await harness.readHistory()).toEqual(expectedHistory);
  });

  test("maxActiveTranscriptBytes keeps the file small on a large window", async () => {
    const harness = await createHarness({
      config: createCompactionConfig({ truncateAfterCompaction: true, maxActiveTranscriptBytes: "40kb" }),
    });
    await sendMessagesUntil(
      harness,
      async () => (await harness.engine.waitUntilIdle(), harness.listRequests("turn").length === 40),
    );
    expect(statSync((await harness.getRow()).sessionFile).size).toBeLessThan(41 * 1024);
    expect(await getCompactionCount(harness)).toBeOneOf([3, 4, 5]);
  });

  test("a fork from before a compaction has the original messages and its source's audience", async () => {
    const harness = await createHarness();
    const { key } = await harness.receive({ text: `old ${repeatWord(500)}` });
    await harness.engine.waitUntilIdle();
    await harness.engine.sessions.compact(key);
    await harness.receiveAndWait({ text: "later" });
    const [checkpoint] = await harness.engine.sessions.listCheckpoints(key);
    const fork = await harness.engine.branches.forkBeforeCompaction(checkpoint);
    await harness.sendAndWait("in the fork", fork.key);
    expect(getPromptText(harness.getLastRequest())).toMatch(/old tide.*in the fork/s);
    expect(getPromptText(harness.getLastRequest())).not.toMatch(/later|<summary>/);
    expect((await harness.readLines(fork.key))[0]).toMatchObject({
      parentSession: (await harness.getRow(key)).sessionFile,
      tidemark: { audience: "person:telegram:direct:1" },
    });
    await expect(harness.engine.sessions.getCheckpoint(key, "nope")).rejects.toThrow('no compaction "nope"');
  });
});

test("/context lists parts whose token counts sum to the total", async () => {
  const harness = await createHarness({ window: 16_000, files: { "workspace/MEMORY.md": "A note." } });
  await harness.sendAndWait("/pin A rule.");
  await harness.sendAndWait("See src/a.ts");
  await sendUntilCompacted(harness);
  const { parts, tokens } = await harness.engine.sessions.getContextReport(MAIN_KEY);
  expect(parts.map(({ name }) => name)).toEqual([
    "system prompt",
    "tools",
    "summary",
    "memory",
    "carried",
    "pins",
    "user messages",
    "replies",
  ]);
  expect(Math.abs(parts.reduce((total, part) => total + part.tokens, 0) - tokens)).toBeLessThan(parts.length);
  expect((await harness.sendAndWait("/context")).text).toMatch(/of 16k tokens.*pins: \d+.*compaction at 12k/s);
});
