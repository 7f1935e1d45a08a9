import { z } from "zod";
import { COMMANDS } from "../../commands/table.ts";
import { getAgent } from "../../config/config.ts";
import { toWireModel } from "../protocols/openclaw/wire-types.ts";
import { defineMethod } from "./method.ts";
import { emptyParamsSchema } from "./params.ts";

const agentId = z.string().optional();

/** Lists that populate a client's pickers and prompts. */
export const CATALOG_METHODS = {
  "models.list": defineMethod(z.strictObject({ agentId }), async ({ config, catalog }, params) => {
    const agent = getAgent(config, params.agentId ?? config.defaultAgent.id);
    const models = await Array.fromAsync(catalog.listAgentModels(agent), async (ref) => {
      const { modelProvider: provider, model: id } = toWireModel(ref);
      const { window: contextWindow, reasoning } = await catalog.get(ref);
      return { id, name: id, provider, alias: agent.models[ref]?.alias, contextWindow, reasoning };
    });
    return { models };
  }),

  "commands.list": defineMethod(
    // All agents have the same commands. Each is a text command that takes its arguments as one string.
    z.strictObject({ agentId, scope: z.enum(["text", "both"]).optional(), includeArgs: z.boolean().optional() }),
    async (_engine, { includeArgs = true }) => ({
      commands: COMMANDS.map(({ names, summary, usage }) => ({
        name: names[0],
        textAliases: names.map((name) => `/${name}`),
        description: summary,
        source: "native",
        scope: "text",
        acceptsArgs: usage !== undefined,
        args: includeArgs && usage ? [{ name: "input", description: usage, type: "string" }] : undefined,
      })),
    }),
  ),

  // Always empty, because runs never wait for an approval or answer. OpenClaw's terminal client calls both at startup.
  "plugin.approval.list": defineMethod(emptyParamsSchema, async () => []),
  "question.list": defineMethod(emptyParamsSchema, async () => ({ questions: [] })),
};
