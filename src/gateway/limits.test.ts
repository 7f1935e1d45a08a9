import { once } from "node:events";
import { appendFileSync } from "node:fs";
import { createConnection } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { WebSocket } from "ws";
import { createHarness, getLastText, MAIN_KEY } from "../../test/support/harness.ts";
import { createMessageSender, getReplyText, TOKEN } from "../../test/support/processes.ts";
import { createTempDirectory } from "../../test/support/scratch.ts";
import { readMessageList } from "../importers/read-message-list.ts";
import { KB, LIMITS, MB } from "../platform/limits.ts";
import { connect } from "./client.ts";
import { startGateway } from "./server.ts";

const HOOK_TOKEN = "a-token-for-the-hooks";
const ROUTES = [
  ["/v1/inbound", TOKEN],
  ["/v1/methods/chat.send", TOKEN],
  ["/v1/chat/completions", TOKEN],
  ["/hooks/agent", HOOK_TOKEN],
];
const CONNECT_FRAME = JSON.stringify({
  type: "req",
  id: "1",
  method: "connect",
  params: { minProtocol: 3, maxProtocol: 4, auth: { token: TOKEN } },
});
const createNestedJson = (depth) => "[".repeat(depth) + "]".repeat(depth);

/** For limits that would take seconds or thousands of sockets to reach. */
function overrideLimits(limits) {
  const originalLimits = { ...LIMITS };
  Object.assign(LIMITS, limits);
  onTestFinished(() => void Object.assign(LIMITS, originalLimits));
}

async function startTestGateway() {
  const config = {
    hooks: { enabled: true, token: HOOK_TOKEN, maxBodyBytes: "1gb" },
    gateway: { http: { endpoints: { chatCompletions: { enabled: true } } } },
  };
  const harness = await createHarness({ config, script: (request) => "é".repeat(Number(getLastText(request)) || 1) });
  const warnings = [];
  const log = { ...console, warn: (_, message) => warnings.push(message) };
  const { url, close } = await startGateway({ engine: harness.engine, token: TOKEN, log }, 0);
  onTestFinished(() => close());
  const postBody = async (path, body, token = TOKEN) => {
    const response = await fetch(url + path, { method: "POST", headers: { authorization: `Bearer ${token}` }, body });
    return `${response.status} ${await response.text()}`;
  };
  const openTcpSocket = async () => {
    const socket = createConnection(Number(new URL(url).port), "127.0.0.1").on("error", () => {});
    onTestFinished(() => void socket.destroy());
    await once(socket, "connect");
    return socket;
  };
  const openWebSocket = async () => {
    const ws = new WebSocket(url.replace("http", "ws")).on("error", () => {});
    await once(ws, "message");
    return ws;
  };
  return { harness, url, postBody, openTcpSocket, openWebSocket, warnings };
}

test("every route enforces the JSON depth, value count and size limits, the last before reading the body", async () => {
  const { postBody, openTcpSocket } = await startTestGateway();
  for (const [path, token] of ROUTES) {
    expect(await postBody(path, createNestedJson(100_000), token)).toMatch(/^400 .*nested more than 200/);
    expect(await postBody(path, `[${"0,".repeat(LIMITS.jsonValues)}0]`, token)).toMatch(/^400 .*500000 JSON values/);
    const socket = await openTcpSocket();
    socket.write(
      `POST ${path} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer ${token}\r\ncontent-length: ${26 * MB}\r\n\r\n`,
    );
    expect(String(await once(socket, "data"))).toMatch(/ 413 .*larger than 25 MB/s);
  }
});

test("a frame past the depth limit is rejected with its id, and the connection stays open", async () => {
  const client = await connect((await startTestGateway()).url, TOKEN);
  await expect(client.call("health", JSON.parse(createNestedJson(300)))).rejects.toThrow(/nested more than 200/);
  expect(await client.call("health", {})).toMatchObject({ ok: true });
});

test("message limits apply to sent, appended and imported messages", async () => {
  const { harness, postBody } = await startTestGateway();
  const image = { type: "image_url", image_url: { url: "data:image/png;base64,AAAA" } };
  const messages = [{ role: "user", content: Array(LIMITS.images + 1).fill(image) }];
  expect(await postBody("/v1/chat/completions", JSON.stringify({ messages }))).toMatch(/^400 .*100 images/);
  const directory = createTempDirectory({ "many.json": JSON.stringify(messages), "deep.json": createNestedJson(9000) });
  expect(() => readMessageList(join(directory, "many.json"))).toThrow(/message 1.*100 images/);
  expect(() => readMessageList(join(directory, "deep.json"))).toThrow(/nested more than 200/);
  // The second exceeds the limit only after JSON escaping.
  for (const content of ["a".repeat(26 * MB), "\0".repeat(5 * MB)]) {
    const request = {
      caller: { clientKind: "library" },
      messages: [{ role: "user", content, timestamp: 0 }],
      setup: {},
    };
    await expect(harness.engine.conversations.send("a", request)).rejects.toThrow(/larger than 25 MB/);
    await expect(harness.send(content)).rejects.toThrow(/larger than 25 MB/);
    await expect(harness.engine.externalLoop.append(MAIN_KEY, request.messages)).rejects.toThrow(/larger than 25 MB/);
  }
  expect((await harness.storage.listRows({ limit: 9 })).rows).toEqual([]);
});

