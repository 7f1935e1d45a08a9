import { describe, expect, test, vi } from "vitest";
import { z } from "zod";
import { createHarness, getLastText, getPromptText, hangForever, MAIN_KEY } from "../../test/support/harness.ts";
import { defineTool } from "../tools/tool.ts";

/** Starts a turn whose model call blocks until `release` is called. */
async function startBlockedTurn({ firstReply = "done", ...options } = {}) {
  const blocker = Promise.withResolvers();
  const script = (request) =>
    getLastText(request) === "slow" ? blocker.promise.then(() => firstReply) : `re: ${getLastText(request)}`;
  const harness = await createHarness({ script, ...options });
  const activeReceipt = await harness.send("slow");
  await vi.waitFor(() => expect(harness.model.requests).toHaveLength(1));
  const waitForOutcomes = (...receipts) =>
    Promise.all(receipts.map((receipt) => harness.engine.chat.waitForOutcome(receipt)));
  return { harness, activeReceipt, release: blocker.resolve, waitForOutcomes };
}
const createQueueConfig = (mode, overrides = {}) => ({ messages: { queue: { mode, ...overrides } } });
const getEndedRunIds = (harness) => harness.events.filter((event) => event.type === "end").map((event) => event.runId);

test("messages sent in the same tick are answered separately and in order", async () => {
  const harness = await createHarness();
  const texts = ["a", "b", "c", "d"];
  expect((await Promise.all(texts.map((text) => harness.sendAndWait(text)))).map((outcome) => outcome.text)).toEqual(
    texts.map((text) => `re: ${text}`),
  );
  expect(await harness.readHistory()).toEqual(texts.flatMap((text) => [`user: ${text}`, `assistant: re: ${text}`]));
});

test("the classification of a message or a command is not stored in the inbox", async () => {
  const { harness, release } = await startBlockedTurn();
  await harness.send("/pin Be brief");
  const inputs = (await harness.storage.listInbox(MAIN_KEY)).map(({ input }) => input);
  const fields = ["queueMode", "receivedAt", "runId", "sender", "text"];
  expect(inputs.map((input) => Object.keys(input).sort())).toEqual([fields, fields]);
  release();
});

test("a duplicate run id is idempotent during the run, after it and after a restart", async () => {
  let harness = await createHarness();
  const sendMessage = () => harness.engine.chat.send(MAIN_KEY, { text: "once", runId: "id" });
  const [firstReceipt, secondReceipt] = await Promise.all([sendMessage(), sendMessage()]);
  expect([firstReceipt.isRepeat, secondReceipt.isRepeat]).toEqual([false, true]);
  await harness.engine.waitUntilIdle();
  harness = await harness.restart();
  expect(await sendMessage()).toMatchObject({ isRepeat: true, outcome: { kind: "replied", text: "re: once" } });
  expect(await harness.readHistory()).toHaveLength(2);
  expect(await harness.engine.chat.send("other", { text: "once", runId: "id" })).toMatchObject({ isRepeat: false });
});

test("a channel message id is deduplicated per chat", async () => {
  const harness = await createHarness({ config: { session: { dmScope: "main" } } });
  const receipts = [];
  for (const chatId of ["1", "2", "1"]) receipts.push(await harness.receive({ chatId, messageId: "5" }));
  expect(receipts.map((receipt) => receipt.isRepeat)).toEqual([false, false, true]);
});

test("a full queue rejects a message without acknowledging it, and accepts /stop", async () => {
  const { harness } = await startBlockedTurn({ config: createQueueConfig("followup", { cap: 2 }) });
  await harness.send("a");
  await harness.send("b");
  await expect(harness.send("c")).rejects.toMatchObject({ code: "queue_full" });
  expect(await harness.sendAndWait("/stop")).toMatchObject({ text: "Stopped 3 messages." });
});

