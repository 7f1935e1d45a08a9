import { expect, test, vi } from "vitest";
import { z } from "zod";
import { createHarness, getLastText, hangForever, MAIN_KEY } from "../../test/support/harness.ts";
import { TidemarkError } from "../platform/error.ts";
import { defineTool } from "../tools/tool.ts";

/** Simulates a crash between the transcript write and the journal write of the commit that `shouldCrash` selects. */
function crashAfterTranscriptWrite(harness, shouldCrash) {
  const crashSignal = Promise.withResolvers();
  const acquireClaim = harness.storage.acquireClaim.bind(harness.storage);
  vi.spyOn(harness.storage, "acquireClaim").mockImplementation(async (key) => {
    const realClaim = await acquireClaim(key);
    const commit = realClaim.commit.bind(realClaim);
    realClaim.commit = async (batch) => {
      if (!shouldCrash(batch)) return commit(batch);
      await commit({ entries: batch.entries });
      crashSignal.resolve();
      await harness.storage.close();
      throw new TidemarkError("storage_failed", "dead");
    };
    return realClaim;
  });
  return crashSignal.promise;
}

test("a running and two queued messages are answered after a restart, once and in order", async () => {
  let harness = await createHarness({ script: hangForever });
  const receipts = [await harness.send("a"), await harness.send("b"), await harness.send("c")];
  await vi.waitFor(() => expect(harness.model.requests).toHaveLength(1));
  expect(await harness.readHistory()).toEqual(["user: a"]);
  harness = await harness.restart({ script: undefined });
  await harness.engine.chat.waitForOutcome(receipts[2]);
  expect(await harness.readHistory()).toEqual(
    ["a", "b", "c"].flatMap((text) => [`user: ${text}`, `assistant: re: ${text}`]),
  );
});

test("a reply stored before a crash is delivered without another model call", async () => {
  let harness = await createHarness();
  const crashSignal = crashAfterTranscriptWrite(harness, (batch) => batch.completions);
  const receipt = await harness.send("a");
  await crashSignal;
  harness = await harness.restart();
  expect(await harness.engine.chat.waitForOutcome(receipt)).toEqual({ kind: "replied", text: "re: a" });
  expect(harness.model.requests).toEqual([]);
  expect(await harness.readHistory()).toHaveLength(2);
});

test("a tool call without a result is reported as unknown and not run again", async () => {
  const run = vi.fn(async () => "sent");
  const tools = [defineTool({ name: "mail", description: "", args: z.object({}), run })];
  const script = (request) =>
    getLastText(request) === "go"
      ? { calls: [1, 2].map(() => ({ name: "mail", arguments: {} })) }
      : getLastText(request);
  let harness = await createHarness({ tools, script });
  const crashSignal = crashAfterTranscriptWrite(harness, (batch) => batch.entries?.[0].message?.role === "toolResult");
  const receipt = await harness.send("go");
  await crashSignal;
  harness = await harness.restart();
  expect((await harness.engine.chat.waitForOutcome(receipt)).text).toMatch(/outcome of this call is unknown/);
  expect(run).toHaveBeenCalledTimes(1);
  expect(harness.getLastRequest().messages.map(({ role }) => role)).toEqual([
    "user",
    "assistant",
    "toolResult",
    "toolResult",
  ]);
});

test("closing the tool call of a run that has ended publishes no event after `end`", async () => {
  const tools = [defineTool({ name: "mail", description: "", args: z.object({}), run: async () => "sent" })];
  const harness = await createHarness({ tools, script: () => ({ calls: [{ name: "mail", arguments: {} }] }) });
  const acquireClaim = harness.storage.acquireClaim.bind(harness.storage);
  let hasFailed = false;
  vi.spyOn(harness.storage, "acquireClaim").mockImplementation(async (key) => {
    const claim = await acquireClaim(key);
    const commit = claim.commit.bind(claim);
    claim.commit = async (batch) => {
      if (hasFailed || batch.entries?.[0]?.message?.role !== "toolResult") return commit(batch);
      hasFailed = true;
      throw new TidemarkError("storage_failed", "The disk is full.");
    };
    return claim;
  });
  const eventTypes = [];
  harness.engine.on((event) => "runId" in event && eventTypes.push(event.type));
  expect(await harness.sendAndWait("go")).toMatchObject({ kind: "failed" });
  await harness.engine.waitUntilIdle();
  expect(await harness.storage.listInbox(MAIN_KEY)).toEqual([]);
  expect(eventTypes).toEqual(["start", "tool", "end"]);
});

