import { z } from "zod";
import { THINKING_LEVELS } from "./choices.ts";
import { byteSizeSchema, defineEnum, defineSection, externalIdSchema, nameSchema } from "./values.ts";

const nonEmptyTextSchema = z.string().trim().min(1);
const AGENT_ONLY_FIELDS = [
  "messageTemplate",
  "agentId",
  "sessionKey",
  "deliver",
  "channel",
  "to",
  "model",
  "thinking",
  "timeoutSeconds",
] as const;

const mappingSchema = defineSection({
  id: nonEmptyTextSchema.optional().describe("Its name, where it has no `name`."),
  name: nonEmptyTextSchema.optional().describe("What the model is told of the sender."),
  match: defineSection({
    path: nonEmptyTextSchema
      .transform((path) => path.replace(/^\/+|\/+$/g, ""))
      .refine((path) => !["", "wake", "agent"].includes(path), 'expected a path other than "wake" and "agent"')
      .optional()
      .describe("What follows `hooks.path`. The first mapping that matches wins."),
    source: nonEmptyTextSchema.optional().describe("The body's `source` field."),
  }).prefault({}),
  action: defineEnum(["agent", "wake"]).default("agent").describe("The route that it acts like."),
  messageTemplate: nonEmptyTextSchema
    .optional()
    .describe("The message for `agent`, such as `New mail: {{messages[0].subject}}`."),
  textTemplate: nonEmptyTextSchema.optional().describe("The text for `wake`."),
  wakeMode: defineEnum(["now", "next-heartbeat"]).default("now").describe("`next-heartbeat` is for `wake` only."),
  agentId: nameSchema.optional().describe("This key and those below are for `agent` only. Unset: the default agent."),
  sessionKey: nonEmptyTextSchema
    .optional()
    .describe("With a template in it, it counts as a key that the request named."),
  deliver: z.boolean().optional().describe("Send the reply to a chat. Unset: yes."),
  channel: nameSchema.optional().describe("Unset: where the owner last wrote from."),
  to: externalIdSchema.optional().describe("The chat on that channel."),
  model: nonEmptyTextSchema.optional().describe("Unset: the session's."),
  thinking: defineEnum(THINKING_LEVELS).optional().describe("Unset: the session's."),
  timeoutSeconds: z.number().positive().optional().describe("Unset: the agent's."),
}).superRefine((fields, context) => {
  const addIssue = (field: string, message: string): void =>
    context.addIssue({ code: "custom", path: [field], message });
  const { action, wakeMode, channel = "last", to } = fields;
  const template = action === "wake" ? "textTemplate" : "messageTemplate";
  if (!fields[template]) addIssue(template, `needed when the action is "${action}"`);
  for (const field of action === "wake" ? AGENT_ONLY_FIELDS : (["textTemplate"] as const))
    if (fields[field] !== undefined) addIssue(field, `has no use when the action is "${action}"`);
  if (action === "agent" && wakeMode !== "now") addIssue("wakeMode", 'only "now" when the action is "agent"');
  if (to && channel === "last") addIssue("channel", "needed with to");
});

export type HookMapping = z.infer<typeof mappingSchema>;

export const hooksSchema = defineSection({
  enabled: z.boolean().default(false).describe("Take webhooks."),
  token: z.string().trim().min(1).optional().describe("Required, and not the gateway's."),
  path: z
    .string()
    .regex(/^(\/[\w.-]+)+\/?$/, 'expected a path such as "/hooks"')
    .refine((path) => !/^\/v1(\/|$)/.test(path), "/v1 is taken")
    .default("/hooks")
    .describe("What comes before `/wake` and `/agent`."),
  maxBodyBytes: byteSizeSchema.prefault("256kb").describe("A larger body is refused."),
  defaultSessionKey: z.string().optional().describe("One session for all of `/agent`. Unset: a new one each time."),
  allowRequestSessionKey: z.boolean().default(false).describe("Let a request name its session."),
  allowedSessionKeyPrefixes: z.array(z.string()).default(["hook:"]).describe("What such a key must begin with."),
  allowedAgentIds: z.array(z.string()).optional().describe("The agents that a request may name. Unset: all."),
  mappings: z.array(mappingSchema).default([]),
});
