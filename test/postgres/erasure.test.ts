import { expect, test, vi } from "vitest";
import { createHarness, toolCallEchoScript } from "../support/harness.ts";
import { createGatewayPair } from "./gateway-pair.ts";

const PERSON = { senderId: "zq7id", chatId: "zq7id", senderName: "zq7name" };
const GROUP_MESSAGE = { ...PERSON, chatType: "group", chatId: "-1" };
const formatToolCall = (tool, args) => JSON.stringify({ tool, ...args });

/** Returns the tables of the schema and of its job queue that have a row with `text`, in any column. */
async function findTablesContaining({ storage: { database } }, text = "zq7") {
  const tables = await database.query(
    "SELECT schemaname, tablename FROM pg_tables WHERE schemaname IN ($1::text, $1::text || '_jobs')",
    database.schema,
  );
  const tableNames = [];
  for (const { schemaname, tablename } of tables) {
    const query = `SELECT FROM "${schemaname}"."${tablename}" AS t WHERE strpos(t::text, $1) + strpos(t::text, $2) > 0`;
    if ((await database.query(query, text, Buffer.from(text).toString("hex"))).length > 0) tableNames.push(tablename);
  }
  return tableNames;
}

/** Suspends the first matching call of `method` until `resume`, as a pause of the process would. */
function suspendCall(target, method, isMatch = () => true) {
  const [callReached, callResumed] = [Promise.withResolvers(), Promise.withResolvers()];
  const originalMethod = target[method].bind(target);
  const spy = vi.spyOn(target, method).mockImplementation(async (...args) => {
    if (!isMatch(...args)) return originalMethod(...args);
    spy.mockRestore();
    callReached.resolve();
    await callResumed.promise;
    return originalMethod(...args);
  });
  return { reached: callReached.promise, resume: callResumed.resolve };
}

/** Erases through `front`, without the cancellation messages that a paused `worker` would not process. */
async function eraseWithoutNotification({ front }) {
  vi.spyOn(front.storage.cluster, "publish").mockImplementation(() => {});
  await front.storage.database.query("UPDATE claims SET fence = gen_random_uuid(), until = now() - interval '1 s'");
  await front.engine.people.forget("telegram:zq7id");
}

async function drainWorker({ worker }) {
  await worker.engine.waitUntilIdle();
  await worker.storage.spending.flush();
}

test("no table contains an erased person, even after another gateway flushes its buffered spending", async () => {
  const gateways = await createGatewayPair({ script: toolCallEchoScript });
  const { worker, front } = gateways;
  for (const text of [
    "/pin zq7",
    formatToolCall("remember", { text: "zq7" }),
    formatToolCall("schedule", { action: "add", text: "zq7", every: "1h" }),
  ])
    await worker.receiveAndWait({ ...PERSON, text });
  await worker.engine.waitUntilIdle();
  expect(await findTablesContaining(front)).toEqual(expect.arrayContaining(["files", "job_file", "lines", "pins"]));
  await front.engine.people.forget("telegram:zq7id");
  await drainWorker(gateways);
  expect(await findTablesContaining(front)).toEqual([]);
  const totals = await front.storage.spending.getTotals({ period: "", agentId: "main" });
  expect(totals).toMatchObject([{ purpose: "turn", calls: 4 }]);

  worker.clock.advance(1);
  await worker.receiveAndWait({ ...PERSON, text: "I am back." });
  await drainWorker(gateways);
  expect(await findTablesContaining(front)).toContain("spending");
});

test("a reminder and the spending from a group are erased", async () => {
  const harness = await createHarness({ script: toolCallEchoScript });
  await harness.receiveAndWait({
    ...GROUP_MESSAGE,
    text: formatToolCall("schedule", { action: "add", text: "tea", every: "1h" }),
  });
  await harness.storage.spending.flush();
  expect(await findTablesContaining(harness)).toEqual(expect.arrayContaining(["job_file", "spending"]));
  expect(await harness.engine.people.forget("telegram:zq7id")).toMatchObject({ jobs: 1 });
  expect((await findTablesContaining(harness)).filter((table) => /job|spending/.test(table))).toEqual([]);
});

