import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createConnection } from "node:net";
import { join } from "node:path";
import sharp from "sharp";
import { expect, onTestFinished, test, vi } from "vitest";
import { WebSocket } from "ws";
import { connect } from "../../src/gateway/client.ts";
import { MB } from "../../src/platform/limits.ts";
import { padJpeg, writeTranscript } from "../support/large-session.ts";
import { createModelConfig, startModelServer } from "../support/model-server.ts";
import { createStorageConfig } from "../support/postgres.ts";
import {
  CLI_PATH,
  createEnvironment,
  createMessageSender,
  getReplyText,
  runCli,
  startServer,
  TOKEN,
} from "../support/processes.ts";
import { createTempDirectory } from "../support/scratch.ts";

const key = "agent:main:telegram:direct:7";
const testOptions = { timeout: 180_000 };

/** Imports a session, and starts the built gateway on it with a heap of 256 MB. */
async function serveSession(turnCount, createContent) {
  const requests = [];
  const model = await startModelServer(({ body }) => {
    requests.push(body);
    return "The tide was discussed.";
  });
  onTestFinished(() => model.close());
  const directory = createTempDirectory();
  const config = createModelConfig(model.baseUrl, 200_000);
  config.models.providers.mock.models[0].input = ["text", "image"];
  writeFileSync(join(directory, "tidemark.json"), JSON.stringify({ ...config, ...createStorageConfig(directory) }));
  const path = join(createTempDirectory(), "large.jsonl");
  writeTranscript(path, turnCount, createContent);
  const env = createEnvironment(directory);
  expect(await runCli(["import", path, "--session", key], env)).toMatchObject({ code: 0 });
  const command = [process.execPath, "--max-old-space-size=256", CLI_PATH, "gateway", "--port", "0"];
  const server = await startServer(command, env);
  onTestFinished(() => server.stop("SIGKILL"));
  const connection = await connect(server.url, TOKEN);
  const callMethod = (method, params) =>
    connection.call(method, params).catch((error) => {
      throw new Error(`${method}: ${error.message}\n${server.output()}`);
    });
  const client = { ...connection, call: callMethod };
  const sendAndWait = createMessageSender(client);
  const runTurn = (sessionKey, text, attachments) =>
    Promise.race([
      sendAndWait(sessionKey, text, undefined, attachments).then(getReplyText),
      client.closed.then(server.output),
    ]);
  return { server, client, requests, runTurn };
}

async function callReadMethods(client) {
  const [history, timeline, context, list, exportResult] = await Promise.all([
    client.call("chat.history", { sessionKey: key }),
    client.call("sessions.timeline", { key, limit: 10 }),
    client.call("sessions.context", { key }),
    client.call("sessions.list", { includeLastMessage: true }),
    client.call("sessions.export", { key }),
  ]);
  expect(history.messages.at(-1).content).toEqual([{ type: "text", text: "Noted." }]);
  expect(timeline.isLatest).toBe(true);
  expect(context.tokens).toBeGreaterThan(0);
  expect(list.sessions[0].lastMessagePreview).toBe("Noted.");
  expect(exportResult.jsonl).toContain('"id":"user-0"');
  return history;
}

