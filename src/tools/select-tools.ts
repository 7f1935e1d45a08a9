import type { Config } from "../config/config.ts";
import { isAllowed } from "../config/wildcard.ts";
import { getClientPolicy } from "../sessions/input-policy.ts";
import type { Snapshot } from "../sessions/session.ts";
import type { Audience } from "../transcript/entry.ts";
import { RECALL_TOOLS } from "./recall-tools.ts";
import type { NonOwnerAudienceKind, Tool } from "./tool.ts";

/** OpenAI rejects a request with more tools, which would fail every turn. */
export const MAX_TOOLS = 128;

/** Returns the tools to send to the session's model, which can call no others. */
function filterAllowedTools(
  tools: readonly Tool[],
  policy: Config["tools"],
  { agent, audience, row }: Snapshot,
): Tool[] {
  const accessModes = { rw: ["read", "write"], ro: ["read"], none: [] as string[] }[agent.workspaceAccess];
  const isElevated = audience === "owner" && (row.elevatedLevel === "on" || row.elevatedLevel === "full");
  const seenNames = new Set<string>();
  const allowedTools = tools.filter(({ name, access, elevated, openTo }) => {
    // Providers reject duplicate names, so the first tool with a name wins.
    if (seenNames.has(name)) return false;
    seenNames.add(name);
    if (access && !accessModes.includes(access)) return false;
    if (elevated && !isElevated) return false;
    if (openTo && audience !== "owner" && !openTo.includes(getAudienceKind(audience))) return false;
    return isAllowed(name, policy);
  });
  return allowedTools.filter(({ server }, index) => server === undefined || index < MAX_TOOLS);
}

/** Returns the allowed tools under the client's policy. Calls `listTools`, which starts MCP servers, only if needed. */
export async function selectTools(
  listTools: () => Promise<Tool[]>,
  policy: Config["tools"],
  session: Snapshot,
): Promise<Tool[]> {
  const { requestOptions, audience } = session;
  const { runsAgent, restrictsTools } = getClientPolicy(session);
  // `tool_choice` refers to the caller's own tools, and some servers reject tools combined with `response_format`.
  if (!runsAgent || requestOptions?.sampling?.tool_choice || requestOptions?.sampling?.response_format) return [];
  const allowedTools = filterAllowedTools(await listTools(), policy, session);
  if (!restrictsTools) return allowedTools;
  // The file and reminder tools could be confused with the client's tools, and an anonymous caller does not need them.
  const isRecallOnly = requestOptions?.tools !== undefined || audience.startsWith("session:");
  const isShadowed = (tool: Tool): boolean => requestOptions?.tools?.some(({ name }) => name === tool.name) ?? false;
  return isRecallOnly ? allowedTools.filter((tool) => RECALL_TOOLS.includes(tool) && !isShadowed(tool)) : allowedTools;
}

function getAudienceKind(audience: Audience): NonOwnerAudienceKind {
  if (audience.startsWith("person:")) return "people";
  return audience.startsWith("group:") ? "groups" : "anonymous";
}
