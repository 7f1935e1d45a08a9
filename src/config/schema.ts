import { z } from "zod";
import { agentShape } from "./agent-schema.ts";
import { channelsSchema } from "./channel-schema.ts";
import { QUEUE_MODES } from "./choices.ts";
import { hooksSchema } from "./hook-schema.ts";
import { cronSchema } from "./housekeeping-schema.ts";
import { mcpSchema } from "./mcp-schema.ts";
import { providerSchema } from "./provider-schema.ts";
import { chatTypeSchema, sessionSchema } from "./session-schema.ts";
import { defineDuration, defineEnum, defineInteger, defineSection, externalIdSchema, nameSchema } from "./values.ts";

const bindingSchema = defineSection({
  agentId: nameSchema.describe("The agent that gets the matching messages. The most specific binding wins."),
  match: defineSection({
    channel: nameSchema.describe("The channel."),
    accountId: externalIdSchema.optional().describe("One account on it. Unset or `*`: all."),
    peer: defineSection({
      kind: chatTypeSchema.describe("The kind of chat."),
      id: externalIdSchema.describe("The sender of a direct message, else the group or channel."),
    }).optional(),
  }),
});

/** The source of the type, validation and reference page of `tidemark.json`. Durations parse to milliseconds. */
export const configSchema = defineSection({
  gateway: defineSection({
    port: defineInteger(0, 65535).default(18700).describe("For HTTP and WebSocket; 0 picks a free one."),
    bind: z
      .union([defineEnum(["loopback", "lan"]), z.ipv4(), z.ipv6()], {
        error: 'expected "loopback", "lan" or an IP address',
      })
      .default("loopback")
      .describe("`loopback`, `lan` (every interface) or an IP address."),
    auth: defineSection({
      mode: defineEnum(["token"]).default("token").describe("A token is always required."),
      token: z.string().trim().min(1).optional().describe("Unset: one is generated at the first start."),
    }).prefault({}),
    http: defineSection({
      endpoints: defineSection({
        chatCompletions: defineSection({
          enabled: z.boolean().default(true).describe("Serve `/v1/chat/completions` and `/v1/models`."),
          keys: z
            .array(z.string().trim().min(1))
            .default([])
            .describe("Keys that open those two routes and nothing else."),
          userHeader: z.string().trim().min(1).optional().describe("A header that names the person, ahead of `user`."),
        }).prefault({}),
      }).prefault({}),
    }).prefault({}),
    allowedHosts: z.array(z.string()).default([]).describe("Host names that it answers to, besides localhost and IPs."),
    allowedOrigins: z.array(z.url()).default([]).describe("Other sites whose pages may connect."),
  }).prefault({}),
  storage: defineSection({
    url: z
      .string()
      .regex(/^postgres(ql)?:\/\//, "expected a URL that starts with postgres://")
      // Otherwise part of the password would be parsed as the host or database, and appear in errors.
      .refine(
        (url) => !/\/\/.*[/?#].*@/s.test(url),
        "expected / ? # and @ in its values to be written as %2F %3F %23 and %40",
      )
      .optional()
      .describe("A PostgreSQL database, which any number of gateways can share. Unset: files."),
    schema: z
      .string()
      .regex(/^[a-z][a-z0-9_]{0,39}$/, "expected up to 40 small letters, digits and underscores")
      .default("tidemark")
      .describe("Our schema in it. The job queue's has `_jobs` added."),
    connections: defineInteger(2)
      .default(8)
      .describe("The most that a gateway opens for queries. It needs one more for events."),
  }).prefault({}),
  logging: defineSection({
    level: defineEnum(["info", "warn", "error", "silent"]).default("info").describe("The gateway logs JSON to stderr."),
  }).prefault({}),
  agents: defineSection({
    defaults: defineSection({
      ...agentShape,
      maxConcurrent: defineInteger(1)
        .default(4)
        .describe("How many turns may be calling a model at once, over all agents. A stalled call is not counted."),
    }).prefault({}),
    list: z
      .array(
        defineSection({
          id: nameSchema.describe("Part of the agent's session keys and paths."),
          name: z.string().optional().describe("The name that people see."),
          default: z.boolean().optional().describe("Gets what no binding matches. Unset: the first agent."),
          ...agentShape,
        }),
      )
      .default([]),
  }).prefault({}),
  bindings: z.array(bindingSchema).default([]),
  session: sessionSchema.prefault({}),
  messages: defineSection({
    queue: defineSection({
      mode: defineEnum(QUEUE_MODES).default("followup").describe("What a message does while its session is busy."),
      byChannel: z.record(nameSchema, defineEnum(QUEUE_MODES)).default({}).describe("The mode for a channel."),
      cap: defineInteger(1).default(100).describe("How many messages may wait in a session. More are refused."),
      debounceMs: defineDuration("ms").prefault(0).describe("In `collect` mode, wait for a pause of this length."),
    }).prefault({}),
  }).prefault({}),
  channels: channelsSchema.prefault({}),
  mcp: mcpSchema.prefault({}),
  cron: cronSchema.prefault({}),
  hooks: hooksSchema.prefault({}),
  models: defineSection({ providers: z.record(nameSchema, providerSchema).default({}) }).prefault({}),
  auth: defineSection({
    profiles: z
      .record(
        z.string(),
        defineSection({
          provider: nameSchema.describe("The provider that the key is for."),
          apiKey: z.string().min(1).describe("Used by sessions whose `authProfileOverride` names this profile."),
        }),
      )
      .default({}),
  }).prefault({}),
  plugins: z
    .preprocess(
      (value) => (Array.isArray(value) ? { load: { paths: value } } : value),
      defineSection({
        load: defineSection({
          paths: z.array(z.string()).default([]).describe("Modules to load. A list in place of `plugins` means this."),
        }).prefault({}),
      }),
    )
    .prefault({}),
  tools: defineSection({
    allow: z.array(z.string()).optional().describe("Offer the model only these tools. `*` is a wildcard."),
    deny: z.array(z.string()).default([]).describe("Never offer these."),
  }).prefault({}),
});

export type Settings = z.infer<typeof configSchema>;