test("60 photos of 4 MB are read, answered, forked and compacted with a 256 MB heap", testOptions, async () => {
  const create = { width: 1600, height: 1200, channels: 3, background: "teal" };
  const jpeg = await sharp({ create }).jpeg().toBuffer();
  const createPhoto = (index) => padJpeg(jpeg, 4 * MB, index);
  const { client, requests, runTurn } = await serveSession(60, (index) => [
    { type: "text", text: `Photo ${index}` },
    { type: "image", mimeType: "image/jpeg", data: createPhoto(index) },
  ]);
  const { messages } = await callReadMethods(client);
  expect(messages).toHaveLength(120);
  expect(messages[0].content[1]).toEqual({ type: "image", mimeType: "image/jpeg", omitted: true, bytes: 4 * MB });

  await expect(client.call("people.export", { person: "telegram:7" })).rejects.toThrow(/exceeds \d+ MB/);

  const attachments = [{ mimeType: "image/jpeg", content: createPhoto(60) }];
  expect(await runTurn(key, "And this one?", attachments)).toBe("The tide was discussed.");
  const imageUrls = JSON.stringify(requests[0]).match(/data:image\/jpeg;base64,[^"]*/g);
  expect(imageUrls.length).toBeGreaterThan(1);
  for (const url of imageUrls)
    expect(await sharp(Buffer.from(url.split(",")[1], "base64")).metadata()).toMatchObject({ width: 1200 });

  const fork = await client.call("sessions.fork", { sessionKey: key });
  const { items } = await client.call("sessions.timeline", { key: fork.sessionKey, around: "user-1", limit: 4 });
  const { cursor } = items.find(({ id }) => id === "user-1");
  const image = await client.call("sessions.image", { key: fork.sessionKey, cursor, block: 1 });
  expect(image.data === createPhoto(1)).toBe(true);

  const rewindResult = await client.call("sessions.rewind", { sessionKey: key, entryId: "user-58" });
  expect(rewindResult.editorAttachments[0].data === createPhoto(58)).toBe(true);
  expect(await client.call("sessions.compact", { key })).toMatchObject({ compacted: true });
});

test.each([
  ["a few huge messages", 8, 20 * MB],
  ["many large messages", 1500, 100_000],
])(
  "a never-compacted session of %s is read and answered with a 256 MB heap",
  testOptions,
  async (_, turnCount, length) => {
    // One character outside Latin-1 doubles the memory of a V8 string.
    const createText = (index) => `潮 message ${index} ${"x".repeat(length)} end`;
    const { client, runTurn } = await serveSession(turnCount, createText);
    await callReadMethods(client);
    const fork = await client.call("sessions.fork", { sessionKey: key });
    const messageId = `user-${turnCount - 2}`;
    const { messages } = await client.call("chat.history", { sessionKey: fork.sessionKey, messageId, limit: 1 });
    expect(messages[0].content[0].text === createText(turnCount - 2)).toBe(true);
    expect(await runTurn(key, "Hello")).toBe("The tide was discussed.");
    await vi.waitFor(async () => {
      const { results } = await client.call("sessions.search", { query: "message" });
      expect(results.length).toBeGreaterThan(2);
    }, 120_000);
  },
);

test.each([
  ["a 90 MB string", () => `潮${"-".repeat(90 * MB)}`],
  ["two million objects", () => Array(2_000_000).fill({ type: "" })],
])("a line with %s is reported as a gap with a 256 MB heap", testOptions, async (_, createLargeContent) => {
  const { client, runTurn } = await serveSession(3, (index) => (index === 1 ? createLargeContent() : "Hello"));
  expect(await callReadMethods(client)).toMatchObject({ gaps: 1 });
  expect(await runTurn(key, "Hello")).toBe("The tide was discussed.");
});

/** A session whose history page is about 4 MB. */
const serveLargePage = () => serveSession(50, () => "tide ".repeat(20_000));

async function openPausedWebSocket(url, requestCount) {
  const ws = new WebSocket(url.replace("http", "ws")).on("error", () => {});
  onTestFinished(() => ws.terminate());
  await once(ws, "message");
  const sendRequest = (id, method, params) => ws.send(JSON.stringify({ type: "req", id, method, params }));
  sendRequest("hello", "connect", { minProtocol: 3, maxProtocol: 4, auth: { token: TOKEN } });
  await once(ws, "message");
  ws.pause();
  for (let index = 0; index < requestCount; index++) sendRequest(`${index}`, "chat.history", { sessionKey: key });
  return ws;
}

function openPausedHttpConnection(url, requestCount) {
  const socket = createConnection(Number(new URL(url).port), "127.0.0.1").on("error", () => {});
  onTestFinished(() => void socket.destroy());
  const body = JSON.stringify({ sessionKey: key });
  const headers = `host: localhost\r\nauthorization: Bearer ${TOKEN}\r\ncontent-length: ${body.length}`;
  socket.pause().write(`POST /v1/methods/chat.history HTTP/1.1\r\n${headers}\r\n\r\n${body}`.repeat(requestCount));
  return socket;
}

test("a client that pauses delays only itself, and gets every response when it resumes", testOptions, async () => {
  const { server, client } = await serveLargePage();
  // 120 MB each, which is above every backlog limit.
  const ws = await openPausedWebSocket(server.url, 30);
  const socket = openPausedHttpConnection(server.url, 30);
  for (let index = 0; index < 30; index++)
    expect(await client.call("chat.history", { sessionKey: key })).toMatchObject({ hasMore: true });

  const answeredIds = new Set();
  ws.on("message", (data) => answeredIds.add(/^\{"type":"res","id":"(\d+)","ok":true/.exec(data.subarray(0, 50))?.[1]));
  let [httpResponseCount, previousTail] = [0, ""];
  socket.on("data", (data) => {
    const text = previousTail + data.toString("latin1");
    httpResponseCount += text.split("200 OK").length - 1;
    previousTail = text.slice(-5);
  });
  ws.resume();
  socket.resume();
  await vi.waitFor(() => {
    answeredIds.delete(undefined);
    expect([answeredIds.size, httpResponseCount]).toEqual([30, 30]);
  }, 60_000);
  expect(server.output()).not.toContain("disconnected");
});

test("many clients that do not read are disconnected, and one that reads is served", testOptions, async () => {
  const { server, client } = await serveLargePage();
  for (let index = 0; index < 20; index++) {
    await openPausedWebSocket(server.url, 300);
    openPausedHttpConnection(server.url, 30);
  }
  do expect(await client.call("chat.history", { sessionKey: key })).toMatchObject({ hasMore: true });
  while (!server.output().includes("does not read its responses"));
  expect(await client.call("health", {})).toMatchObject({ ok: true });
});