test("no more than maxConcurrent turns call a model at once", async () => {
  let [activeCount, maxActiveCount] = [0, 0];
  const script = async () => {
    maxActiveCount = Math.max(maxActiveCount, ++activeCount);
    await new Promise((resolve) => setTimeout(resolve, 20));
    activeCount--;
    return "ok";
  };
  const harness = await createHarness({ script, config: { agents: { defaults: { maxConcurrent: 3 } } } });
  await Promise.all(Array.from({ length: 12 }, (_, index) => harness.sendAndWait("hi", `s${index}`)));
  expect(maxActiveCount).toBe(3);
});

describe("queue modes", () => {
  test("collect merges queued messages with the same reply address into one turn", async () => {
    const { harness, activeReceipt, release, waitForOutcomes } = await startBlockedTurn({
      config: { ...createQueueConfig("collect"), session: { owners: ["telegram:1"] } },
    });
    const queuedReceipts = [await harness.send("a"), await harness.send("b"), await harness.receive({ text: "c" })];
    release();
    expect(await waitForOutcomes(activeReceipt, ...queuedReceipts)).toMatchObject([
      { text: "done" },
      { text: "re: b" },
      { kind: "merged", into: queuedReceipts[0].runId },
      { text: "re: c" },
    ]);
    expect(harness.model.requests).toHaveLength(3);
  });

  test("collect waits for debounceMs", async () => {
    const harness = await createHarness({ config: createQueueConfig("collect", { debounceMs: 500 }) });
    const sleep = vi.spyOn(harness.clock, "sleep").mockImplementationOnce(async () => void (await harness.send("b")));
    expect(await harness.sendAndWait("a")).toMatchObject({ text: "re: b" });
    expect(sleep).toHaveBeenCalledWith(500, expect.anything());
  });

  test("steer joins the running turn after its tool results", async () => {
    const { harness, activeReceipt, release, waitForOutcomes } = await startBlockedTurn({
      config: createQueueConfig("steer"),
      firstReply: { calls: [{ name: "list", arguments: {} }] },
    });
    const steerReceipt = await harness.send("change of plan");
    release();
    expect(await waitForOutcomes(activeReceipt, steerReceipt)).toMatchObject([
      { text: "re: change of plan" },
      { kind: "merged" },
    ]);
    expect(harness.getLastRequest().messages.map(({ role }) => role)).toEqual([
      "user",
      "assistant",
      "toolResult",
      "user",
    ]);
  });

  test("steer starts a separate turn if the running turn makes no further model call", async () => {
    const { harness, activeReceipt, release, waitForOutcomes } = await startBlockedTurn({
      config: createQueueConfig("steer"),
    });
    const lateReceipt = await harness.send("late");
    release();
    expect(await waitForOutcomes(activeReceipt, lateReceipt)).toMatchObject([{ text: "done" }, { text: "re: late" }]);
  });

  test("interrupt aborts earlier messages and keeps them in the history", async () => {
    const { harness, activeReceipt, waitForOutcomes } = await startBlockedTurn({
      config: createQueueConfig("followup", { byChannel: { webchat: "interrupt" } }),
    });
    expect(await waitForOutcomes(activeReceipt, await harness.send("now this"))).toMatchObject([
      { kind: "aborted", reason: "interrupt" },
      { text: "re: now this" },
    ]);
    expect(getPromptText(harness.getLastRequest())).toMatch(/slow.*was stopped.*now this/);
  });
});