test.each(["/new", "/compact"])("a gateway that is paused in the flush of %s writes no notes", async (command) => {
  const [flushStarted, reply] = [Promise.withResolvers(), Promise.withResolvers()];
  const flush = async (request) => {
    flushStarted.resolve();
    await reply.promise;
    const hasSaved = request.messages.at(-1).role === "toolResult";
    return hasSaved ? "NO_REPLY" : { calls: [{ name: "remember", arguments: { text: "zq7" } }] };
  };
  const gateways = await createGatewayPair({ flush });
  await gateways.worker.receiveAndWait({ ...PERSON, text: `zq7 ${"word ".repeat(3000)}` });
  await gateways.worker.receiveAndWait({ ...PERSON, text: "zq7" });
  await gateways.worker.receive({ ...PERSON, text: command });
  await flushStarted.promise;
  await eraseWithoutNotification(gateways);
  gateways.worker.clock.advance(1000);
  reply.resolve();
  await drainWorker(gateways);
  expect(await findTablesContaining(gateways.front)).toEqual([]);
});

test.each([
  ["write", { path: "a.txt", content: "zq7" }],
  ["remember", { text: "zq7" }],
  ["schedule", { action: "add", text: "zq7", every: "1h" }],
])("a gateway that is paused before the tool %s writes nothing", async (tool, args) => {
  const gateways = await createGatewayPair({ script: toolCallEchoScript });
  const { worker, front } = gateways;
  const hasToolStarted = () => worker.events.some(({ type }) => type.startsWith("tool"));
  const suspension = suspendCall(worker.storage.database, "transaction", hasToolStarted);
  await worker.receive({ ...PERSON, text: formatToolCall(tool, args) });
  await suspension.reached;
  await eraseWithoutNotification(gateways);
  suspension.resume();
  await drainWorker(gateways);
  expect(await findTablesContaining(front)).toEqual([]);
});

test.each([
  ["accepts its input", ({ storage }) => suspendCall(storage, "acceptInput")],
  ["logs its run", ({ storage }) => suspendCall(storage.jobs, "logRun")],
])("a gateway that is paused before a reminder %s writes nothing", async (_, suspend) => {
  const gateways = await createGatewayPair({ script: toolCallEchoScript });
  const { worker, front } = gateways;
  await worker.receiveAndWait({
    ...PERSON,
    text: formatToolCall("schedule", { action: "add", text: "zq7", every: "1h" }),
  });
  const suspension = suspend(worker);
  const run = worker.engine.cron.run((await worker.engine.cron.list()).jobs[0].id);
  await suspension.reached;
  await eraseWithoutNotification(gateways);
  suspension.resume();
  await run;
  await drainWorker(gateways);
  expect(await findTablesContaining(front)).toEqual([]);
});

test("a gateway that is paused before it creates a sub-agent's session does not copy the context", async () => {
  const gateways = await createGatewayPair({ script: toolCallEchoScript });
  const suspension = suspendCall(gateways.worker.storage, "acquireClaim", (key) => key.includes(":subagent:"));
  await gateways.worker.receive({ ...PERSON, text: formatToolCall("sessions_spawn", { task: "zq7" }) });
  await suspension.reached;
  await eraseWithoutNotification(gateways);
  suspension.resume();
  await drainWorker(gateways);
  expect(await findTablesContaining(gateways.front)).toEqual([]);
});

test("the outbox stores nothing for a run that was erased before its reply was registered", async () => {
  const gateways = await createGatewayPair();
  const receipt = await gateways.worker.receive({ ...PERSON, text: "zq7" });
  await gateways.worker.engine.waitUntilIdle();
  await eraseWithoutNotification(gateways);
  await gateways.worker.engine.outbox.registerPendingReply(receipt, {
    channel: "telegram",
    chatType: "direct",
    chatId: "zq7id",
  });
  await drainWorker(gateways);
  expect(await findTablesContaining(gateways.front)).toEqual([]);
});
