import { PgBoss } from "pg-boss";
import { expect, test, vi } from "vitest";
import { StorageInterruptedError } from "../../src/storage/interrupted-error.ts";
import { createHarness, getLastText, hangForever, MAIN_KEY, repeatWord } from "../support/harness.ts";
import { createTempDirectory } from "../support/scratch.ts";
import { createGatewayPair, WAIT_OPTIONS } from "./gateway-pair.ts";

test("a client of one gateway sees the stream and the end of a turn on another", async () => {
  const { worker, front } = await createGatewayPair({ script: () => repeatWord(4000, "🌊tide") });
  expect(await front.sendAndWait("hi")).toEqual({ kind: "replied", text: repeatWord(4000, "🌊tide") });
  await vi.waitFor(() => expect(front.events).toEqual(worker.events), WAIT_OPTIONS);
  expect(front.events.map(({ type }) => type)).toEqual(expect.arrayContaining(["start", "text", "end", "session"]));
  expect([front.model.requests.length, worker.model.requests.length]).toEqual([0, 1]);
});

test("a gateway that stops its worker during a fetch requeues the fetched job", async () => {
  const stoppedGateway = await createHarness();
  const [fetchStarted, fetchReleased, fetchDone] = [1, 2, 3].map(() => Promise.withResolvers());
  const originalFetch = PgBoss.prototype.fetch;
  const spy = vi.spyOn(PgBoss.prototype, "fetch").mockImplementation(async function (name, options) {
    if (name !== "turns") return originalFetch.call(this, name, options);
    spy.mockRestore();
    fetchStarted.resolve();
    await fetchReleased.promise;
    const jobs = await originalFetch.call(this, name, options);
    fetchDone.resolve(jobs);
    return jobs;
  });
  await fetchStarted.promise;
  stoppedGateway.engine.stopClaimingWork();
  const receipt = await stoppedGateway.send("hi");
  fetchReleased.resolve();
  expect(await fetchDone.promise).toHaveLength(1);
  const nextGateway = await createHarness({ dir: stoppedGateway.dir });
  expect(await nextGateway.engine.chat.waitForOutcome(receipt)).toMatchObject({ text: "re: hi" });
  expect([stoppedGateway.model.requests.length, nextGateway.model.requests.length]).toEqual([0, 1]);
});

test.each(["was listening", "started later", "missed a delta"])(
  "a client attaches midway through a gateway that %s",
  async (scenario) => {
    const reply = Promise.withResolvers<string>();
    const { worker, front } = await createGatewayPair({ script: () => reply.promise });
    const receipt = await front.send("hi");
    await vi.waitFor(() => expect(worker.model.requests).toHaveLength(1), WAIT_OPTIONS);
    const streamText = async (text) => {
      worker.getLastRequest().onText(text);
      await worker.clock.advance(50);
    };
    await streamText("High");
    await vi.waitFor(() => expect(front.events.at(-1)).toMatchObject({ text: "High" }), WAIT_OPTIONS);
    const gateway = scenario === "started later" ? await createHarness({ dir: worker.dir }) : front;
    const deltas = [];
    const outcome = gateway.engine.conversations.waitForReply(receipt, { onDelta: (delta) => deltas.push(delta) });
    await vi.waitFor(() => expect(deltas).toEqual(["High"]), WAIT_OPTIONS);
    if (scenario === "missed a delta") vi.spyOn(worker.storage.cluster, "publish").mockImplementationOnce(() => {});
    await streamText("High tide");
    await streamText("High tide is");
    await vi.waitFor(() => expect(deltas.join("")).toBe("High tide is"), WAIT_OPTIONS);
    reply.resolve("High tide is at six.");
    expect(await outcome).toMatchObject({ kind: "replied" });
    expect(deltas.join("")).toBe("High tide is at six.");
  },
);

test("/stop aborts a turn on another gateway and the inputs queued behind it", async () => {
  const { worker, front } = await createGatewayPair({
    script: (request) => (getLastText(request) === "again" ? "Here." : hangForever()),
  });
  const receipts = [await front.send("one"), await front.send("two")];
  await vi.waitFor(async () => expect((await front.engine.sessions.get(MAIN_KEY))?.isRunning).toBe(true), WAIT_OPTIONS);
  expect(await front.sendAndWait("/stop")).toMatchObject({ text: "Stopped 2 messages." });
  for (const receipt of receipts)
    expect(await front.engine.chat.waitForOutcome(receipt)).toMatchObject({ kind: "aborted" });
  expect(await front.sendAndWait("again")).toMatchObject({ text: "Here." });
  expect((await worker.readHistory()).filter((line) => line.startsWith("user"))).toEqual([
    "user: one",
    "user: two",
    "user: again",
  ]);
});

