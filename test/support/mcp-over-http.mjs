import { once } from "node:events";
import { appendFileSync } from "node:fs";
import { createServer as createHttpServer } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { SSEServerTransport } from "@modelcontextprotocol/sdk/server/sse.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { onTestFinished } from "vitest";
import { createServer } from "./mcp-server.mjs";
import { createTempDirectory } from "./scratch.ts";

export const SECRET = "s3cret-of-the-server";

/** Serves on loopback, and writes its notes to `dir` as the stdio server does. */
export async function serveOverHttp(dir = createTempDirectory()) {
  const sessions = new Map();
  const state = { isDown: false };
  const clearSessions = () => sessions.clear();
  const crash = () =>
    new Promise(() => {
      clearSessions();
      setTimeout(() => httpServer.closeAllConnections(), 10);
    });
  const connectServer = (transport) =>
    createServer({ note: (word) => appendFileSync(join(dir, "notes"), `${word}\n`), crash }).connect(transport);
  const httpServer = createHttpServer(async (request, response) => {
    const { authorization, "mcp-session-id": id } = request.headers;
    const [path, sseId] = request.url.split("?sessionId=");
    if (state.isDown) return response.writeHead(503).end();
    if (authorization !== `Bearer ${SECRET}`) return response.writeHead(401).end(`Not ${authorization}`);
    if (sseId) return sessions.get(sseId).handlePostMessage(request, response);
    if (path === "/sse") {
      if (request.method !== "GET") return response.writeHead(405).end();
      const transport = new SSEServerTransport("/sse", response);
      sessions.set(transport.sessionId, transport);
      return connectServer(transport);
    }
    if (id) return sessions.has(id) ? sessions.get(id).handleRequest(request, response) : response.writeHead(404).end();
    const transport = new StreamableHTTPServerTransport({
      sessionIdGenerator: () => crypto.randomUUID(),
      onsessioninitialized: (id) => void sessions.set(id, transport),
    });
    await connectServer(transport);
    await transport.handleRequest(request, response);
  });
  await once(httpServer.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => httpServer.close().closeAllConnections());
  const settings = {
    url: `http://127.0.0.1:${httpServer.address().port}/mcp`,
    headers: { Authorization: `Bearer ${SECRET}` },
  };
  return { settings, sessions, state, forget: clearSessions };
}

/** Serves the protocol without the SDK. `respond` returns the response fields for each request. */
export async function serveRawJsonRpc(respond) {
  const httpServer = createHttpServer(async (request, response) => {
    const { id, ...message } = request.method === "POST" ? await json(request) : {};
    if (id === undefined) return response.writeHead(message.method ? 202 : 405).end();
    const fields = respond(message);
    response.writeHead(fields.error ? 400 : 200, { "content-type": "application/json" });
    response.end(JSON.stringify({ jsonrpc: "2.0", id, ...fields }));
  });
  await once(httpServer.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => httpServer.close().closeAllConnections());
  return { url: `http://127.0.0.1:${httpServer.address().port}` };
}
