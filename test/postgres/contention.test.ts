import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test, vi } from "vitest";
import { openEngine } from "../../src/engine/open-engine.ts";
import { createHarness, getLastText, hangForever, MAIN_KEY, repeatWord } from "../support/harness.ts";
import { createGatewayPair, WAIT_OPTIONS } from "./gateway-pair.ts";

async function createSingleGateway(options) {
  const harness = await createHarness({ ...options, config: { storage: {} } });
  return { worker: harness, front: harness };
}
const TOPOLOGIES = [
  ["one gateway on files", createSingleGateway],
  ["two gateways", createGatewayPair],
];

/** Opens an engine without a queue worker, as a CLI command does. */
async function openCliEngine({ engine: { config }, clock, model }) {
  const options = { config, clock, log: { info() {}, warn() {}, error() {} } };
  const engine = await openEngine({ ...options, models: [model] });
  onTestFinished(() => engine.close());
  return engine;
}

test.each(TOPOLOGIES)("with %s, an append waits only for the running turn", async (_name, createGateways) => {
  const first = Promise.withResolvers();
  const script = (request) => (getLastText(request) === "one" ? first.promise : "Done.");
  const { worker, front } = await createGateways({ script });
  const receipts = [await front.send("one"), await front.send("two"), await front.send("three")];
  await vi.waitFor(() => expect(worker.model.requests).toHaveLength(1), WAIT_OPTIONS);
  const appendPromise = front.engine.externalLoop.append(MAIN_KEY, [
    { role: "user", content: "between", timestamp: 1 },
  ]);
  await sleep(100);
  first.resolve("Done.");
  await appendPromise;
  for (const receipt of receipts)
    expect(await front.engine.chat.waitForOutcome(receipt)).toMatchObject({ text: "Done." });
  expect((await front.readHistory()).indexOf("user: between")).toBe(2);
  expect(worker.listRequests("turn").map(getLastText)).toEqual(["one", "two", "three"]);
});

test.each(TOPOLOGIES)("with %s, a reset runs before the messages that follow it", async (_name, createGateways) => {
  const { worker, front } = await createGateways({ script: hangForever });
  await front.send("one");
  await vi.waitFor(() => expect(worker.model.requests).toHaveLength(1), WAIT_OPTIONS);
  const listInbox = front.storage.listInbox.bind(front.storage);
  // Sends a message immediately after the reset has listed the inputs to abort.
  vi.spyOn(front.storage, "listInbox").mockImplementationOnce((key) => listInbox(key).finally(() => front.send("two")));
  await front.engine.sessions.reset(MAIN_KEY);
  await vi.waitFor(async () => expect(await front.readHistory()).toEqual(["user: two"]), WAIT_OPTIONS);
});

test("a gateway that stops while waiting for a claim does not block other gateways", async () => {
  const first = Promise.withResolvers();
  const { worker, front } = await createGatewayPair({ script: () => first.promise });
  const [, second] = [await front.send("one"), await front.send("two")];
  await vi.waitFor(() => expect(worker.model.requests).toHaveLength(1), WAIT_OPTIONS);
  front.engine.sessions.compact(MAIN_KEY).catch(() => {});
  await front.engine.close();
  first.resolve("Done.");
  expect(await worker.engine.chat.waitForOutcome(second, AbortSignal.timeout(3000))).toMatchObject({ text: "Done." });
});

test("a stop word aborts a message that was sent in the same tick", async () => {
  const { front } = await createGatewayPair({ script: hangForever });
  const [first] = await Promise.all(["one", "stop"].map((text) => front.sendAndWait(text)));
  expect(first).toMatchObject({ kind: "aborted" });
});

test("a memory flush uses an API caller's system prompt only if it is the latest", async () => {
  const first = await createHarness();
  const sendWithSystemPrompt = async ({ engine }, system) => {
    const messages = [{ role: "user", content: "hi" }];
    const receipt = await engine.conversations.send("a", {
      caller: { clientKind: "openai" },
      messages,
      setup: { system },
    });
    await engine.chat.waitForOutcome(receipt);
    await engine.waitUntilIdle();
    return receipt.key;
  };
  const getFlushPrompt = async (harness, key) => {
    await harness.engine.sessions.reset(key);
    await harness.engine.waitUntilIdle();
    return harness.listRequests("flush").at(-1).system;
  };
  await sendWithSystemPrompt(first, "Be a pirate.");
  first.engine.stopClaimingWork();
  const second = await createHarness({ dir: first.dir, clock: first.clock });
  expect(await getFlushPrompt(first, await sendWithSystemPrompt(second, "Be a pilot."))).not.toContain("pirate");
  expect(await getFlushPrompt(second, await sendWithSystemPrompt(second, "Be a diver."))).toContain("diver");
});

async function startCliCompaction() {
  const summary = Promise.withResolvers();
  const gateway = await createHarness({ summary: () => summary.promise });
  for (let turn = 0; turn < 4; turn++) await gateway.sendAndWait(repeatWord(3000));
  await gateway.engine.waitUntilIdle();
  const cliEngine = await openCliEngine(gateway);
  const receipt = await cliEngine.chat.send(MAIN_KEY, { text: "/compact" });
  await vi.waitFor(() => expect(gateway.listRequests("summary")).toHaveLength(1), WAIT_OPTIONS);
  // This enqueues the key on the gateway, as the periodic scan for unclaimed inputs does.
  expect(await gateway.sendAndWait("hi")).toMatchObject({ text: "re: hi" });
  return { gateway, cliEngine, receipt, finish: () => summary.resolve("A summary.") };
}

test("a gateway does not repeat a /compact that a CLI process is running", async () => {
  const { gateway, cliEngine, receipt, finish } = await startCliCompaction();
  finish();
  expect(await cliEngine.chat.waitForOutcome(receipt)).toMatchObject({ text: expect.stringMatching(/^Compacted/) });
  await gateway.engine.waitUntilIdle();
  expect(gateway.listRequests("summary")).toHaveLength(1);
});

test("a gateway takes over a /compact when the CLI process exits first", async () => {
  const { gateway, cliEngine, receipt, finish } = await startCliCompaction();
  await cliEngine.close();
  finish();
  const outcome = await gateway.engine.chat.waitForOutcome(receipt, AbortSignal.timeout(5000));
  expect(outcome).toMatchObject({ text: expect.stringMatching(/^Compacted/) });
});
