import { z } from "zod";
import { CHAT_TYPE_NAMES, normalizeChatType, SEND_POLICIES } from "./choices.ts";
import { maintenanceSchema } from "./housekeeping-schema.ts";
import { defineDuration, defineEnum, defineInteger, defineSection, externalIdSchema, nameSchema } from "./values.ts";

export const chatTypeSchema = defineEnum(CHAT_TYPE_NAMES).transform(normalizeChatType);

/** `channel:id`, with the channel in lower case and the id exactly as written. */
export function normalizeIdentity(text: string): string {
  return text.trim().replace(/^[\w-]+:/, (channel) => channel.toLowerCase());
}

const identitySchema = externalIdSchema.transform(normalizeIdentity);

const resetSchema = defineSection({
  mode: defineEnum(["daily", "idle", "off", "none"]).optional().describe("When a session expires. `none` means `off`."),
  atHour: defineInteger(0, 23).optional().describe("The hour of the daily reset, in the host's time zone."),
  idleMinutes: defineDuration("m").optional().describe("Expire after this long without a message; 0 is never."),
});

export type ResetSettings = z.infer<typeof resetSchema>;

export const sessionSchema = defineSection({
  mainKey: nameSchema.default("main").describe("The last part of the owner's session key."),
  owners: z
    .array(identitySchema.refine((text) => /^[\w-]+:./.test(text), 'expected "channel:id", such as "telegram:123"'))
    .default([])
    .describe("Senders who speak as the owner, as `channel:id`."),
  scope: defineEnum(["per-sender"], 'expected "per-sender". "global" would show every chat to every other')
    .optional()
    .describe("OpenClaw's `global` is refused. `dmScope` can join direct chats."),
  dmScope: defineEnum(["main", "per-peer", "per-channel-peer", "per-account-channel-peer"])
    .optional()
    .describe("How direct messages share sessions. Unset: the owner's go to the main session, others' to one each."),
  identityLinks: z
    .record(z.string().min(1), z.array(identitySchema))
    .default({})
    .describe("A name for each person, with their `channel:id` on every channel."),
  reset: resetSchema.optional().describe("Unset: daily at 04:00."),
  resetByType: defineSection({
    direct: resetSchema.optional(),
    dm: resetSchema.optional(),
    group: resetSchema.optional(),
    thread: resetSchema.optional(),
  })
    .optional()
    .describe("Overrides `reset`, field by field, for `direct` (or `dm`), `group` and `thread`."),
  resetByChannel: z
    .record(nameSchema, resetSchema)
    .default({})
    .describe("Replaces `reset` and `resetByType` on a channel."),
  idleMinutes: defineDuration("m")
    .optional()
    .describe("The older form. Alone, it selects idle expiry with no daily reset."),
  resetTriggers: z.array(z.string().trim().min(1)).default([]).describe("More words that act like `/new`."),
  sendPolicy: defineSection({
    default: defineEnum(SEND_POLICIES)
      .default("allow")
      .describe("Whether replies are delivered where no rule matches."),
    rules: z
      .array(
        defineSection({
          action: defineEnum(SEND_POLICIES).describe("A matching `deny` beats a matching `allow`."),
          match: defineSection({
            channel: nameSchema.optional().describe("The channel that the message came from."),
            chatType: chatTypeSchema.optional().describe("The kind of chat."),
            keyPrefix: z.string().optional().describe("The start of the key, with or without `agent:<id>:`."),
            rawKeyPrefix: z.string().optional().describe("The start of the whole key."),
          }).prefault({}),
        }),
      )
      .default([]),
  }).prefault({}),
  maintenance: maintenanceSchema.prefault({}),
  writeLock: defineSection({
    acquireTimeoutMs: defineDuration("ms")
      .prefault(60_000)
      .describe("How long a write waits for another program's lock."),
    staleMs: defineDuration("ms")
      .prefault("30m")
      .describe("A lock older than this is taken over, even from a live process."),
    maxHoldMs: defineDuration("ms").prefault("5m").describe("A lock held for longer than this is reported in the log."),
  }).prefault({}),
});

export type SessionSettings = z.infer<typeof sessionSchema>;
