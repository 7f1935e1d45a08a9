import { readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test, vi } from "vitest";
import { createHarness } from "../../../test/support/harness.ts";
import { createTempDirectory } from "../../../test/support/scratch.ts";
import { parseToolArguments } from "../../transcript/tool-arguments.ts";

const SERVER_SCRIPT = fileURLToPath(new URL("../../../test/support/mcp-server.mjs", import.meta.url));

test("an MCP server is sent a large integer as a JSON number with its digits", async () => {
  const json = '{"text":"hi","id":9007199254740993}';
  const logPath = join(createTempDirectory(), "stdin.log");
  const server = { command: "sh", args: ["-c", 'tee "$0" | "$1" "$2"', logPath, process.execPath, SERVER_SCRIPT] };
  const replies = [{ calls: [{ name: "s__echo", ...parseToolArguments(json) }] }, "Done."];
  const harness = await createHarness({ script: () => replies.shift(), config: { mcp: { servers: { s: server } } } });
  await harness.sendAndWait("Call it.");
  await vi.waitFor(() => expect(readFileSync(logPath, "utf8")).toContain(json));
});
