import { once } from "node:events";
import { request } from "node:http";
import * as schemas from "@openclaw/gateway-protocol/schema";
import { Value } from "typebox/value";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { WebSocket } from "ws";
import { createHarness, getLastText, hangForever, MAIN_KEY, repeatWord } from "../../test/support/harness.ts";
import { createMessageSender, getReplyText, TOKEN } from "../../test/support/processes.ts";
import { connect } from "./client.ts";
import { startGateway } from "./server.ts";

const script = (modelRequest) =>
  ({
    hang: hangForever,
    quiet: () => "NO_REPLY",
    fail: () => ({ error: "no", status: 400 }),
    tool: () => ({ text: "Looking.", calls: [{ name: "list", arguments: {} }] }),
  })[getLastText(modelRequest)]?.() ?? "Hello.";

async function startTestGateway(config = {}) {
  const harness = await createHarness({ script, config });
  const gateway = await startGateway({ engine: harness.engine, token: TOKEN, log: console }, 0);
  onTestFinished(() => gateway.close());
  const client = await connect(gateway.url, TOKEN);
  const events = [];
  client.on((event) => events.push(event));
  const postJson = async (path, body, token = TOKEN) => {
    const headers = { authorization: `Bearer ${token}` };
    const response = await fetch(gateway.url + path, {
      method: "POST",
      headers,
      body: typeof body === "string" ? body : JSON.stringify(body),
    });
    return { status: response.status, body: await response.json() };
  };
  return { harness, gateway, client, events, postJson, sendMessage: createMessageSender(client) };
}

/** Sends `frames` on a raw socket. Resolves after `frameCount` frames are received or the socket closes. */
async function exchangeFrames(url, frames, frameCount = Number.POSITIVE_INFINITY) {
  const ws = new WebSocket(url.replace("http", "ws"));
  const receivedFrames = [];
  ws.on("message", (data) => receivedFrames.push(JSON.parse(String(data))) >= frameCount && ws.close());
  await once(ws, "open");
  for (const frame of frames)
    ws.send(typeof frame === "string" ? frame : JSON.stringify({ type: "req", id: "1", ...frame }));
  const [code] = await once(ws, "close");
  return { code, receivedFrames };
}
const createConnectFrame = (params = {}) => ({
  method: "connect",
  params: { minProtocol: 3, maxProtocol: 4, auth: { token: TOKEN }, ...params },
});
const expectValid = (name, value) => expect([...Value.Errors(schemas.ProtocolSchemas[name], value)]).toEqual([]);

describe("the handshake", () => {
  test.each([3, 4])("negotiates protocol version %i", async (version) => {
    const { gateway } = await startTestGateway();
    const { receivedFrames } = await exchangeFrames(gateway.url, [createConnectFrame({ maxProtocol: version })], 2);
    expect(receivedFrames).toMatchObject([
      { event: "connect.challenge" },
      { ok: true, payload: { protocol: version } },
    ]);
    expectValid("HelloOk", receivedFrames[1].payload);
  });

  test.each([
    ["a wrong token", createConnectFrame({ auth: { token: "wrong" } }), 1008, /token mismatch/],
    ["no token", createConnectFrame({ auth: undefined }), 1008, /token missing/],
    ["another protocol", createConnectFrame({ minProtocol: 99, maxProtocol: 99 }), 1002, /protocol mismatch/],
    ["a method first", { method: "sessions.list" }, 1008, /must be connect/],
    ["no JSON", "hello?", 1008, /invalid frame/],
  ])("closes the connection on %s", async (_, frame, code, message) => {
    const { gateway } = await startTestGateway();
    const result = await exchangeFrames(gateway.url, [frame, createConnectFrame(), { method: "health" }]);
    expect(result).toMatchObject({
      code,
      receivedFrames: [{}, { ok: false, error: { message: expect.stringMatching(message) } }],
    });
  });

  test.each([
    [{}, 200],
    [{ host: "localhost:1", origin: "http://localhost:1" }, 200],
    [{ host: "bot.example", origin: "https://app.example" }, 200],
    [{ host: "rebound.example" }, 403],
    [{ origin: "https://other.example" }, 403],
    [{ origin: "null" }, 403],
  ])("the headers %j get %i, on HTTP and WebSocket", async (headers, status) => {
    const { gateway } = await startTestGateway({
      gateway: { allowedHosts: ["bot.example"], allowedOrigins: ["https://app.example"] },
    });
    const [response] = await once(request(`${gateway.url}/health`, { headers }).end(), "response");
    expect(response.resume().statusCode).toBe(status);
    const ws = new WebSocket(gateway.url.replace("http", "ws"), { headers });
    expect(await once(ws, "open").then(() => "200", String)).toContain(String(status));
    ws.terminate();
  });
});

