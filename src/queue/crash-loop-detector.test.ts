import "../../test/support/skip-syncs.ts";
import { cpSync, mkdirSync, readFileSync, rmSync } from "node:fs";
import { expect, onTestFinished, test, vi } from "vitest";
import { z } from "zod";
import {
  createHarness,
  expectWellFormed,
  getLastText,
  getPromptText,
  hangForever,
  MAIN_KEY,
  SESSIONS_DIRECTORY,
} from "../../test/support/harness.ts";
import { createTempDirectory } from "../../test/support/scratch.ts";
import { TidemarkError } from "../platform/error.ts";
import { FileClaim } from "../storage/files/file-claim.ts";
import { defineTool } from "../tools/tool.ts";

/** Copies the state directory, which simulates the state after a kill. */
function copyStateDirectory(harness) {
  const directory = createTempDirectory();
  cpSync(harness.dir, directory, { recursive: true, filter: (path) => !/search\.sqlite|\.tmp$/.test(path) });
  return directory;
}

async function crashAndRestart(harness, options, directory = copyStateDirectory(harness)) {
  await harness.engine.close();
  return createHarness({ ...options, dir: directory, clock: harness.clock });
}

/** Replaces `method` of every claim with `interceptor`, which receives the original call. */
function interceptClaimMethod(method, interceptor) {
  const originalMethod = FileClaim.prototype[method];
  const spy = vi.spyOn(FileClaim.prototype, method).mockImplementation(function (batch) {
    return interceptor({
      key: this.key,
      batch,
      callOriginal: (modifiedBatch = batch) => originalMethod.call(this, modifiedBatch),
    });
  });
  onTestFinished(() => spy.mockRestore());
  return spy;
}

/** Simulates a crash in each call that `shouldCrash` selects. `restartUntilStable` restarts until none occurs. */
function injectCrashes(method, shouldCrash) {
  let currentHarness = Promise.withResolvers();
  let crashState: string | undefined;
  const spy = interceptClaimMethod(method, async (call) => {
    if (!shouldCrash(call)) return call.callOriginal();
    const directory = copyStateDirectory(await currentHarness.promise);
    crashState ??= directory;
    throw new Error("Simulated crash.");
  });
  const restartUntilStable = async (harness) => {
    for (let crashCount = 0; crashCount < 10; crashCount++) {
      currentHarness.resolve(harness);
      await harness.engine.waitUntilIdle();
      if (!crashState) return { harness, crashCount };
      await harness.engine.close();
      const directory = crashState;
      [currentHarness, crashState] = [Promise.withResolvers(), undefined];
      harness = await createHarness({ dir: directory, clock: harness.clock });
    }
    throw new Error("The process still crashes after 10 restarts.");
  };
  return { restartUntilStable, stopCrashing: () => spy.mockRestore() };
}

const createInput = (harness, text) => ({
  ...{ runId: "r", text, receivedAt: harness.clock.now() },
  ...{ sender: { isOwner: true }, queueMode: "followup" },
});
const exhaustRecoveryAttempts = (harness, id) =>
  harness.storage.records.change({ put: [{ kind: "recovery", key: MAIN_KEY, id, value: { tries: 5, alone: 3 } }] });
const failWrite = () => Promise.reject(new TidemarkError("storage_failed", "The disk fails."));
const waitForRequests = (harness, count) =>
  vi.waitFor(() => expect(harness.model.requests).toHaveLength(count), { interval: 5 });
const HANGING_OPTIONS = { script: hangForever };

test("a message that crashes the process is quarantined, and a concurrent one is not", async () => {
  const unrelatedKey = "agent:main:innocent";
  let harness = await createHarness(HANGING_OPTIONS);
  const receipts = [await harness.send("slow", unrelatedKey), await harness.send("poison"), await harness.send("next")];
  for (let attempt = 0; attempt < 2; attempt++) {
    await waitForRequests(harness, 2);
    harness = await crashAndRestart(harness, HANGING_OPTIONS);
  }
  await waitForRequests(harness, 2);
  const options = {
    script: (request) => (getPromptText(request).includes("poison") ? hangForever() : `re: ${getLastText(request)}`),
  };
  for (let attempt = 0; attempt < 3; attempt++) {
    harness = await crashAndRestart(harness, options);
    await vi.waitFor(() => expect(harness.model.requests.map(getLastText)).toContain("poison"), { interval: 5 });
  }
  harness = await crashAndRestart(harness, options);
  expect(await Promise.all(receipts.map((receipt) => harness.engine.chat.waitForOutcome(receipt)))).toMatchObject([
    { text: "re: slow" },
    { kind: "failed", error: expect.stringContaining("set aside") },
    { text: "re: next" },
  ]);
  await harness.engine.waitUntilIdle();
  expect(await harness.readHistory()).toContain("user: poison");
  expect(await harness.storage.records.list("recovery")).toEqual([]);
});

