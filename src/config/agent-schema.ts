import { z } from "zod";
import { THINKING_LEVELS, VERBOSE_LEVELS } from "./choices.ts";
import { compactionSchema, pruningSchema } from "./compaction-schema.ts";
import { heartbeatSchema, spendingSchema } from "./housekeeping-schema.ts";
import { defineDuration, defineEnum, defineInteger, defineSection, timeZoneSchema } from "./values.ts";

const modelRefSchema = z.string().trim().min(1);
const workspaceAccessSchema = defineEnum(["rw", "ro", "none"]);

/** The settings of `agents.defaults`, which each agent can override. */
export const agentShape = {
  model: z
    .preprocess(
      (value) => (typeof value === "string" ? { primary: value } : value),
      defineSection({
        primary: modelRefSchema.optional().describe("`provider/model`. A string in place of `model` means this."),
        fallbacks: z
          .array(modelRefSchema)
          .default([])
          .describe("Tried in order when the model is down or out of quota."),
      }),
    )
    .prefault({}),
  models: z
    .record(modelRefSchema, defineSection({ alias: z.string().optional().describe("A short name for `/model`.") }))
    .default({})
    .describe("More models that `/model` offers. People other than the owner can choose only those listed."),
  contextTokens: defineInteger(1024).optional().describe("Use no more of a model's window than this."),
  workspace: z.string().optional().describe("The owner's directory. Unset: `workspace` in the state directory."),
  workspaceAccess: workspaceAccessSchema.optional().describe("What the file tools may do. Unset: `rw`."),
  sandbox: defineSection({
    workspaceAccess: workspaceAccessSchema.optional().describe("OpenClaw's place for the same key."),
  }).optional(),
  userTimezone: timeZoneSchema.optional().describe("The zone of the times that the model sees. Unset: the host's."),
  thinkingDefault: defineEnum(THINKING_LEVELS)
    .default("off")
    .describe("The thinking level of a session that sets none."),
  verboseDefault: defineEnum(VERBOSE_LEVELS).default("off").describe("The verbose level of a session that sets none."),
  timeoutSeconds: defineDuration("s").prefault("1h").describe("The deadline for one turn; 0 is none."),
  imageMaxDimensionPx: defineInteger(16).default(1200).describe("Larger images are shrunk for the model."),
  subagents: defineSection({
    model: modelRefSchema.optional().describe("The model of sub-agents. Unset: their parent's."),
    maxSpawnDepth: defineInteger(0, 5)
      .default(1)
      .describe("How deep they go. With 1, a sub-agent can start none itself."),
    maxChildrenPerAgent: defineInteger(1).default(5).describe("How many one turn can start."),
  }).prefault({}),
  heartbeat: heartbeatSchema.optional(),
  spending: spendingSchema.prefault({}),
  compaction: compactionSchema.prefault({}),
  contextPruning: pruningSchema.prefault({}),
};

const agentSchema = defineSection(agentShape);

export type AgentSettings = z.infer<typeof agentSchema>;
