import { z } from "zod";
import type { SessionSummary } from "../../engine/session-service.ts";
import { getStatus } from "../../engine/status.ts";
import { sum } from "../../platform/record.ts";
import { manifest } from "../../platform/version.ts";
import { parseKey } from "../../sessions/key.ts";
import { toWireModel, toWireSession, type WireSession } from "../protocols/openclaw/wire-types.ts";
import { defineMethod } from "./method.ts";
import { emptyParamsSchema } from "./params.ts";

export interface RecentSession extends WireSession {
  age: number;
  remainingTokens: number | null;
  percentUsed: number | null;
}

const MAX_RECENT_SESSIONS = 10;

export const STATUS_METHODS = {
  health: defineMethod(z.strictObject({ probe: z.boolean().optional() }), async ({ config }) => ({
    ok: true,
    ts: Date.now(),
    defaultAgentId: config.defaultAgent.id,
  })),

  status: defineMethod(emptyParamsSchema, async (engine) => {
    const { config } = engine;
    const { warnings, usage, stores, jobCount, outboxCount } = await getStatus(engine, MAX_RECENT_SESSIONS);
    const { modelRef, window } = await engine.agents.getDefaultModel(config.defaultAgent);
    const byAgent = stores.map((store) => ({ ...store, recent: store.recent.map(formatRecentSession) }));
    const recentSessions = byAgent.flatMap((store) => store.recent).sort((a, b) => a.age - b.age);
    const agents = [...config.agents.values()];
    return {
      runtimeVersion: manifest.version,
      stateDir: config.stateDir,
      warnings,
      usage,
      cron: { enabled: config.cron.enabled, jobs: jobCount },
      outbox: outboxCount,
      heartbeat: {
        defaultAgentId: config.defaultAgent.id,
        agents: agents.map(({ id, heartbeat }) => ({
          agentId: id,
          enabled: Boolean(heartbeat?.every),
          everyMs: heartbeat?.every ?? null,
        })),
      },
      agents: {
        defaultId: config.defaultAgent.id,
        agents: agents.map(({ id, name }) => ({ id, name })),
      },
      sessions: {
        paths: byAgent.map((store) => store.path),
        count: sum(byAgent, (store) => store.count),
        defaults: { ...toWireModel(modelRef), contextTokens: window ?? null },
        recent: recentSessions.slice(0, MAX_RECENT_SESSIONS),
        byAgent,
      },
    };
  }),

  "agents.list": defineMethod(emptyParamsSchema, async ({ config, catalog }) => ({
    defaultId: config.defaultAgent.id,
    mainKey: config.session.mainKey,
    scope: "per-sender",
    agents: [...config.agents.values()].map((agent) => ({
      id: agent.id,
      name: agent.name,
      workspace: agent.workspace,
      model: { primary: catalog.getDefaultModel(agent).ref, fallbacks: agent.model.fallbacks },
    })),
  })),
};

function formatRecentSession(summary: SessionSummary): RecentSession {
  const session = toWireSession(summary);
  // The protocol uses the kind `cron` only in `status`.
  if (parseKey(session.key).kind === "cron") session.kind = "cron";
  const { totalTokens: usedTokens, contextTokens, ageMs: age } = session;
  if (usedTokens === undefined || !contextTokens) return { ...session, age, remainingTokens: null, percentUsed: null };
  const percentUsed = Math.round((100 * usedTokens) / contextTokens);
  return { ...session, age, remainingTokens: Math.max(0, contextTokens - usedTokens), percentUsed };
}