test("quarantining a turn during a tool call leaves a well-formed history", async () => {
  const tools = [defineTool({ name: "boom", description: "", args: z.object({}), run: hangForever })];
  let harness = await createHarness({ tools, script: () => ({ calls: [{ name: "boom", arguments: {} }] }) });
  const { runId } = await harness.send("poison");
  await vi.waitFor(async () => expect(await harness.readHistory()).toHaveLength(2), { interval: 5 });
  await exhaustRecoveryAttempts(harness, runId);
  harness = await crashAndRestart(harness, {});
  expect(await harness.sendAndWait("next")).toMatchObject({ kind: "replied" });
  expectWellFormed(harness.getLastRequest());
  expect(getPromptText(harness.getLastRequest())).not.toMatch(/poison|boom/);
});

test("external kills are distributed over the interrupted runs, and isolation times out", async () => {
  let harness = await createHarness(HANGING_OPTIONS);
  const keys = ["a", "b", "c"].map((name) => `agent:main:${name}`);
  for (const key of keys) await harness.send("slow", key);
  await waitForRequests(harness, 3);
  for (let attempt = 0; attempt < 6; attempt++) {
    harness = await crashAndRestart(harness, HANGING_OPTIONS);
    await waitForRequests(harness, attempt < 2 ? 3 : 1);
  }
  const getIsolatedCounts = async () =>
    (await harness.storage.records.list("recovery")).map(({ value }) => value.alone).sort();
  expect(await getIsolatedCounts()).toEqual([1, 1, 2]);
  harness.clock.advance(60_000);
  await waitForRequests(harness, 2);
  expect(await getIsolatedCounts()).toEqual([1, 1, 2]);
});

test("shutdowns do not count as attempts, and a normal turn writes no recovery record", async () => {
  let harness = await createHarness(HANGING_OPTIONS);
  const receipt = await harness.send("slow");
  for (let attempt = 0; attempt < 7; attempt++) {
    await waitForRequests(harness, 1);
    harness = await harness.restart(attempt < 6 ? HANGING_OPTIONS : { script: undefined });
  }
  expect(await harness.engine.chat.waitForOutcome(receipt)).toMatchObject({ kind: "replied" });
  await harness.engine.waitUntilIdle();
  const change = vi.spyOn(harness.storage.records, "change");
  await harness.sendAndWait("plain");
  expect(change).not.toHaveBeenCalled();
});

test.each(["words", "/context"])("%s is quarantined if the crashes precede its first write", async (text) => {
  let harness = await createHarness();
  await harness.storage.acceptInput(MAIN_KEY, createInput(harness, text), 9);
  await exhaustRecoveryAttempts(harness, "r");
  harness = await harness.restart();
  expect((await harness.engine.chat.waitForOutcome({ key: MAIN_KEY, runId: "r" })).error).toMatch(/set aside/);
  expect(await harness.sendAndWait("next")).toMatchObject({ kind: "replied" });
  expect(getPromptText(harness.getLastRequest())).not.toContain(`] ${text}`);
});

test("a message is quarantined once if a crash occurs between storing and retiring it", async () => {
  let harness = await createHarness();
  await harness.storage.acceptInput(MAIN_KEY, createInput(harness, "poison"), 9);
  await exhaustRecoveryAttempts(harness, "r");
  const crashState = Promise.withResolvers();
  const spy = interceptClaimMethod("commit", async ({ batch, callOriginal }) => {
    if (!batch.completions) return callOriginal();
    await callOriginal({ ...batch, done: undefined });
    crashState.resolve(copyStateDirectory(harness));
    return callOriginal({ done: batch.completions });
  });
  harness = await harness.restart();
  const directory = await crashState.promise;
  spy.mockRestore();
  harness = await crashAndRestart(harness, {}, directory);
  await harness.engine.waitUntilIdle();
  const entries = await Array.fromAsync(harness.storage.readEntries(MAIN_KEY), ({ entry }) => entry);
  expect(entries.filter(({ customType }) => customType === "tidemark.set-aside")).toHaveLength(1);
  expect(await harness.storage.listInbox(MAIN_KEY)).toEqual([]);
});

