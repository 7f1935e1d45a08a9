import { z } from "zod";
import { isRecord } from "../platform/record.ts";
import {
  byteSizeSchema,
  defineDuration,
  defineEnum,
  defineInteger,
  defineSection,
  externalIdSchema,
  nameSchema,
  timeZoneSchema,
} from "./values.ts";

function allowFalse(schema: z.ZodType<number>): z.ZodType<number | false> {
  return z.union([z.literal(false), schema], { error: 'expected false, or a length of time such as "30d"' });
}

const maintenanceSectionSchema = defineSection({
  mode: defineEnum(["warn", "enforce"]).default("warn").describe("`warn` only reports what `enforce` would remove."),
  pruneAfter: defineDuration("d")
    .prefault("30d")
    .describe("Remove sessions and orphan files that were unused for this long. `pruneDays` is its older name."),
  maxEntries: defineInteger(1).default(500).describe("How many sessions an agent may have."),
  resetArchiveRetention: allowFalse(defineDuration("d"))
    .optional()
    .describe("How long the archives of resets stay. Unset: `pruneAfter`. `false`: for good."),
  maxDiskBytes: byteSizeSchema.optional().describe("The budget for an agent's sessions directory."),
  highWaterBytes: byteSizeSchema
    .optional()
    .describe("What a directory over its budget is brought down to. Unset: 80% of it."),
});

/** Ignoring the legacy `pruneDays` would delete sessions that the operator meant to keep. */
export const maintenanceSchema = z.preprocess((value) => {
  if (!isRecord(value)) return value;
  const { pruneDays, ...rest } = value;
  return { pruneAfter: pruneDays, ...rest };
}, maintenanceSectionSchema);

export type MaintenanceSettings = z.infer<typeof maintenanceSchema>;

/** The destination of failure alerts, in the config and in a job. */
export const alertTargetShape = {
  mode: defineEnum(["announce"]).optional().describe("An alert is always a message to a chat."),
  channel: nameSchema.optional().describe("Unset: where the owner last wrote from."),
  to: externalIdSchema.optional().describe("The chat on that channel."),
  accountId: externalIdSchema.optional().describe("The account on it."),
};

export function hasChannelForRecipient({ channel = "last", to }: { channel?: string; to?: string }): boolean {
  return !to || channel !== "last";
}

export const cronSchema = defineSection({
  enabled: z.boolean().default(true).describe("Run jobs when they are due."),
  store: z.string().default("cron/jobs.json").describe("The file of jobs. Run logs go into `runs/` beside it."),
  maxConcurrentRuns: defineInteger(1).default(1).describe("How many isolated runs go at once."),
  maxJobsPerAudience: defineInteger(0)
    .default(20)
    .describe("How many jobs the `schedule` tool keeps for a person or group."),
  maxRunsPerPersonPerDay: defineInteger(0)
    .default(100)
    .describe("How many scheduled runs the jobs of one non-owner may have in 24 hours, over all chats."),
  sessionRetention: allowFalse(defineDuration("h"))
    .prefault("24h")
    .describe("How long finished isolated runs and heartbeats are kept, in `warn` mode too. `false`: for good."),
  runLog: defineSection({
    maxBytes: byteSizeSchema.prefault(2_000_000).describe("A job's log is trimmed when it passes this size."),
    keepLines: defineInteger(1).default(2000).describe("To this many lines at most."),
  }).prefault({}),
  retry: defineSection({
    maxAttempts: defineInteger(0, 10)
      .default(3)
      .describe("How often a job that runs once is tried again after a failure."),
    backoffMs: z
      .array(defineDuration("ms"))
      .min(1)
      .default([30_000, 60_000, 300_000])
      .describe("The pause before each try; the last one repeats. Unset: 30 s, 1 and 5 minutes."),
    retryOn: z
      .array(defineEnum(["rate_limit", "overloaded", "network", "timeout", "server_error"]))
      .optional()
      .describe("Only after `rate_limit`, `overloaded`, `network`, `timeout` or `server_error`. Unset: after any."),
  }).prefault({}),
  failureAlert: defineSection({
    enabled: z.boolean().optional().describe("Report jobs that keep failing. Unset: if `failureDestination` is set."),
    after: defineInteger(1)
      .default(2)
      .describe("How many failures in a row it takes. A job's last try is enough by itself."),
    cooldownMs: defineDuration("ms").prefault("1h").describe("The least time between two alerts for a job."),
    includeSkipped: z.boolean().default(false).describe("Report skipped runs too."),
    mode: alertTargetShape.mode,
    accountId: externalIdSchema.optional().describe("The account for a destination that names none."),
  }).prefault({}),
  failureDestination: defineSection(alertTargetShape)
    .refine(hasChannelForRecipient, "channel is needed with to")
    .optional(),
});

const timeOfDaySchema = z.string().regex(/^([01]?\d|2[0-3]):[0-5]\d$|^24:00$/, 'expected a time such as "08:30"');

export const heartbeatSchema = defineSection({
  every: defineDuration("m")
    .prefault("30m")
    .describe("The time between two. There are none until `heartbeat` is set, or with 0."),
  activeHours: defineSection({
    start: timeOfDaySchema.describe("None before this time of day."),
    end: timeOfDaySchema.describe("None from this time on."),
    timezone: timeZoneSchema.optional().describe("Unset: `userTimezone`."),
  }).optional(),
  target: nameSchema.default("last").describe("A channel, `last` for where the owner last wrote from, or `none`."),
  to: externalIdSchema.optional().describe("The chat on that channel."),
  accountId: externalIdSchema.optional().describe("The account on it."),
  session: z.string().trim().min(1).optional().describe("A session of the owner's to run in, such as `main`."),
  isolatedSession: z
    .boolean()
    .optional()
    .describe("Run without the conversation. Unset: yes, unless `session` is set or system events wait."),
  model: z.string().optional().describe("For a run without the conversation. Unset: the agent's."),
  timeoutSeconds: defineDuration("s").optional().describe("The deadline for one. Unset: the agent's."),
  prompt: z.string().optional().describe("Replaces the built-in request."),
  ackMaxChars: defineInteger(0)
    .default(300)
    .describe("A reply with `HEARTBEAT_OK` and no more than this besides is dropped."),
});

const usdAmountSchema = z.coerce.number().positive().optional();

export const spendingSchema = defineSection({
  dailyUsd: usdAmountSchema.describe("The agent calls no model once it has spent this much in a day."),
  monthlyUsd: usdAmountSchema.describe("Or in a calendar month."),
  perPerson: defineSection({
    dailyUsd: usdAmountSchema.describe("The same for each person who is not an owner, in all their chats."),
    monthlyUsd: usdAmountSchema.describe("And in a calendar month."),
  }).prefault({}),
});
