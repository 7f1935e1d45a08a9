import { execFile } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { expect, onTestFinished, test, vi } from "vitest";
import { parseConfig } from "../../src/config/config.ts";
import { openStorage } from "../../src/storage/open-storage.ts";
import { createHarness, hangForever, MAIN_KEY } from "../support/harness.ts";
import { createStorageConfig } from "../support/postgres.ts";
import { createEnvironment } from "../support/processes.ts";
import { createTempDirectory } from "../support/scratch.ts";
import { createGatewayPair, WAIT_OPTIONS } from "./gateway-pair.ts";

const DAY_MS = 24 * 3_600_000;

test("malformed notifications are ignored", async () => {
  const { worker, front } = await createGatewayPair();
  const { query } = worker.storage.database;
  for (const payload of ["", "x 0 {", "x 0 7", "x 0 [null]", 'x 0 [{"type":"event"}]', "x 3 [{"])
    await query("SELECT pg_notify(name, $1) FROM channel", payload);
  expect(await front.sendAndWait("hi")).toMatchObject({ text: "re: hi" });
  await vi.waitFor(() => expect(front.events).toEqual(worker.events), WAIT_OPTIONS);
});

test("a session stops being reported as running even if its end event was not published", async () => {
  const reply = Promise.withResolvers<string>();
  const { worker, front } = await createGatewayPair({ script: () => reply.promise });
  const isRunning = async () => (await front.engine.sessions.get(MAIN_KEY))?.isRunning;
  await worker.send("hi");
  await vi.waitFor(async () => expect(await isRunning()).toBe(true), WAIT_OPTIONS);
  vi.spyOn(worker.storage.cluster, "publish").mockImplementation(() => {});
  reply.resolve("Done.");
  await vi.waitFor(async () => expect(await isRunning()).toBe(false), WAIT_OPTIONS);
  expect(front.events.filter(({ type }) => type === "end")).toMatchObject([{ outcome: { text: "Done." } }]);
});

test("the wait for a message ends when another gateway erases it", async () => {
  const { worker, front } = await createGatewayPair();
  worker.engine.stopClaimingWork();
  const receipt = await front.send("hi");
  await worker.storage.archiveAgent("main");
  expect(await front.engine.chat.waitForOutcome(receipt, AbortSignal.timeout(5000))).toMatchObject({ kind: "aborted" });
});

test("a run id that has been deleted from storage starts a new run", async () => {
  const { worker, front } = await createGatewayPair();
  const sendMessage = async (text) => {
    const receipt = await front.receive({ senderId: "7", chatId: "7", messageId: "1", text });
    const outcome = await front.engine.chat.waitForOutcome(receipt, AbortSignal.timeout(5000));
    await Promise.all([worker.engine.waitUntilIdle(), front.engine.waitUntilIdle()]);
    return outcome;
  };
  await sendMessage("one");
  await front.engine.people.forget("telegram:7");
  await vi.waitFor(() => expect(worker.events.at(-1)).toMatchObject({ change: "delete" }), WAIT_OPTIONS);
  expect(await sendMessage("two")).toMatchObject({ text: "re: two" });
  await front.clock.advance(8 * DAY_MS);
  await front.storage.database.query("DELETE FROM inputs");
  expect(await sendMessage("three")).toMatchObject({ text: "re: three" });
});

test("a message accepted while the queue starts gets a job", async () => {
  const dir = createTempDirectory();
  const { clock } = await createHarness();
  const storage = await openStorage({ config: parseConfig(createStorageConfig(dir), dir), clock, log: console });
  onTestFinished(() => storage.close());
  const processKey = vi.fn(hangForever);
  await Promise.all([
    storage.cluster.startWorker({ getCapacity: () => 1, processKey, onLeadershipAcquired() {} }),
    storage.acceptInput(MAIN_KEY, { runId: "1", text: "hi", sender: { isOwner: true }, receivedAt: clock.now() }, 9),
  ]);
  await vi.waitFor(() => expect(processKey).toHaveBeenCalledWith(MAIN_KEY, false), WAIT_OPTIONS);
});