describe("the methods", () => {
  test("every run emits one terminal chat event that matches the protocol schema", async () => {
    const { client, events, sendMessage } = await startTestGateway();
    for (const text of ["hi", "quiet", "fail", "tool", "/status"]) await sendMessage(MAIN_KEY, text, text);
    const sendParams = { sessionKey: "main", message: "hang", idempotencyKey: "hang" };
    expect(await client.call("chat.send", sendParams)).toEqual({ runId: "hang", status: "started" });
    expect(await client.call("chat.send", sendParams)).toEqual({ runId: "hang", status: "in_flight" });
    expect(await client.call("chat.abort", { sessionKey: MAIN_KEY })).toEqual({
      ok: true,
      aborted: true,
      runIds: ["hang"],
    });
    const chatEvents = events.filter(({ event }) => event === "chat").map(({ payload }) => payload);
    for (const payload of chatEvents) expectValid("ChatEvent", payload);
    expect(
      chatEvents
        .filter(({ state }) => state !== "delta")
        .map(({ runId, state, message }) => [runId, state, Boolean(message)]),
    ).toEqual([
      ["hi", "final", true],
      ["quiet", "final", false],
      ["fail", "error", false],
      ["tool", "final", true],
      ["/status", "final", true],
      ["hang", "aborted", false],
    ]);
    expect(chatEvents.filter(({ runId, state }) => runId === "tool" && state === "delta")).toMatchObject([
      { deltaText: "Looking." },
      { deltaText: "\n\nHello." },
    ]);
    expect(events.map(({ seq }) => seq)).toEqual(events.map((_, index) => index + 1));
  });

  test("sessions are listed, patched, compacted, reset and deleted, and subscribers are notified", async () => {
    const { client, events, sendMessage } = await startTestGateway();
    await sendMessage("trip", repeatWord(500));
    await client.call("sessions.subscribe", {});
    const key = "agent:main:trip";
    expect(await client.call("sessions.patch", { key, label: "Boat", thinkingLevel: "low" })).toMatchObject({
      ok: true,
      key,
      entry: { label: "Boat" },
    });
    expect((await client.call("sessions.patch", { key, thinkingLevel: null })).entry.thinkingLevel).toBeUndefined();
    expect(await client.call("sessions.list", { search: "boat" })).toMatchObject({
      count: 1,
      sessions: [{ key, kind: "direct", displayName: "Boat", model: "scripted" }],
    });
    expect(await client.call("sessions.compact", { key })).toMatchObject({
      ok: true,
      compacted: true,
      result: { summary: expect.stringContaining("A summary.") },
    });
    expect(await client.call("chat.history", { sessionKey: key, limit: 2 })).toMatchObject({
      hasMore: true,
      messages: [{ role: "assistant" }, { __openclaw: { kind: "compaction" } }],
    });
    expect((await client.call("sessions.reset", { key })).entry).toMatchObject({ label: "Boat", compactionCount: 0 });
    expect(await client.call("sessions.delete", { key })).toMatchObject({
      deleted: true,
      archived: [expect.any(String), expect.any(String)],
    });
    expect(await client.call("chat.history", { sessionKey: key })).toMatchObject({ messages: [] });
    expect(events.filter(({ event }) => event === "sessions.changed").map(({ payload }) => payload.reason)).toEqual([
      "patch",
      "patch",
      "compact",
      "reset",
      "delete",
    ]);
    expectValid("AgentsListResult", await client.call("agents.list", {}));
  });

  test("search, rewind, branches and fork results match OpenClaw's schemas", async () => {
    const { client, sendMessage, postJson } = await startTestGateway();
    for (const text of ["apple", "birch"]) await sendMessage(MAIN_KEY, text);
    const searchResult = await client.call("sessions.search", { query: "birch", sessionKeys: ["main"], role: "User" });
    expectValid("SessionsSearchResult", searchResult);
    expect((await postJson("/v1/methods/sessions.search", { query: "birch", since: "soon" })).status).toBe(400);
    const entryParams = { sessionKey: MAIN_KEY, entryId: searchResult.results[0].messageId };
    expectValid("SessionsForkResult", await client.call("sessions.fork", entryParams));
    expect(await client.call("sessions.rewind", entryParams)).toEqual({ editorText: "birch" });
    const branchList = await client.call("sessions.branches.list", { sessionKey: MAIN_KEY });
    expectValid("SessionsBranchesListResult", branchList);
    await client.call("sessions.branches.switch", {
      sessionKey: MAIN_KEY,
      leafEntryId: branchList.branches[1].leafEntryId,
    });
    expect(JSON.stringify(await client.call("chat.history", { sessionKey: MAIN_KEY }))).toContain("birch");
  });

  test("an image reaches the model", async () => {
    const { harness, client } = await startTestGateway();
    const content = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
    await client.call("chat.send", {
      sessionKey: MAIN_KEY,
      message: "",
      idempotencyKey: "1",
      attachments: [{ type: "image", mimeType: "image/png", content }],
    });
    await harness.engine.waitUntilIdle();
    expect(harness.getLastRequest().messages[0].content[1]).toEqual({
      type: "image",
      mimeType: "image/png",
      data: content,
    });
  });

  test.each([
    ["nope", {}, /unknown method: nope/],
    ["constructor", {}, /unknown method/],
    ["chat.send", { sessionKey: MAIN_KEY, message: "x" }, /invalid chat.send params: idempotencyKey/],
    ["chat.send", { sessionKey: MAIN_KEY, message: " ", idempotencyKey: "1" }, /empty/],
    [
      "chat.send",
      {
        sessionKey: MAIN_KEY,
        message: "x",
        idempotencyKey: "1",
        attachments: [{ mimeType: "application/pdf", content: "AA" }],
      },
      /only images/,
    ],
    ["sessions.list", { nonsense: 1 }, /nonsense/],
    ["sessions.patch", { key: MAIN_KEY, sendPolicy: "maybe" }, /sendPolicy: expected one of/],
  ])("%s with %j is rejected, and the connection stays open", async (name, params, message) => {
    const { client, sendMessage } = await startTestGateway();
    await expect(client.call(name, params)).rejects.toThrow(message);
    expect(getReplyText(await sendMessage(MAIN_KEY, "hi"))).toBe("Hello.");
  });
});

