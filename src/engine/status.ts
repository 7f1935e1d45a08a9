import type { Config } from "../config/config.ts";
import type { Maintenance } from "../maintenance/maintenance.ts";
import type { Cron } from "../schedule/cron.ts";
import type { AgentService, AgentUsage } from "./agent-service.ts";
import type { Outbox } from "./delivery/outbox.ts";
import type { SessionService, SessionSummary } from "./session-service.ts";

interface StatusDependencies {
  config: Config;
  agents: AgentService;
  sessions: SessionService;
  cron: Cron;
  maintenance: Maintenance;
  outbox: Outbox;
}

export interface Status {
  warnings: string[];
  usage: AgentUsage[];
  jobCount: number;
  outboxCount: number;
  /** For each agent: its session count and its most recently updated sessions. */
  stores: { agentId: string; path: string; count: number; recent: SessionSummary[]; contextWarning?: string }[];
}

/** Reads no transcript. `recentLimit` bounds the sessions listed for each agent. */
export async function getStatus(dependencies: StatusDependencies, recentLimit: number): Promise<Status> {
  const { config, agents, sessions, cron, maintenance, outbox } = dependencies;
  const stores = await Array.fromAsync([...config.agents.keys()], async (agentId) => {
    const { total, sessions: recent } = await sessions.list({ agentId, limit: recentLimit });
    const sessionWithWarning = recent.find(({ row }) => row.contextWarning);
    const contextWarning =
      sessionWithWarning && `Session ${sessionWithWarning.key}: ${sessionWithWarning.row.contextWarning}`;
    return { agentId, path: sessions.getStoreLocation(agentId), count: total, recent, contextWarning };
  });
  const usage = await Array.fromAsync([...config.agents.values()], (agent) => agents.getUsage(agent));
  const { jobs, problems } = await cron.read();
  const warnings = [
    ...config.warnings,
    ...problems,
    ...maintenance.warnings,
    ...usage.flatMap(({ warnings }) => warnings),
    ...stores.flatMap(({ contextWarning }) => contextWarning ?? []),
  ];
  return { warnings, usage, stores, jobCount: jobs.length, outboxCount: (await outbox.list()).length };
}