test("a transcript that crashes the process is not loaded, and /new recovers the session", async () => {
  const initialHarness = await createHarness();
  for (const text of ["earlier", "/new", "before"]) await initialHarness.sendAndWait(text);
  await initialHarness.engine.waitUntilIdle();
  const { sessionId, sessionFile, earlierSessionFile } = await initialHarness.getRow();
  const content = readFileSync(sessionFile, "utf8");
  let isReset = false;
  const { restartUntilStable } = injectCrashes("load", ({ key }) => key === MAIN_KEY && !isReset);
  const receipt = await initialHarness.send("during");
  const { harness, crashCount } = await restartUntilStable(initialHarness);
  expect(crashCount).toBe(6);
  expect((await harness.engine.chat.waitForOutcome(receipt)).error).toMatch(/each time it loaded.*\/new/);
  expect(await harness.sendAndWait("hello", "agent:main:other")).toMatchObject({ kind: "replied" });

  isReset = true;
  await harness.sendAndWait("/new");
  expect(await harness.sendAndWait("after")).toMatchObject({ text: "re: after" });
  expect((await harness.readHistory()).filter((line) => line.startsWith("user"))).toEqual([
    "user: during",
    "user: after",
  ]);
  expect(readFileSync(`${harness.dir}/${SESSIONS_DIRECTORY}/${sessionId}.jsonl`, "utf8")).toBe(content);
  expect([(await harness.getRow()).earlierSessionFile, await harness.storage.records.list("recovery")]).toEqual([
    earlierSessionFile,
    [],
  ]);
});

test("a quarantined transcript gets one more load attempt after a shutdown", async () => {
  let harness = await createHarness();
  await harness.sendAndWait("before");
  await harness.storage.acceptInput(MAIN_KEY, createInput(harness, "during"), 9);
  await exhaustRecoveryAttempts(harness, `load ${(await harness.getRow()).sessionId}`);
  const { restartUntilStable, stopCrashing } = injectCrashes("load", () => true);
  for (const crashCount of [0, 1]) {
    const result = await restartUntilStable(await harness.restart());
    expect(result.crashCount).toBe(crashCount);
    harness = result.harness;
  }
  stopCrashing();
  harness = await harness.restart();
  expect(await harness.sendAndWait("after")).toMatchObject({ text: "re: after" });
  expect(getPromptText(harness.getLastRequest())).toMatch(/before.*during.*after/);
});

test("an aborted message is quarantined if storing it crashes the process", async () => {
  const initialHarness = await createHarness();
  const outcome = { kind: "aborted", reason: "rpc" };
  await initialHarness.storage.acceptInput(MAIN_KEY, createInput(initialHarness, "poison"), 9);
  await initialHarness.storage.storeOutcomes(MAIN_KEY, [{ runId: "r", outcome }], { keepInput: true });
  await exhaustRecoveryAttempts(initialHarness, "r");
  const { restartUntilStable } = injectCrashes("commit", ({ batch }) =>
    batch.entries?.some(({ message }) => /poison/.test(JSON.stringify(message))),
  );
  const { harness } = await restartUntilStable(await initialHarness.restart());
  expect(await harness.engine.chat.waitForOutcome({ key: MAIN_KEY, runId: "r" })).toEqual(outcome);
  expect(await harness.readLines()).toContainEqual(expect.objectContaining({ customType: "tidemark.set-aside" }));
  expect([harness.events.filter(({ type }) => type === "end"), await harness.storage.records.list("recovery")]).toEqual(
    [[], []],
  );
});

test("a failed message that had reached the transcript is not stored again after a reset", async () => {
  const harness = await createHarness();
  const spy = interceptClaimMethod("commit", ({ batch, callOriginal }) =>
    batch.entries?.some(({ message }) => message?.role === "assistant") ? failWrite() : callOriginal(),
  );
  expect(await harness.sendAndWait("once")).toMatchObject({ kind: "failed" });
  await harness.engine.sessions.reset(MAIN_KEY);
  spy.mockRestore();
  await harness.sendAndWait("after");
  expect(await harness.readHistory()).toEqual(["user: after", "assistant: re: after"]);
});

test.each([
  ["/new", (harness) => harness.sendAndWait("/new")],
  ["sessions.reset", (harness) => harness.engine.sessions.reset(MAIN_KEY)],
])("%s recovers from an unreadable transcript", async (_, resetSession) => {
  const harness = await createHarness();
  await harness.sendAndWait("before");
  const { sessionFile } = await harness.getRow();
  rmSync(sessionFile);
  mkdirSync(sessionFile);
  expect((await harness.sendAndWait("during")).error).toMatch(/EISDIR.*\/new/);
  await resetSession(harness);
  expect(await harness.sendAndWait("after")).toMatchObject({ text: "re: after" });
  expect((await harness.readHistory()).filter((line) => line.startsWith("user"))).toEqual([
    "user: during",
    "user: after",
  ]);
});

test("the memory flush of a reset resumes once after a shutdown", async () => {
  let harness = await createHarness({ flush: hangForever });
  await harness.sendAndWait("The boat is called Skua.");
  await harness.sendAndWait("/new");
  harness = await harness.restart();
  harness = await harness.restart({ flush: undefined });
  await harness.engine.waitUntilIdle();
  expect(harness.listRequests("flush").map(getPromptText)).toEqual([expect.stringContaining("Skua")]);
  harness = await harness.restart();
  await harness.engine.waitUntilIdle();
  expect(harness.listRequests("flush")).toEqual([]);
});