test("a message that no gateway has dequeued can be aborted", async () => {
  const { worker, front } = await createGatewayPair();
  worker.engine.stopClaimingWork();
  const receipt = await front.send("one");
  expect(await front.engine.chat.abort(MAIN_KEY)).toEqual([receipt.runId]);
  expect(await worker.engine.chat.waitForOutcome(receipt)).toMatchObject({ kind: "aborted" });
});

test("a cached context is not used after another gateway has changed the session", async () => {
  const { worker, front } = await createGatewayPair();
  await worker.sendAndWait("the first secret");
  await front.engine.sessions.reset(MAIN_KEY);
  await worker.sendAndWait("hello");
  expect(JSON.stringify(worker.getLastRequest().messages)).not.toContain("first secret");
  await vi.waitFor(
    () => expect(worker.events).toContainEqual({ type: "session", key: MAIN_KEY, change: "reset" }),
    WAIT_OPTIONS,
  );
});

test("a turn interrupted by a shutdown resumes immediately on another gateway", async () => {
  const firstGateway = await createHarness({ script: hangForever });
  const receipt = await firstGateway.send("hi");
  await vi.waitFor(() => expect(firstGateway.model.requests).toHaveLength(1), WAIT_OPTIONS);
  const secondGateway = await createHarness({ dir: firstGateway.dir });
  await firstGateway.engine.close();
  expect(await secondGateway.engine.chat.waitForOutcome(receipt, AbortSignal.timeout(3000))).toMatchObject({
    text: "re: hi",
  });
  expect(await secondGateway.readHistory()).toEqual(["user: hi", "assistant: re: hi"]);
});

test("a gateway whose claim was taken over cannot append", async () => {
  const { worker, front } = await createGatewayPair();
  await worker.sendAndWait("hi");
  await worker.engine.waitUntilIdle();
  const staleClaim = await worker.storage.acquireClaim(MAIN_KEY);
  const [entry] = (await staleClaim.load()).entries;
  await front.storage.database.query("UPDATE claims SET until = now() - interval '1 second'");
  await (await front.storage.acquireClaim(MAIN_KEY)).release();
  await expect(staleClaim.commit({ entries: [{ ...entry, id: "late" }] })).rejects.toThrow(StorageInterruptedError);
  expect(await front.readHistory()).toHaveLength(2);
});

test("concurrently starting gateways migrate once and elect one leader", async () => {
  const dir = createTempDirectory();
  const gateways = await Promise.all([1, 2, 3].map(() => createHarness({ dir })));
  const leaders = new Set();
  for (const { engine } of gateways) await engine.leadership.addTask(async () => void leaders.add(engine));
  await vi.waitFor(() => expect(leaders.size).toBe(1), WAIT_OPTIONS);
  expect(await gateways[0].storage.database.query("SELECT version FROM migrations")).toContainEqual({ version: 1 });
  await [...leaders][0].close();
  await vi.waitFor(() => expect(leaders.size).toBe(2), WAIT_OPTIONS);
});

test("a database from a newer version is rejected", async () => {
  const harness = await createHarness();
  await harness.storage.database.query("INSERT INTO migrations SELECT max(version) + 1 FROM migrations");
  await expect(harness.restart()).rejects.toThrow("from a newer Tidemark");
});

test("manual runs of a job on two gateways are serialised", async () => {
  let [runningCount, maxRunningCount] = [0, 0];
  const script = async () => {
    maxRunningCount = Math.max(maxRunningCount, ++runningCount);
    await new Promise((resolve) => setTimeout(resolve, 50));
    return `Done ${runningCount--}.`;
  };
  const { worker, front } = await createGatewayPair({ script });
  const { id } = await front.engine.cron.add({
    ...{ name: "Tides", schedule: { kind: "every", everyMs: 3_600_000 }, sessionTarget: "isolated" },
    payload: { kind: "agentTurn", message: "Check the tide." },
  });
  await Promise.all([worker, front].map(({ engine }) => engine.cron.run(id)));
  expect([maxRunningCount, (await front.storage.jobs.listRuns(id)).length]).toEqual([1, 2]);
});

test("/new interrupts a turn on another gateway", async () => {
  const { worker, front } = await createGatewayPair({
    script: (request) => (getLastText(request) === "again" ? "Here." : hangForever()),
  });
  const receipts = [await front.send("one"), await front.send("two")];
  await vi.waitFor(() => expect(worker.model.requests).toHaveLength(1), WAIT_OPTIONS);
  expect(await front.sendAndWait("/new again")).toMatchObject({ text: "Here." });
  for (const receipt of receipts)
    expect(await front.engine.chat.waitForOutcome(receipt)).toMatchObject({ kind: "aborted" });
  expect(await worker.readHistory()).toEqual(["user: again", "assistant: Here."]);
});