describe("stopping", () => {
  test("/stop skips the queue, aborts each earlier message once and keeps later ones", async () => {
    const { harness, activeReceipt, waitForOutcomes } = await startBlockedTurn();
    const [queuedReceipt, stopReceipt, laterReceipt] = await Promise.all([
      harness.send("queued"),
      harness.send("/stop"),
      harness.send("later"),
    ]);
    expect(await waitForOutcomes(activeReceipt, queuedReceipt, laterReceipt)).toMatchObject([
      { kind: "aborted" },
      { kind: "aborted" },
      { text: "re: later" },
    ]);
    await harness.engine.waitUntilIdle();
    expect(getEndedRunIds(harness).sort()).toEqual(
      [activeReceipt, queuedReceipt, stopReceipt, laterReceipt].map(({ runId }) => runId).sort(),
    );
    expect((await harness.readHistory()).filter((line) => line.startsWith("user"))).toEqual([
      "user: slow",
      "user: queued",
      "user: later",
    ]);
  });

  test("a queued run can be aborted while the active run continues", async () => {
    const { harness, activeReceipt, release, waitForOutcomes } = await startBlockedTurn();
    const queuedReceipt = await harness.send("queued");
    expect(await harness.engine.chat.abort(MAIN_KEY, queuedReceipt.runId)).toEqual([queuedReceipt.runId]);
    expect(getEndedRunIds(harness)).toEqual([queuedReceipt.runId]);
    release();
    expect(await waitForOutcomes(activeReceipt)).toMatchObject([{ text: "done" }]);
  });

  test("a tool that ignores the signal does not delay /stop, and no further tool starts", async () => {
    const run = vi.fn(hangForever);
    const tools = [defineTool({ name: "hang", description: "", args: z.object({}), run })];
    const harness = await createHarness({
      tools,
      script: () => ({ calls: [1, 2].map(() => ({ name: "hang", arguments: {} })) }),
    });
    await harness.send("go");
    await vi.waitFor(() => expect(run).toHaveBeenCalled());
    await harness.sendAndWait("/stop");
    expect(run).toHaveBeenCalledTimes(1);
    expect(run.mock.calls[0][1].signal.aborted).toBe(true);
    expect((await harness.readHistory()).slice(2, 4)).toEqual([
      expect.stringContaining("unknown"),
      expect.stringContaining("Not run"),
    ]);
    expect(await harness.getRow()).toMatchObject({ abortedLastRun: true });
  });

  test("a turn timeout fails the turn and releases the session", async () => {
    const { harness, activeReceipt, waitForOutcomes } = await startBlockedTurn({
      config: { agents: { defaults: { timeoutSeconds: 30 } } },
    });
    const nextReceipt = await harness.send("next");
    harness.clock.advance(30_000);
    expect(await waitForOutcomes(activeReceipt, nextReceipt)).toMatchObject([
      { kind: "failed", errorKind: "timeout" },
      { text: "re: next" },
    ]);
  });

  test("/status answers while a turn runs", async () => {
    const { harness } = await startBlockedTurn();
    await harness.send("queued");
    expect((await harness.sendAndWait("/status")).text).toContain("running, 1 waiting");
  });
});

test("aborted messages do not count toward the queue cap", async () => {
  const { harness } = await startBlockedTurn({ config: createQueueConfig("followup", { cap: 1 }) });
  await harness.engine.chat.abort(MAIN_KEY, (await harness.send("a")).runId);
  expect(await harness.send("b")).toMatchObject({ isRepeat: false });
});

test("the message of an aborted /new is stored in the new session", async () => {
  const { harness } = await startBlockedTurn();
  await harness.send("/new secret");
  await harness.sendAndWait("/stop");
  await harness.engine.waitUntilIdle();
  expect(await harness.readHistory()).toEqual(["user: secret", "assistant: "]);
});

test("in a group, a non-owner interrupts only their own messages", async () => {
  const harness = await createHarness({
    script: (request) => (getLastText(request) === "slow" ? hangForever() : "ok"),
    config: createQueueConfig("interrupt"),
  });
  const receiveInGroup = (senderId, text) => harness.receive({ chatType: "group", chatId: "-5", senderId, text });
  const firstReceipt = await receiveInGroup("1", "slow");
  const secondReceipt = await receiveInGroup("2", "mine");
  await receiveInGroup("2", "no, this");
  expect(await harness.engine.chat.waitForOutcome(secondReceipt)).toMatchObject({ kind: "aborted" });
  expect(getEndedRunIds(harness)).not.toContain(firstReceipt.runId);
});
