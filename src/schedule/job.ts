import { z } from "zod";
import { THINKING_LEVELS } from "../config/choices.ts";
import { type Config, getAgent } from "../config/config.ts";
import { alertTargetShape, hasChannelForRecipient } from "../config/housekeeping-schema.ts";
import { chatTypeSchema } from "../config/session-schema.ts";
import {
  defineEnum,
  defineInteger,
  defineSection,
  describeIssues,
  externalIdSchema,
  nameSchema,
} from "../config/values.ts";
import { createInputError } from "../platform/error.ts";
import { isRecord } from "../platform/record.ts";
import { canonicalizeKey, getMainKey, isSystemKey } from "../sessions/key.ts";
import { scheduleSchema } from "./schedule.ts";

const payloadText = z.string().trim().min(1).max(100_000);

export const jobFields = {
  name: z.string().trim().min(1).max(200),
  description: z.string().optional(),
  agentId: nameSchema.nullish(),
  enabled: z.boolean().default(true),
  /** By default, an `at` job is deleted after it succeeds. */
  deleteAfterRun: z.boolean().optional(),
  schedule: scheduleSchema,
  /** Defaults to `main` for a system event and `isolated` for an agent turn. */
  sessionTarget: z
    .string()
    .regex(/^(main|isolated|session:.+)$/, 'expected "main", "isolated" or "session:<key>"')
    .optional(),
  wakeMode: defineEnum(["now", "next-heartbeat"]).default("now"),
  payload: z.discriminatedUnion("kind", [
    defineSection({ kind: z.literal("systemEvent"), text: payloadText }),
    defineSection({
      kind: z.literal("agentTurn"),
      message: payloadText,
      model: z.string().optional(),
      thinking: defineEnum(THINKING_LEVELS).optional(),
      timeoutSeconds: z.number().positive().optional(),
    }),
  ]),
  delivery: defineSection({
    mode: defineEnum(["announce", "none"]).default("announce"),
    channel: nameSchema.optional(),
    to: externalIdSchema.optional(),
    accountId: externalIdSchema.optional(),
    threadId: externalIdSchema.optional(),
    chatType: chatTypeSchema.optional(),
  }).prefault({}),
  /** Overrides `cron.failureAlert`, and enables alerts for this job. */
  failureAlert: z
    .union(
      [
        z.literal(false),
        defineSection({
          after: defineInteger(1).optional(),
          cooldownMs: defineInteger(0).optional(),
          includeSkipped: z.boolean().optional(),
          ...alertTargetShape,
        }).refine(hasChannelForRecipient, "channel is needed with to"),
      ],
      {
        error:
          'expected false, or {after, cooldownMs, includeSkipped, channel, to, accountId} with no mode but "announce"',
      },
    )
    .optional(),
};

/** OpenClaw's metadata and run state. These fields stay in the file and are ignored. */
const METADATA_FIELD_PATTERN =
  /^(state|owner|sessionKey|displayName|declarationKey|configRevision|nextRunAtMs|deliverySuppressionReason|last[A-Z]\w+)$/;
/** Ignoring these fields would run a job more often, or with more permissions, than OpenClaw does. */
const UNSUPPORTED_FIELDS = ["trigger", "pacing", "scheduledToolPolicy"];

const jobSchema = defineSection({
  id: z.string().regex(/^[a-z0-9][\w.-]{0,127}$/i, "expected letters, digits, dots and dashes"),
  createdAtMs: z.number().optional(),
  updatedAtMs: z.number().optional(),
  /** The sender who created the job in a chat. Undefined for the operator's jobs. */
  askedBy: z.string().optional(),
  ...jobFields,
});

export type JobDraft = Omit<z.input<typeof jobSchema>, "id">;

export interface Job extends z.infer<typeof jobSchema> {
  agentId: string;
  sessionTarget: string;
}

/** Validates `rawJob` and applies defaults. Throws `invalid_request` with the cause. */
export function checkJob(config: Config, rawJob: unknown): Job {
  const { data, error } = jobSchema.safeParse(isRecord(rawJob) ? normalizeKeywords(removeMetadata(rawJob)) : rawJob);
  if (error) throw createInputError(describeIssues(error.issues).join("; "));
  const sessionTarget = data.sessionTarget ?? (data.payload.kind === "systemEvent" ? "main" : "isolated");
  const job = { ...data, sessionTarget, agentId: getAgent(config, data.agentId ?? config.defaultAgent.id).id };
  const { payload, delivery, wakeMode } = job;
  if (sessionTarget.startsWith("session:") && isSystemKey(getJobSessionKey(config, job)))
    throw createInputError("sessionTarget: a job cannot run in the session of a hook, a sub-agent or another job");
  if (delivery.to && (delivery.channel ?? "last") === "last")
    throw createInputError("delivery.channel: needed with delivery.to");
  if (sessionTarget !== "isolated" && payload.kind === "agentTurn" && payload.model)
    throw createInputError("payload.model: only for an isolated job, as a session keeps its own model");
  if (sessionTarget !== "isolated" && wakeMode === "next-heartbeat" && (delivery.to || payload.kind === "agentTurn"))
    throw createInputError(
      'wakeMode: "next-heartbeat" only queues a system event, so it takes no agent turn and no delivery',
    );
  return job;
}

function removeMetadata(job: Record<string, unknown>): Record<string, unknown> {
  const isMetadata = ([field, value]: [string, unknown]): boolean =>
    METADATA_FIELD_PATTERN.test(field) ||
    (field === "scheduledToolPolicy" && isRecord(value) && value.mode === "trusted");
  const fields = Object.fromEntries(Object.entries(job).filter((field) => !isMetadata(field)));
  const unsupportedField = UNSUPPORTED_FIELDS.find((field) => field in fields);
  if (unsupportedField)
    throw createInputError(`${unsupportedField}: not supported. Remove it to run the job without it`);
  return fields;
}

const KEYWORDS = ["at", "every", "cron", "systemEvent", "agentTurn", "main", "isolated"];

/** Keywords are case-insensitive, which zod's discriminated unions do not support. */
function normalizeKeywords({ schedule, payload, sessionTarget, ...job }: Record<string, unknown>): unknown {
  const normalizeKeyword = (value: unknown): unknown =>
    KEYWORDS.find((keyword) => typeof value === "string" && keyword.toLowerCase() === value.trim().toLowerCase()) ??
    value;
  const normalizeKind = (part: unknown): unknown =>
    isRecord(part) ? { ...part, kind: normalizeKeyword(part.kind) } : part;
  return {
    ...job,
    schedule: normalizeKind(schedule),
    payload: normalizeKind(payload),
    sessionTarget: normalizeKeyword(sessionTarget),
  };
}

export function getJobSessionKey(config: Config, { id, agentId, sessionTarget }: Job): string {
  if (sessionTarget === "isolated") return `agent:${agentId}:cron:${id}`;
  return sessionTarget === "main"
    ? getMainKey(config, agentId)
    : canonicalizeKey(config, sessionTarget.slice("session:".length), agentId);
}
