import type { Config } from "../config/config.ts";
import type { Cron } from "../schedule/cron.ts";
import { createScheduleTool } from "../schedule/schedule-tool.ts";
import { FILE_TOOLS } from "../tools/file-tools.ts";
import { pinTool, rememberTool } from "../tools/memory-tools.ts";
import { RECALL_TOOLS } from "../tools/recall-tools.ts";
import { spawnTool } from "../tools/spawn-tool.ts";
import type { Tool } from "../tools/tool.ts";

/**
 * Returns the tools in `names` (default: all) in prompt order. `getCron` is lazy because the cron service is
 * constructed after the tools.
 */
export function createBuiltInTools(config: Config, getCron: () => Cron, names?: readonly string[]): Tool[] {
  const tools = [...FILE_TOOLS, rememberTool, pinTool, ...RECALL_TOOLS, spawnTool, createScheduleTool(config, getCron)];
  return tools.filter(({ name }) => names?.includes(name) ?? true);
}
