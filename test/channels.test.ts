import { once } from "node:events";
import { mkdirSync, readdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { startGateway } from "../src/gateway/server.ts";
import { BOT_TOKEN, startBotApi } from "./support/bot-api-server.ts";
import { startChannels, waitUntil } from "./support/channel-harness.ts";
import { createCliState } from "./support/cli-state.ts";
import { createHarness, hangForever } from "./support/harness.ts";
import { createTempDirectory } from "./support/scratch.ts";

test("a reply that was stored before a kill -9 is sent once after it", { timeout: 30_000 }, async () => {
  const api = await startBotApi();
  const telegram = { botToken: BOT_TOKEN, apiRoot: api.apiRoot };
  const state = createCliState({ session: { owners: ["telegram:1"] }, channels: { telegram } });
  api.before = (method) => method === "sendMessage" && hangForever();
  api.write(1, "High water is at six.");
  const killedGateway = await state.start();
  await api.waitUntil(() => api.listCalls("sendMessage").length === 1);
  await killedGateway.stop("SIGKILL");
  api.before = () => {};
  const gateway = await state.start();
  await api.waitUntil(() => api.messages.length === 1);
  expect(await gateway.stop()).toBe(0);
  expect(api.listTexts(1)).toEqual([api.listCalls("sendMessage")[0].text]);
  const sessionsDirectory = join(state.dir, "agents/main/sessions");
  const transcripts = readdirSync(sessionsDirectory).filter((name) => name.endsWith(".jsonl"));
  expect(
    transcripts.flatMap((name) => readFileSync(join(sessionsDirectory, name), "utf8").match(/"role":"\w+"/g)),
  ).toEqual(['"role":"user"', '"role":"assistant"']);
  expect(killedGateway.output() + gateway.output()).not.toContain("secret");
});

test("an invalid bot token fails startup and writes no state", async () => {
  const { apiRoot } = await startBotApi();
  const state = createCliState({ channels: { telegram: { botToken: "7000:mistyped", apiRoot } } });
  const { code, stdout, stderr } = await state.run(["gateway", "--port", "0"]);
  expect([code, readdirSync(state.dir)]).toEqual([1, ["tidemark.json"]]);
  expect(stderr).toMatch(/401.*channels\.telegram\.botToken/);
  expect(stdout + stderr).not.toContain("mistyped");
});

test("a bridge receives chat and job replies in order, with retries until it accepts them", async () => {
  const bridgeRequests = [];
  const statuses = [503, 200, 410];
  const bridge = createServer(async (request, response) => {
    bridgeRequests.push({ ...(await json(request)), authorization: request.headers.authorization });
    response.writeHead(statuses.shift() ?? 200).end();
  });
  await once(bridge.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => bridge.close().closeAllConnections());
  const url = `http://127.0.0.1:${bridge.address().port}/secret`;
  const harness = await createHarness({ config: { channels: { bridges: { sms: { url, token: "key" } } } } });
  const gateway = await startGateway({ engine: harness.engine, token: "t", log: console }, 0);
  onTestFinished(() => gateway.close());
  const postJson = (path, body) =>
    fetch(`${gateway.url}/v1/${path}`, {
      method: "POST",
      headers: { authorization: "Bearer t" },
      body: JSON.stringify(body),
    });
  const sendInbound = (text, wait) =>
    postJson("inbound", {
      channel: "sms",
      chatType: "direct",
      chatId: "5",
      senderId: "5",
      messageId: text,
      text,
      wait,
    });
  await startChannels(harness);
  await Promise.all([sendInbound("a"), sendInbound("a")]);
  await sendInbound("b");
  await sendInbound("waited for", true);
  await waitUntil(() => expect(harness.logs).toEqual([expect.stringContaining("sms.url answered 503")]));
  harness.clock.advance(1000);
  await waitUntil(() => expect(bridgeRequests).toHaveLength(3));
  await sendInbound("a");
  const job = await postJson("methods/cron.add", {
    name: "Tides",
    schedule: { kind: "every", everyMs: 3_600_000 },
    payload: { kind: "agentTurn", message: "Report" },
    delivery: { mode: "announce", channel: "sms", to: "5" },
  });
  await postJson("methods/cron.run", { id: (await job.json()).id });
  await waitUntil(async () => expect([bridgeRequests.length, await harness.engine.outbox.list()]).toEqual([4, []]));
  expect(bridgeRequests.map(({ text }) => text)).toEqual(["re: a", "re: a", "re: b", expect.stringMatching(/^re: /)]);
  expect(bridgeRequests[1]).toEqual(bridgeRequests[0]);
  expect(bridgeRequests[0]).toMatchObject({ channel: "sms", chatId: "5", authorization: "Bearer key" });
});

test("an outcome stored while no gateway was running reaches the outbox at the next start", async () => {
  const firstHarness = await createHarness({ script: hangForever });
  const address = { channel: "sms", chatType: "direct", chatId: "1" };
  await firstHarness.engine.outbox.registerPendingReply(await firstHarness.receive(address), address);
  const secondHarness = await firstHarness.restart({ script: () => "Late." });
  await secondHarness.engine.waitUntilIdle();
  const { engine } = await secondHarness.restart();
  await engine.outbox.resume();
  await waitUntil(async () =>
    expect(await engine.outbox.list()).toMatchObject([{ value: { address, text: "Late." } }]),
  );
});

test("the example plugin in docs/channels.md works as a channel", async () => {
  const [, source] = /```js\n(.*?)```/s.exec(readFileSync("docs/channels.md", "utf8"));
  const stateDirectory = createTempDirectory({ "folder.mjs": source });
  for (const name of ["in", "out"]) mkdirSync(join(stateDirectory, name));
  writeFileSync(join(stateDirectory, "question"), "Hello");
  renameSync(join(stateDirectory, "question"), join(stateDirectory, "in/1.txt"));
  const harness = await createHarness({ dir: stateDirectory, config: { plugins: ["folder.mjs"] } });
  const channelServer = await startChannels(harness);
  await waitUntil(() => expect(readdirSync(join(stateDirectory, "in"))).toEqual([]));
  await channelServer.stop(4000);
  expect(
    readdirSync(join(stateDirectory, "out")).map((name) => readFileSync(join(stateDirectory, "out", name), "utf8")),
  ).toEqual(["re: Hello"]);
});
