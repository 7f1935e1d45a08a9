// An MCP server on the v2 SDK, which speaks revision 2026-07-28. Run as a program, it serves stdio.
import { once } from "node:events";
import { appendFileSync } from "node:fs";
import { createServer as createHttpServer } from "node:http";
import { join } from "node:path";
import { getRequestListener } from "@hono/node-server";
import { createMcpHandler, McpServer } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";

const createTextResult = (text) => ({ content: [{ type: "text", text }] });
const inputSchema = z.object({ region: z.string().meta({ "x-mcp-header": "Region" }).optional() });

function createTools({ directory, crash, notifyAdded }) {
  const tools = {
    era: ({ era }) => createTextResult(era),
    route: ({ region }) => createTextResult(region),
    count: () => ({ ...createTextResult("Counted"), structuredContent: 0 }),
    crash,
    add({ server }) {
      tools.added = tools.era;
      notifyAdded(server);
      return createTextResult("added");
    },
    async hang({ signal }) {
      appendFileSync(join(directory, "notes"), "hanging\n");
      await once(signal, "abort");
      appendFileSync(join(directory, "notes"), "cancelled\n");
      return createTextResult("cancelled");
    },
  };
  return tools;
}

function createServer(tools, { era }) {
  const server = new McpServer({ name: "test", version: "2" });
  for (const [name, runTool] of Object.entries(tools))
    server.registerTool(name, { inputSchema }, (args, { mcpReq }) =>
      runTool({ ...args, era, server, signal: mcpReq.signal }),
    );
  return server;
}

/** Serves on loopback. `legacy` is the SDK's policy for clients of older revisions. */
export async function serveV2OverHttp(legacy, directory) {
  const methods = [];
  const disconnect = () => http.closeAllConnections();
  const crash = () => new Promise(disconnect);
  const tools = createTools({ directory, crash, notifyAdded: () => handler.notify.toolsChanged() });
  const handler = createMcpHandler((context) => createServer(tools, context), { legacy });
  const http = createHttpServer(
    getRequestListener((request) => handler.fetch(request), { overrideGlobalObjects: false }),
  );
  http.on("request", ({ headers }) => methods.push(headers["mcp-method"]));
  await once(http.listen(0, "127.0.0.1"), "listening");
  const close = () => http.close().closeAllConnections();
  return { url: `http://127.0.0.1:${http.address().port}/mcp`, tools, methods, disconnect, close };
}

if (process.argv[1] === import.meta.filename) {
  const notifyAdded = (server) => server.registerTool("added", {}, () => createTextResult("added"));
  const tools = createTools({ directory: ".", crash: () => process.exit(3), notifyAdded });
  serveStdio((context) => createServer(tools, context), { legacy: process.argv[2] });
}
