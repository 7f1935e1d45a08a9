import { expect, onTestFinished, test, vi } from "vitest";
import { serveChannels } from "../../src/channels/serve-channels.ts";
import { FakeClock } from "../../src/testing/fake-clock.ts";
import { createHarness, NOON } from "../support/harness.ts";
import { createGatewayPair, WAIT_OPTIONS } from "./gateway-pair.ts";

const HOUR_MS = 3_600_000;
const JOB = {
  ...{ name: "Tides", schedule: { kind: "every", everyMs: HOUR_MS }, sessionTarget: "isolated" },
  payload: { kind: "agentTurn", message: "Check the tide." },
};
const CHAT = { channel: "pager", chatType: "direct", chatId: "1" };

/**
 * Delays the result of a call and expires all leases, as a long process pause would. Resolves, once the call is made,
 * with the function that resumes it.
 */
function pauseAfterCall({ storage }, target, method, isMatch = () => true) {
  const [callPaused, callResumed] = [Promise.withResolvers(), Promise.withResolvers()];
  const originalMethod = target[method].bind(target);
  const spy = vi.spyOn(target, method).mockImplementation(async (...args) => {
    if (!isMatch(...args)) return originalMethod(...args);
    spy.mockRestore();
    const result = await originalMethod(...args);
    await storage.database.query("UPDATE claims SET until = now() - interval '1 second', fence = gen_random_uuid()");
    callPaused.resolve(callResumed.resolve);
    await callResumed.promise;
    return result;
  });
  return callPaused.promise;
}

test("a gateway that resumes with a stale job result does not overwrite the job's newer state", async () => {
  const { worker, front } = await createGatewayPair();
  const { id } = await front.engine.cron.add(JOB);
  const pausePromise = pauseAfterCall(front, front.storage.jobs, "logRun");
  const staleRun = front.engine.cron.run(id).catch((error) => error.message);
  const resumeCall = await pausePromise;
  await worker.engine.cron.run(id);
  await worker.clock.advance(60_000);
  await worker.engine.cron.run(id);
  resumeCall();
  const result = await staleRun;
  expect((await worker.engine.cron.list()).jobs[0].state).toMatchObject({ lastRunAtMs: NOON + 60_000 });
  expect(result).toContain("lost its claim");
});

test("a gateway that resumes before storing a job's first run time does not overwrite newer state", async () => {
  const { worker, front } = await createGatewayPair();
  const pausePromise = pauseAfterCall(front, front.storage.records, "list", (kind) => kind === "job");
  const addPromise = front.engine.cron.add({ ...JOB, id: "tides" }).catch(() => {});
  const resumeCall = await pausePromise;
  await worker.engine.cron.run("tides");
  resumeCall();
  await addPromise;
  expect((await worker.engine.cron.list()).jobs[0].state).toMatchObject({
    lastStatus: "ok",
    nextRunAtMs: NOON + HOUR_MS,
  });
});

test("a former leader does not set the time of the last heartbeat back", async () => {
  const config = { agents: { defaults: { heartbeat: { every: "1h" } } } };
  const formerLeader = await createHarness({ config });
  await formerLeader.engine.waitUntilIdle();
  const pausePromise = pauseAfterCall(formerLeader, formerLeader.storage, "readInstructions");
  await formerLeader.clock.advance(HOUR_MS);
  const resumeCall = await pausePromise;
  await formerLeader.storage.database.query(
    `DELETE FROM ${formerLeader.storage.database.schema}_jobs.job WHERE name = 'lead'`,
  );
  const nextLeader = await createHarness({ config, dir: formerLeader.dir, clock: new FakeClock(NOON + 5 * HOUR_MS) });
  await nextLeader.engine.waitUntilIdle();
  resumeCall();
  await formerLeader.engine.waitUntilIdle();
  expect(await nextLeader.storage.records.list("heartbeat")).toMatchObject([{ value: { lastAt: NOON + 5 * HOUR_MS } }]);
});

test("a reply that has been sent is not put into the outbox again", async () => {
  const { worker, front } = await createGatewayPair();
  const receipt = await front.receive(CHAT);
  const pausePromise = pauseAfterCall(front, front.storage.records, "find", (kind) => kind === "awaited");
  await front.engine.outbox.registerPendingReply(receipt, CHAT);
  const resumeCall = await pausePromise;
  const run = { key: receipt.key, id: receipt.runId };
  await worker.engine.outbox.resume();
  await worker.engine.outbox.waitUntilEnqueued(run);
  expect(await worker.engine.outbox.acknowledge([run.id])).toBe(1);
  resumeCall();
  // The stale write is rejected, and its retry finds that the reply is no longer awaited.
  await vi.waitFor(() => expect(JSON.stringify(front.logs)).toContain("Write rejected"), WAIT_OPTIONS);
  await front.clock.advance(5000);
  await front.engine.outbox.waitUntilEnqueued(run);
  expect(await worker.engine.outbox.list()).toEqual([]);
});

test("a leader that resumes after its leadership expired sends nothing, even before its timers fire", async () => {
  const { engine, clock, ...harness } = await createHarness();
  const [send, warn] = [vi.fn(), vi.fn()];
  const channelServer = await serveChannels({
    engine,
    clock,
    channels: [{ id: "pager", send }],
    log: { ...console, warn },
  });
  onTestFinished(() => channelServer.stop());
  const pausePromise = pauseAfterCall(harness, engine.outbox, "has");
  await engine.outbox.registerPendingReply(await harness.send("When is high tide?"), CHAT);
  const resumeCall = await pausePromise;
  const nowSpy = vi.spyOn(performance, "now").mockReturnValue(performance.now() + 60_000);
  resumeCall();
  await new Promise(setImmediate);
  nowSpy.mockRestore();
  expect(send).not.toHaveBeenCalled();
  expect(await engine.outbox.list()).toHaveLength(1);
});
