import { z } from "zod";
import { getAgent } from "../../config/config.ts";
import { defineMethod } from "./method.ts";
import { requireExclusive, resolveKey } from "./params.ts";

const flagSchema = z.boolean().optional();

export const MAINTENANCE_METHODS = {
  "sessions.cleanup": defineMethod(
    z
      .strictObject({
        agent: z.string().optional(),
        activeKey: z.string().optional(),
        allAgents: flagSchema,
        enforce: flagSchema,
        dryRun: flagSchema,
        fixMissing: flagSchema,
        details: flagSchema,
      })
      .check(requireExclusive("agent", "allAgents")),
    async (engine, { agent, allAgents, details, ...request }) => {
      const { config, maintenance, sessions } = engine;
      const agentIds = allAgents ? [...config.agents.keys()] : [getAgent(config, agent ?? config.defaultAgent.id).id];
      const stores = await Array.fromAsync(agentIds, async (agentId) => {
        const activeKey = request.activeKey && resolveKey(engine, { key: request.activeKey, agentId });
        const { removals, ...report } = await maintenance.cleanup(agentId, { ...request, activeKey });
        return {
          agentId,
          storePath: sessions.getStoreLocation(agentId),
          ...report,
          removals: details ? removals : undefined,
        };
      });
      return { stores };
    },
  ),

  "agents.delete": defineMethod(z.strictObject({ agentId: z.string() }), async ({ agents }, { agentId }) => ({
    ok: true,
    ...(await agents.delete(agentId)),
    workspaceRetained: true,
  })),
};
