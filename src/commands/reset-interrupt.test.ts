import { expect, test, vi } from "vitest";
import { createHarness, getLastText, hangForever, MAIN_KEY } from "../../test/support/harness.ts";
import { QUEUE_MODES } from "../config/choices.ts";

const ABORTED_OUTCOME = { kind: "aborted", reason: "stop" };
const RESET_OUTCOME = { kind: "replied", text: "A new session was started." };
const script = (request) => (getLastText(request).includes("hang") ? hangForever() : `re: ${getLastText(request)}`);

async function startHungTurn(config = {}) {
  const harness = await createHarness({ script, config });
  const activeReceipt = await harness.engine.chat.send(MAIN_KEY, { text: "hang", queueMode: "followup" });
  await vi.waitFor(() => expect(harness.model.requests).toHaveLength(1));
  return { harness, activeReceipt };
}

test.each(["/new", "/reset", "start over"])("%s interrupts a hung turn", async (command) => {
  const { harness, activeReceipt } = await startHungTurn({ session: { resetTriggers: ["start over"] } });
  expect(await harness.sendAndWait(command)).toEqual(RESET_OUTCOME);
  expect(await harness.engine.chat.waitForOutcome(activeReceipt)).toEqual(ABORTED_OUTCOME);
  expect(await harness.readHistory()).toEqual([]);
});

test.each(QUEUE_MODES)("in queue mode %s, earlier messages get one outcome and are archived", async (mode) => {
  const { harness, activeReceipt } = await startHungTurn({ messages: { queue: { mode, debounceMs: 0 } } });
  const { sessionId } = await harness.getRow();
  const queuedReceipt = await harness.send("hang again");
  const resetReceipt = await harness.send("/new first");
  expect(await harness.engine.chat.waitForOutcome(resetReceipt)).toEqual({ kind: "replied", text: "re: first" });
  await harness.engine.waitUntilIdle();
  const outcomes = harness.events
    .filter(({ type }) => type === "end")
    .map(({ runId, outcome }) => [runId, outcome.kind]);
  expect(outcomes.sort()).toEqual(
    [
      [activeReceipt.runId, "aborted"],
      [queuedReceipt.runId, "aborted"],
      [resetReceipt.runId, "replied"],
    ].sort(),
  );
  expect(await harness.readHistory()).toEqual(["user: first", "assistant: re: first"]);
  const { items } = await harness.engine.chat.getHistory(MAIN_KEY, { sessionId });
  expect(JSON.stringify(items)).toMatch(/"hang".*"hang again"/);
});

test("a full queue accepts /new, and a repeated /new aborts no later message", async () => {
  const { harness } = await startHungTurn({ messages: { queue: { cap: 1 } } });
  await harness.send("queued");
  await expect(harness.send("excess")).rejects.toThrow(/is full/);
  const sendReset = () => harness.engine.chat.send(MAIN_KEY, { text: "/new", runId: "reset" });
  expect(await harness.engine.chat.waitForOutcome(await sendReset())).toEqual(RESET_OUTCOME);
  const laterReceipt = await harness.send("later");
  await sendReset();
  expect(await harness.engine.chat.waitForOutcome(laterReceipt)).toMatchObject({ text: "re: later" });
});

test("in a group, only an owner's /new interrupts", async () => {
  const slowReply = Promise.withResolvers();
  const harness = await createHarness({
    script: (request) => (getLastText(request).includes("slow") ? slowReply.promise : script(request)),
    config: { session: { owners: ["telegram:1"] } },
  });
  const receiveInGroup = (senderId, text) => harness.receive({ chatType: "group", chatId: "-5", senderId, text });
  const [slowReceipt, rejectedReceipt] = [await receiveInGroup("2", "slow"), await receiveInGroup("2", "/new")];
  slowReply.resolve("done");
  expect(await harness.engine.chat.waitForOutcome(slowReceipt)).toMatchObject({ text: "done" });
  expect(await harness.engine.chat.waitForOutcome(rejectedReceipt)).toMatchObject({
    text: "Only an owner can use /new here.",
  });
  const hungReceipt = await receiveInGroup("2", "hang");
  expect(await harness.engine.chat.waitForOutcome(await receiveInGroup("1", "/new"))).toEqual(RESET_OUTCOME);
  expect(await harness.engine.chat.waitForOutcome(hungReceipt)).toEqual(ABORTED_OUTCOME);
});
