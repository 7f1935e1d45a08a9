import { z } from "zod";
import { isRecord } from "../platform/record.ts";
import { defineEnum, defineSection, externalIdSchema, nameSchema } from "./values.ts";

const httpUrlSchema = z
  .url({ protocol: /^https?$/, error: "expected an address that begins with http:// or https://" })
  .refine((url) => !/^[^/]*\/\/[^/]*@/.test(url), "expected an address without a user name or password");

/** Only numeric ids are accepted, because a user name can pass to another person. */
const senderIdsSchema = z.array(
  externalIdSchema
    .transform((id) => id.trim().replace(/^(telegram|tg):/i, ""))
    .refine((id) => /^(\*|-?\d+)$/.test(id), 'expected a numeric id or "*". The bot tells people their id'),
);

export const botTokenSchema = z
  .string()
  .trim()
  .regex(/^\d+:[\w-]+$/, "expected a token as @BotFather gives it: digits, a colon and letters");

const groupPolicySchema = defineEnum(["allowlist", "open", "disabled"]);

const groupRulesShape = {
  enabled: z.boolean().optional().describe("`false`: the bot ignores it."),
  requireMention: z.boolean().optional().describe("Answer only mentions, replies and commands. Unset: yes."),
  groupPolicy: groupPolicySchema.optional().describe("Replaces the general `groupPolicy`."),
  allowFrom: senderIdsSchema.optional().describe("Serve only these and owners, also under an `open` policy."),
};

const groupSchema = defineSection({
  ...groupRulesShape,
  topics: z
    .record(z.string().regex(/^\d+$/, "expected a topic's numeric id"), defineSection(groupRulesShape))
    .optional(),
});

function normalizeStreaming(value: unknown): unknown {
  const { mode, ...rest } = isRecord(value) ? value : { mode: value };
  return { ...rest, mode: typeof mode === "boolean" ? (mode ? "partial" : "off") : mode };
}

const streamingSchema = defineSection({
  mode: defineEnum(["partial", "off", "block", "progress"])
    .default("partial")
    .describe(
      "Show a reply while it is written. `block` and `progress` mean `partial`. A word or a boolean in place of `streaming` means this.",
    ),
});

const telegramSchema = defineSection({
  enabled: z.boolean().default(true).describe("`false` keeps the settings and leaves the bot off."),
  botToken: botTokenSchema.optional().describe("From @BotFather. Unset: `tokenFile`, or else `TELEGRAM_BOT_TOKEN`."),
  tokenFile: z.string().min(1).optional().describe("A file that holds the token, relative to the state directory."),
  apiRoot: httpUrlSchema
    .transform((url) => url.replace(/\/+$/, ""))
    .default("https://api.telegram.org")
    .describe("The Bot API server."),
  dmPolicy: defineEnum(["allowlist", "pairing", "open", "disabled"])
    .default("allowlist")
    .describe("Who may write directly. `pairing` means `allowlist`."),
  allowFrom: senderIdsSchema.default([]).describe("The user ids that are served besides owners. `*` is everyone."),
  groupPolicy: groupPolicySchema.default("allowlist").describe("Who is served in a group. `open` is every member."),
  groupAllowFrom: senderIdsSchema.optional().describe("Replaces `allowFrom` in groups."),
  groups: z
    .record(z.string().regex(/^(\*|-\d+)$/, 'expected a group\'s id, with its minus, or "*"'), groupSchema)
    .default({}),
  streaming: z
    .preprocess(normalizeStreaming, streamingSchema)
    .transform(({ mode }) => mode)
    .default("partial"),
  linkPreview: z.boolean().default(false).describe("Let Telegram fetch the links in a reply, to show a preview."),
});

export type TelegramSettings = z.infer<typeof telegramSchema>;

const bridgeSchema = defineSection({
  url: httpUrlSchema.describe("Where the outbox's messages for the channel of this name are posted."),
  token: z
    .string()
    .trim()
    .regex(/^[!-~]+$/, "expected ASCII without spaces")
    .optional()
    .describe("Sent along as a bearer token."),
});

export type BridgeSettings = z.infer<typeof bridgeSchema>;

export const channelsSchema = defineSection({
  telegram: telegramSchema.optional(),
  bridges: z.record(nameSchema, bridgeSchema).default({}),
});