test("a command whose gateway died after accepting it is answered by another", async () => {
  const { worker, front } = await createGatewayPair();
  const input = { runId: "1", text: "/status", sender: { isOwner: true }, receivedAt: front.clock.now() - 60_000 };
  await front.storage.acceptInput(MAIN_KEY, input, 9);
  const { query, schema } = front.storage.database;
  await vi.waitFor(
    async () => expect(await query(`SELECT FROM ${schema}_jobs.job WHERE name = 'turns'`)).toEqual([]),
    WAIT_OPTIONS,
  );
  await worker.engine.close();
  await front.engine.close();
  const nextGateway = await createHarness({ dir: worker.dir });
  const outcome = nextGateway.engine.chat.waitForOutcome({ key: MAIN_KEY, runId: "1" }, AbortSignal.timeout(5000));
  expect(await outcome).toMatchObject({ text: expect.stringContaining("Session:") });
});

test("an imported session is assigned only once, and no gateway caches its old header", async () => {
  const [lowerCaseKey, key] = ["agent:main:matrix:direct:ab", "agent:main:matrix:direct:Ab"];
  const { worker, front } = await createGatewayPair();
  await worker.sendAndWait("hi", lowerCaseKey);
  await worker.engine.waitUntilIdle();
  await front.storage.updateSessionStoreEntry(lowerCaseKey, (row) => ({ ...row, caseUnknown: true }));
  for (const senderId of ["Ab", "aB"]) await front.receiveAndWait({ channel: "matrix", senderId });
  expect(await worker.readHistory(key)).toContain("user: hi");
  expect(await worker.readHistory("agent:main:matrix:direct:aB")).not.toContain("user: hi");
  expect((await worker.storage.readSession(key)).header.tidemark).toMatchObject({
    sessionKey: key,
    audience: "person:matrix:direct:Ab",
  });
});

test("a slow fetch triggers ANALYZE of the job table", async () => {
  const { database } = (await createHarness()).storage;
  const schema = `${database.schema}_jobs`;
  await database.transaction((sql) => sql(`LOCK TABLE ${schema}.job_common`).then(() => sleep(600)));
  const analyzedTablesQuery = "SELECT FROM pg_stat_user_tables WHERE schemaname = $1 AND analyze_count > 0";
  await vi.waitFor(async () => expect(await database.query(analyzedTablesQuery, schema)).toHaveLength(1), WAIT_OPTIONS);
});

test("a program exits without close, and its spending is stored", async () => {
  const harness = await createHarness();
  const options = { stateDir: harness.dir, model: "offline", config: createStorageConfig(harness.dir) };
  const program = `
    import { createTidemark } from "tidemark";
    await (await createTidemark(${JSON.stringify(options)})).conversation({ id: "a" }).send("hi");`;
  await promisify(execFile)(process.execPath, ["--input-type=module", "-e", program], {
    env: createEnvironment(harness.dir),
  });
  expect(await harness.storage.spending.getTotals({ period: "", agentId: "main" })).toMatchObject([{ calls: 1 }]);
});

test("a new leader does not repeat the flush that another gateway is running", async () => {
  const reply = Promise.withResolvers<string>();
  const { worker, front } = await createGatewayPair({ flush: () => reply.promise });
  await worker.sendAndWait("hi");
  await front.engine.sessions.reset(MAIN_KEY);
  await vi.waitFor(() => expect(front.listRequests("flush")).toHaveLength(1), WAIT_OPTIONS);
  await worker.engine.close();
  const nextGateway = await createHarness({ dir: worker.dir });
  await new Promise((resolve) => nextGateway.engine.leadership.addTask(async () => resolve(undefined)));
  await sleep(200);
  reply.resolve("NO_REPLY");
  await Promise.all([front.engine.waitUntilIdle(), nextGateway.engine.waitUntilIdle()]);
  expect([nextGateway.listRequests("flush"), await nextGateway.storage.records.list("flush")]).toEqual([[], []]);
});
