import { z } from "zod";
import {
  CHAT_TYPE_NAMES,
  ELEVATED_LEVELS,
  QUEUE_MODES,
  REASONING_LEVELS,
  SEND_POLICIES,
  THINKING_LEVELS,
  VERBOSE_LEVELS,
} from "../config/choices.ts";
import { defineEnum, describeIssues } from "../config/values.ts";
import { isRecord } from "../platform/record.ts";

const optionalString = z.string().optional();
const optionalNumber = z.number().optional();
const optionalBoolean = z.boolean().optional();
const overrideSource = defineEnum(["auto", "user"]).optional();

/** User settings of a session. They survive a reset, and a stale external edit of the store may still set them. */
export const preferenceSchemas = {
  label: optionalString,
  displayName: optionalString,
  thinkingLevel: defineEnum(THINKING_LEVELS).optional(),
  verboseLevel: defineEnum(VERBOSE_LEVELS).optional(),
  reasoningLevel: defineEnum(REASONING_LEVELS).optional(),
  elevatedLevel: defineEnum(ELEVATED_LEVELS).optional(),
  sendPolicy: defineEnum(SEND_POLICIES).optional(),
  queueMode: defineEnum(QUEUE_MODES).optional(),
  providerOverride: optionalString,
  modelOverride: optionalString,
  modelOverrideSource: overrideSource,
  authProfileOverride: optionalString,
  authProfileOverrideSource: overrideSource,
};

const rowSchema = z.object({
  sessionId: z.string().regex(/^[a-z0-9][a-z0-9._-]{0,127}$/i, "expected letters, digits, dots and dashes"),
  updatedAt: z.number(),
  sessionStartedAt: optionalNumber,
  lastInteractionAt: optionalNumber,
  sessionFile: optionalString,
  /** The run whose `/new` started this session, so that recovery does not start another. */
  startedByRun: optionalString,
  parentSessionKey: optionalString,
  /** For a sub-agent: the parent session key and the nesting depth. */
  spawnedBy: optionalString,
  spawnDepth: optionalNumber,
  /** The archive of the key's previous session, in case the current transcript and its header are lost. */
  earlierSessionFile: optionalString,
  /** The key was imported with a lower-cased id. The next message supplies the original case. */
  caseUnknown: optionalBoolean,
  chatType: defineEnum(CHAT_TYPE_NAMES).optional(),
  channel: optionalString,
  provider: optionalString,
  subject: optionalString,
  room: optionalString,
  groupChannel: optionalString,
  space: optionalString,
  lastChannel: optionalString,
  lastTo: optionalString,
  lastAccountId: optionalString,
  /** The sender of the last message, as `channel:id`. */
  lastSender: optionalString,
  lastThreadId: z.union([z.string(), z.number()]).optional(),
  ...preferenceSchemas,
  abortedLastRun: optionalBoolean,
  modelProvider: optionalString,
  model: optionalString,
  inputTokens: optionalNumber,
  outputTokens: optionalNumber,
  cacheRead: optionalNumber,
  cacheWrite: optionalNumber,
  estimatedCostUsd: optionalNumber,
  /** The number of context tokens in use. */
  totalTokens: optionalNumber,
  /** False if `totalTokens` is an estimate and not the provider's count. */
  totalTokensFresh: optionalBoolean,
  /** The size of the context window. */
  contextTokens: optionalNumber,
  /** Set while tool schemas, the system prompt and pins take most of the window. */
  contextWarning: optionalString,
  compactionCount: optionalNumber,
  memoryFlushAt: optionalNumber,
  memoryFlushCompactionCount: optionalNumber,
  /** `written`, `nothing`, `skipped: <reason>`, `incomplete: <reason>` or `failed: <reason>`. */
  memoryFlushResult: optionalString,
});

/** One value of `sessions.json`. Unknown fields are preserved untyped. */
export type SessionRow = z.infer<typeof rowSchema>;
export type Preferences = Pick<SessionRow, keyof typeof preferenceSchemas>;
export const PREFERENCE_FIELDS = Object.keys(preferenceSchemas) as (keyof Preferences)[];

const FIELD_SCHEMAS = new Map<string, z.ZodType>(Object.entries(rowSchema.shape));
const PRIMITIVE_TYPES = new Map<z.ZodType, string>([
  [optionalString, "string"],
  [optionalNumber, "number"],
  [optionalBoolean, "boolean"],
]);

/**
 * Validates an externally written row. An invalid field takes its value from `fallback`, or is omitted. Iterating the
 * present fields is several times faster for 10,000 rows than parsing each row as an object.
 */
export function validateRow(value: unknown, fallback: Partial<SessionRow>): { row?: SessionRow; problems: string[] } {
  if (!isRecord(value)) return { problems: ["expected an object"] };
  const fields: Record<string, unknown> = { sessionId: undefined, updatedAt: fallback.updatedAt, ...value };
  const problems: string[] = [];
  for (const field in fields) {
    const schema = FIELD_SCHEMAS.get(field);
    if (!schema || PRIMITIVE_TYPES.get(schema) === typeof fields[field]) continue;
    const { data, error } = schema.safeParse(fields[field]);
    fields[field] = error ? fallback[field as keyof SessionRow] : data;
    if (error) problems.push(`${field}: ${describeIssues(error.issues)}`);
  }
  return { row: fields.sessionId === undefined ? undefined : (fields as SessionRow), problems };
}
