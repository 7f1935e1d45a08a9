import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import * as fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { connect } from "../src/gateway/client.ts";
import { MAIN_KEY, SESSIONS_DIRECTORY } from "./support/harness.ts";
import { createModelConfig, startModelServer } from "./support/model-server.ts";
import {
  createEnvironment,
  createMessageSender,
  GATEWAY_COMMAND,
  getReplyText,
  startServer,
  TOKEN,
} from "./support/processes.ts";
import { createTempDirectory } from "./support/scratch.ts";

async function createFixture(handleModelCall) {
  const model = await startModelServer(handleModelCall);
  onTestFinished(model.close);
  const directory = createTempDirectory({ "tidemark.json": JSON.stringify(createModelConfig(model.baseUrl)) });
  const startGateway = async (command = GATEWAY_COMMAND) => {
    const server = await startServer(command, createEnvironment(directory));
    onTestFinished(() => server.stop("SIGKILL"));
    const client = await connect(server.url, TOKEN);
    const readHistory = async () =>
      (await client.call("chat.history", { sessionKey: MAIN_KEY, limit: 1000 })).messages.map(
        ({ content }) => content[0]?.text,
      );
    return { server, client, readHistory, sendAndWait: createMessageSender(client) };
  };
  return { directory, startGateway };
}

test("after each of 25 kills, every acknowledged message is stored once and answered once", {
  timeout: 90_000,
}, async () => {
  // The model call of the first message blocks until all three are acknowledged. The kill follows at once, or `delayMs`
  // after the call is released, so that it also interrupts writes.
  let replyBarrier = Promise.withResolvers();
  let modelCallStarted = Promise.withResolvers();
  const { directory, startGateway } = await createFixture(async ({ text }) => {
    modelCallStarted.resolve();
    await replyBarrier.promise;
    return `re: ${text}`;
  });
  const expectedHistory = [];
  let gateway = await startGateway();
  for (const [round, delayMs] of (await fc.sample(fc.integer({ min: -8, max: 16 }), { numRuns: 25 })).entries()) {
    [replyBarrier, modelCallStarted] = [Promise.withResolvers(), Promise.withResolvers()];
    const texts = ["a", "b", "c"].map((letter) => `${letter}${round}`);
    for (const message of texts)
      await gateway.client.call("chat.send", { sessionKey: MAIN_KEY, message, idempotencyKey: message });
    await modelCallStarted.promise;
    if (delayMs >= 0) await sleep(delayMs, replyBarrier.resolve());
    await gateway.server.stop("SIGKILL");
    replyBarrier.resolve();

    gateway = await startGateway();
    expectedHistory.push(...texts.flatMap((text) => [text, `re: ${text}`]));
    await expect.poll(gateway.readHistory, { timeout: 10_000, interval: 20 }).toEqual(expectedHistory);
    for (const text of texts) expect(getReplyText(await gateway.sendAndWait(MAIN_KEY, text, text))).toBe(`re: ${text}`);
    expect(await gateway.readHistory()).toEqual(expectedHistory);
  }
  const [transcriptName, ...otherNames] = readdirSync(join(directory, SESSIONS_DIRECTORY)).filter((name) =>
    name.includes(".jsonl"),
  );
  expect(otherNames).toEqual([]);
  expect(
    readFileSync(join(directory, SESSIONS_DIRECTORY, transcriptName), "utf8").match(/"type":"message"/g),
  ).toHaveLength(150);
});

test.skipIf(process.platform === "win32")("a full disk returns an error and no acknowledgement", async () => {
  const { startGateway } = await createFixture(({ text }) => `re: ${text.slice(0, 3)}`);
  // A file size limit fails writes as a full disk does, and does not require root.
  let gateway = await startGateway(["sh", "-c", 'ulimit -f 1024 && exec "$@"', "sh", ...GATEWAY_COMMAND]);
  const acknowledgedIds = [];
  let sendError;
  for (let sequence = 100; !sendError; sequence++) {
    await gateway.client
      .call("chat.send", {
        sessionKey: MAIN_KEY,
        message: `${sequence} ${"x".repeat(5000)}`,
        idempotencyKey: String(sequence),
      })
      .then(
        () => acknowledgedIds.push(String(sequence)),
        (error) => {
          sendError = error;
        },
      );
  }
  expect(sendError.message).toMatch(/Cannot write to .*journal.sqlite.*full/);
  expect(await gateway.client.call("health", {})).toMatchObject({ ok: true });
  await gateway.server.stop("SIGKILL");

  gateway = await startGateway();
  expect(getReplyText(await gateway.sendAndWait(MAIN_KEY, "end"))).toBe("re: end");
  const storedIds = (await gateway.readHistory()).filter((text) => /^\d/.test(text)).map((text) => text.slice(0, 3));
  expect(acknowledgedIds.length).toBeGreaterThan(1);
  expect(storedIds).toEqual(acknowledgedIds);
});

test("SIGTERM lets the running turn finish, and leaves sessions.json current", async () => {
  const { directory, startGateway } = await createFixture(() => sleep(300, "late"));
  const { server, client, sendAndWait } = await startGateway();
  const replyPromise = sendAndWait(MAIN_KEY, "hi");
  await client.call("sessions.patch", { key: MAIN_KEY, label: "Kept" });
  expect(await server.stop()).toBe(0);
  expect(getReplyText(await replyPromise)).toBe("late");
  expect(
    JSON.parse(readFileSync(join(directory, SESSIONS_DIRECTORY, "sessions.json"), "utf8"))[MAIN_KEY],
  ).toMatchObject({
    label: "Kept",
    model: "mock",
  });
});
