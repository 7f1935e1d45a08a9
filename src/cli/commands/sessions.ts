import type { ParamsOf, ResultOf } from "../../gateway/methods/table.ts";
import type { WireSession } from "../../gateway/protocols/openclaw/wire-types.ts";
import { createUsageError } from "../exit.ts";
import { type GatewayOptions, openGateway } from "../open-gateway.ts";
import { printSessions } from "../session-table.ts";
import { printJson } from "../terminal/print.ts";

interface SessionsOptions extends GatewayOptions {
  agent?: string;
  allAgents?: boolean;
  active?: number;
  json?: boolean;
}

/** Small enough that the gateway answers other clients between two pages. */
const PAGE_SIZE = 1000;

export async function runSessions(options: SessionsOptions): Promise<void> {
  if (options.agent && options.allAgents) throw createUsageError("Choose one of --agent and --all-agents.");
  await using gateway = await openGateway(options);
  const { defaultId, agents } = await gateway.call("agents.list", {});
  const stores: { agentId: string; path: string }[] = [];
  // Deduplicate by key: a session that is updated between two requests can appear on both pages.
  const sessionsByKey = new Map<string, WireSession>();
  for (const agentId of options.allAgents ? agents.map(({ id }) => id) : [options.agent ?? defaultId]) {
    for (let offset: number | null = 0; offset !== null;) {
      const query: ParamsOf<"sessions.list"> = { agentId, activeMinutes: options.active, limit: PAGE_SIZE, offset };
      const page: ResultOf<"sessions.list"> = await gateway.call("sessions.list", query);
      if (offset === 0) stores.push({ agentId, path: page.path });
      for (const session of page.sessions) sessionsByKey.set(session.key, session);
      offset = page.nextOffset;
    }
  }
  const sessions = [...sessionsByKey.values()].sort((a, b) => (b.updatedAt ?? 0) - (a.updatedAt ?? 0));
  if (!options.json) return sessions.length > 0 ? printSessions(sessions) : console.log("No sessions.");
  const storeFields = options.allAgents ? { path: null, stores, allAgents: true } : { path: stores[0]?.path };
  const jsonSessions = sessions.map((session) => ({ ...session, totalTokens: session.totalTokens ?? null }));
  printJson({ ...storeFields, count: sessions.length, activeMinutes: options.active ?? null, sessions: jsonSessions });
}