test("an interrupted turn is finished in its own session, even after the daily reset", async () => {
  let harness = await createHarness({ script: hangForever });
  const receipt = await harness.send("/new a");
  await vi.waitFor(() => expect(harness.model.requests).toHaveLength(1));
  const { sessionId } = await harness.getRow();
  await harness.engine.close();
  harness.clock.advance(48 * 3_600_000);
  harness = await harness.restart({ script: undefined });
  await harness.engine.chat.waitForOutcome(receipt);
  expect(await harness.getRow()).toMatchObject({ sessionId });
  expect(await harness.readHistory()).toEqual(["user: a", "assistant: re: a"]);
});

test("an acknowledged /stop takes effect after a crash", async () => {
  let harness = await createHarness();
  const input = { receivedAt: harness.clock.now(), sender: { isOwner: true }, queueMode: "followup" };
  for (const text of ["delete everything", "/stop"])
    await harness.storage.acceptInput(MAIN_KEY, { ...input, text, runId: text }, 9);
  harness = await harness.restart();
  await harness.engine.waitUntilIdle();
  expect(await harness.storage.getOutcome(MAIN_KEY, "delete everything")).toMatchObject({ kind: "aborted" });
  expect(harness.model.requests).toEqual([]);
});

test("collected messages are resumed together", async () => {
  let harness = await createHarness({ script: hangForever, config: { messages: { queue: { mode: "collect" } } } });
  const receipts = await Promise.all([harness.send("a"), harness.send("b")]);
  await vi.waitFor(() => expect(harness.model.requests).toHaveLength(1));
  harness = await harness.restart({ script: undefined });
  expect(await harness.engine.chat.waitForOutcome(receipts[1])).toMatchObject({ kind: "merged" });
  expect(await harness.readHistory()).toEqual(["user: a", "user: b", "assistant: re: b"]);
});

test("a graceful shutdown completes accepted runs and rejects new inputs", async () => {
  const harness = await createHarness();
  await Promise.all([harness.send("a"), harness.send("b")]);
  const closePromise = harness.engine.close(5000);
  await expect(harness.send("c")).rejects.toMatchObject({ code: "unavailable" });
  await closePromise;
  expect(harness.events.filter((event) => event.type === "end")).toHaveLength(2);
});

test("an outcome whose write failed is announced once, after it is stored", async () => {
  const harness = await createHarness({ script: hangForever });
  await harness.send("a");
  const queuedReceipt = await harness.send("b");
  vi.spyOn(harness.storage, "storeOutcomes").mockRejectedValueOnce(new Error("The disk is full."));
  await harness.engine.chat.abort(MAIN_KEY, queuedReceipt.runId);
  const getQueuedRunEvents = () => harness.events.filter(({ runId }) => runId === queuedReceipt.runId);
  expect(getQueuedRunEvents()).toMatchObject([{ type: "notice", text: expect.stringContaining("disk is full") }]);
  await harness.sendAndWait("/stop");
  await harness.engine.waitUntilIdle();
  expect(getQueuedRunEvents().slice(1)).toMatchObject([{ type: "end", outcome: { kind: "aborted" } }]);
});

test.each([false, true])(
  "a failure after the outcome is stored announces the stored outcome (settle fails: %s)",
  async (shouldSettleFail) => {
    const harness = await createHarness();
    const acquireClaim = harness.storage.acquireClaim.bind(harness.storage);
    vi.spyOn(harness.storage, "acquireClaim").mockImplementationOnce(async (key) => {
      const realClaim = await acquireClaim(key);
      const commit = realClaim.commit.bind(realClaim);
      realClaim.commit = async (batch) => {
        const storedSession = await commit(batch);
        if (batch.completions) throw new TidemarkError("storage_failed", "Cannot read it back.");
        return storedSession;
      };
      return realClaim;
    });
    if (shouldSettleFail)
      vi.spyOn(harness.storage, "storeOutcomes").mockRejectedValueOnce(new Error("The disk is full."));
    await harness.send("a");
    await harness.engine.waitUntilIdle();
    expect(harness.events.filter(({ type }) => type === "end")).toMatchObject([
      { outcome: { kind: "replied", text: "re: a" } },
    ]);
  },
);