test("a transcript line that is too long or too deep is skipped", async () => {
  overrideLimits({ lineBytes: 100 * KB });
  const harness = await createHarness();
  await harness.sendAndWait("one");
  const parentId = (await harness.readLines()).at(-1).id;
  const createLine = (id, content, extraJson) =>
    `{"type":"message","id":"${id}","parentId":"${parentId}","message":{"role":"user","content":"${content}","more":${extraJson}}}\n`;
  const path = (await harness.getRow()).sessionFile;
  await harness.engine.close();
  appendFileSync(path, createLine("long", "a".repeat(300 * KB), 1) + createLine("deep", "a", createNestedJson(20_000)));
  const restartedHarness = await harness.restart();
  await restartedHarness.sendAndWait("two");
  expect(await restartedHarness.readHistory()).toEqual([
    "user: one",
    "assistant: re: one",
    "user: two",
    "assistant: re: two",
  ]);
});

test("the unauthenticated payload limit does not apply to a request directly after the handshake", async () => {
  const { openWebSocket } = await startTestGateway();
  const unauthenticatedSocket = await openWebSocket();
  unauthenticatedSocket.send("a".repeat(65 * KB), { fin: false });
  expect((await once(unauthenticatedSocket, "close"))[0]).toBe(1009);
  const authenticatedSocket = await openWebSocket();
  const frames = [];
  authenticatedSocket.on("message", (data) => frames.push(JSON.parse(String(data))));
  authenticatedSocket.send(CONNECT_FRAME);
  authenticatedSocket.send(`{"type":"req","id":"2","method":"health"${" ".repeat(MB)}}`);
  await vi.waitFor(() => expect(frames).toMatchObject([{ ok: true }, { id: "2", ok: true }]), { interval: 2 });
});

test("unauthenticated connections evict only each other, and the connection limit is reported", async () => {
  overrideLimits({ unauthenticatedConnections: 3, connections: 2 });
  const { url, openTcpSocket, postBody } = await startTestGateway();
  const firstClient = await connect(url, TOKEN);
  const evictionPromise = once((await openTcpSocket()).resume(), "close");
  for (let count = 0; count < 5; count++) await openTcpSocket();
  await evictionPromise;
  await connect(url, TOKEN);
  await expect(connect(url, TOKEN)).rejects.toMatchObject({
    code: "unavailable",
    message: expect.stringMatching(/connection limit/),
  });
  expect(await postBody("/v1/methods/health", "{}")).toMatch(/^503 .*connection limit/);
  expect(await firstClient.call("health", {})).toMatchObject({ ok: true });
});

test("exceeding the pipelined request limit closes the connection", async () => {
  const socket = await (await startTestGateway()).openTcpSocket();
  socket.write("GET /health HTTP/1.1\r\nhost: localhost\r\n\r\n".repeat(500));
  let responseText = "";
  socket.on("data", (data) => (responseText += data));
  await new Promise((resolve) => socket.on("close", resolve));
  expect(responseText.split("200 OK").length).toBeLessThan(500);
});

test("invalid tokens are rate-limited on every route, and a valid token from that address is accepted", async () => {
  const { url, postBody, warnings } = await startTestGateway();
  for (let count = 0; count < LIMITS.failedSignIns; count++)
    expect(await postBody(ROUTES[count % ROUTES.length][0], "{}", "wrong")).toMatch(/^401/);
  const rejections = [...ROUTES.map(([path]) => postBody(path, "{}", "wrong")), connect(url, "wrong").catch(String)];
  for (const rejection of await Promise.all(rejections)) expect(rejection).toMatch(/Too many wrong tokens/);
  expect(await postBody("/hooks/agent", '{"message":"hello"}', HOOK_TOKEN)).toMatch(/^200/);
  expect(await postBody("/v1/methods/health", "{}")).toMatch(/^200/);
  await connect(url, TOKEN);
  expect(warnings).toHaveLength(1);
});

test.each(["clientBacklogBytes", "totalBacklogBytes"])(
  "a client that does not read is disconnected at %s",
  async (name) => {
    overrideLimits({ [name]: MB });
    const { harness, openWebSocket, warnings } = await startTestGateway();
    const slowSocket = await openWebSocket();
    slowSocket.send(CONNECT_FRAME);
    await once(slowSocket, "message");
    slowSocket.pause();
    for (let index = 0; index < 40 && warnings.length === 0; index++)
      await harness.sendAndWait("500000", `agent:main:s${index}`);
    expect(warnings).toEqual([expect.stringMatching(/does not read/)]);
    slowSocket.resume();
    await once(slowSocket, "close");
  },
);

test("all clients receive the same events with consecutive seq, at every frame length", async () => {
  const { url } = await startTestGateway();
  const clients = await Promise.all(Array.from({ length: 34 }, () => connect(url, TOKEN)));
  const eventsByClient = clients.map((client) => {
    const events = [];
    client.on((event) => events.push(event));
    return events;
  });
  const sendMessage = createMessageSender(clients[0]);
  for (const length of [1, 9000, 40_000])
    expect(getReplyText(await sendMessage(MAIN_KEY, `${length}`))).toBe("é".repeat(length));
  await Promise.all(clients.map((client) => client.call("health", {})));
  expect(eventsByClient[0].map(({ seq }) => seq)).toEqual(eventsByClient[0].map((_, index) => index + 1));
  for (const events of eventsByClient) expect(events).toEqual(eventsByClient[0]);
});