describe("HTTP", () => {
  const envelope = {
    channel: "Slack",
    chatType: "room",
    chatId: "C1",
    senderId: 7,
    threadId: null,
    messageId: "m1",
    text: "hi",
  };

  test("an inbound message is acknowledged, and a repeat returns the same run's reply", async () => {
    const { harness, postJson } = await startTestGateway();
    const acceptedResponse = await postJson("/v1/inbound", envelope);
    expect(acceptedResponse).toEqual({
      status: 202,
      body: { sessionKey: "agent:main:slack:channel:C1", runId: expect.any(String) },
    });
    expect(await postJson("/v1/inbound", { ...envelope, wait: true })).toEqual({
      status: 200,
      body: { ...acceptedResponse.body, outcome: "replied", text: "Hello." },
    });
    expect(
      (await postJson("/v1/inbound", { ...envelope, messageId: "m2", text: "quiet", wait: true })).body.outcome,
    ).toBe("silent");
    expect(harness.model.requests).toHaveLength(2);
    expect((await postJson("/v1/methods/sessions.list", {})).body.count).toBe(1);
  });

  test("invalid requests get an error status and message", async () => {
    const { postJson } = await startTestGateway({ messages: { queue: { cap: 1 } } });
    expect((await postJson("/v1/inbound", envelope, "wrong")).status).toBe(401);
    expect(await postJson("/v1/inbound", "{")).toMatchObject({
      status: 400,
      body: { error: { message: expect.stringMatching(/not JSON/) } },
    });
    expect((await postJson("/v1/inbound", { ...envelope, senderId: undefined })).body.error.message).toMatch(
      /senderId/,
    );
    expect((await postJson("/v1/inbound", { ...envelope, channel: "cron" })).status).toBe(400);
    const statuses = [];
    for (const messageId of ["a", "b", "c"])
      statuses.push((await postJson("/v1/inbound", { ...envelope, messageId, text: "hang" })).status);
    expect(statuses).toEqual([202, 202, 429]);
  });

  test("at shutdown, clients get a shutdown event and a waiting bridge gets 202", async () => {
    const { harness, gateway, client, events, postJson } = await startTestGateway();
    const pendingResponse = postJson("/v1/inbound", { ...envelope, text: "hang", wait: true });
    await vi.waitFor(() => expect(harness.model.requests).toHaveLength(1));
    await Promise.all([gateway.close(), client.closed]);
    expect((await pendingResponse).status).toBe(202);
    expect(events.at(-1).event).toBe("shutdown");
  });
});
