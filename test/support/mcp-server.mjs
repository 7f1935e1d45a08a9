// An MCP server on the v1 SDK, which speaks the revisions up to 2025-11-25.
// Run as a program it speaks stdio; tests also serve it over HTTP.
import { appendFileSync } from "node:fs";
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { CallToolRequestSchema, ListToolsRequestSchema, PingRequestSchema } from "@modelcontextprotocol/sdk/types.js";

export const PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
const PAGE_SIZE = 3;
const text = (text) => ({ content: [{ type: "text", text }] });

export function createServer({ note, crash }) {
  const server = new Server({ name: "test", version: "1" }, { capabilities: { tools: { listChanged: true } } });
  const tools = {
    echo: ({ text: said }) => text(said),
    give: ({ result }) => result,
    about: () => text(JSON.stringify({ pid: process.pid, cwd: process.cwd(), env: process.env })),
    crash,
    async hang(_, { signal }) {
      note("hanging");
      await new Promise((resolve) => signal.addEventListener("abort", resolve));
      note("cancelled");
      return text("late");
    },
    async freeze() {
      server.setRequestHandler(PingRequestSchema, () => new Promise(() => {}));
      await new Promise(() => {});
    },
    async grow(_, { sendNotification }) {
      tools["new.tool"] = () => text("grown");
      await sendNotification({ method: "notifications/tools/list_changed" });
      return text("growing");
    },
  };
  for (let at = 0; at < Number(process.env.MORE_TOOLS ?? 0); at++) tools[`more_${at}`] = tools.echo;
  server.setRequestHandler(ListToolsRequestSchema, ({ params }) => {
    const startIndex = Number(params?.cursor ?? 0);
    const names = Object.keys(tools);
    return {
      tools: names.slice(startIndex, startIndex + PAGE_SIZE).map((name) => ({ name, inputSchema: { type: "object" } })),
      nextCursor: startIndex + PAGE_SIZE < names.length ? String(startIndex + PAGE_SIZE) : undefined,
    };
  });
  server.setRequestHandler(CallToolRequestSchema, ({ params }, extra) => tools[params.name](params.arguments, extra));
  return server;
}

if (process.argv[1] === import.meta.filename) {
  console.log("A banner that is no JSON");
  const note = (word) => appendFileSync("notes", `${word}\n`);
  await createServer({ note, crash: () => process.exit(3) }).connect(new StdioServerTransport());
}
