import { z } from "zod";
import { defineTool } from "./tool.ts";

export const spawnTool = defineTool({
  name: "sessions_spawn",
  description: "Have a sub-agent do a task, starting from this conversation. Returns its report.",
  isSafeToRepeat: true,
  args: z.object({ task: z.string().trim().min(1) }),
  run: ({ task }, { spawn }) => spawn(task),
});
