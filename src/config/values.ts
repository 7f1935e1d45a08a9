import { z } from "zod";
import { createInputError } from "../platform/error.ts";
import { findNearest } from "./nearest.ts";

/** `suggestions[index]` is the known key nearest to `keys[index]`, in an issue of `defineSection`. */
export type UnknownKeysIssue = z.core.$ZodIssueUnrecognizedKeys & { suggestions?: (string | undefined)[] };

/** A strict object that reports its unknown keys as an `UnknownKeysIssue`. */
export function defineSection<Shape extends z.ZodRawShape>(shape: Shape): z.ZodObject<Shape, z.core.$strict> {
  return z.strictObject(shape, {
    error(issue) {
      if (issue.code !== "unrecognized_keys") return undefined;
      const suggestions = issue.keys.map((key) => findNearest(key, Object.keys(shape)));
      // zod copies the fields of this raw issue to the one that it reports.
      Object.assign(issue, { suggestions });
      return issue.keys
        .map((key, index) => `unknown key ${JSON.stringify(key)}, did you mean "${suggestions[index]}"?`)
        .join(" ");
    },
  });
}

/** A case-insensitive enum. */
export function defineEnum<const Values extends readonly [string, ...string[]]>(
  values: Values,
  error?: string,
): z.ZodType<Values[number]> {
  return z.preprocess(toLowerCase, z.enum(values, error));
}

function toLowerCase(value: unknown): unknown {
  return typeof value === "string" ? value.trim().toLowerCase() : value;
}

/** A name that Tidemark controls, such as an agent's or a channel's. It becomes part of keys and paths. */
export const nameSchema: z.ZodType<string> = z.preprocess(
  toLowerCase,
  z.string().regex(/^[a-z0-9][a-z0-9_-]{0,63}$/, "expected up to 64 letters, digits, dashes and underscores"),
);

/** An id assigned by a channel. Numeric ids may be written without quotes. */
export const externalIdSchema: z.ZodType<string> = z.preprocess(
  (value) => (Number.isSafeInteger(value) ? String(value) : value),
  z.string().min(1).max(256),
);

export const timeZoneSchema: z.ZodType<string> = z.string().refine(
  (zone) => {
    try {
      return Boolean(new Intl.DateTimeFormat("en", { timeZone: zone }));
    } catch {
      return false;
    }
  },
  { error: ({ input }) => `expected a time zone such as "Europe/Berlin", not ${JSON.stringify(input)}` },
);

/** Also accepts numbers and booleans, which are often written without quotes. */
export const textSchema: z.ZodType<string> = z
  .union([z.string(), z.number(), z.boolean()], { error: "expected a string" })
  .transform(String);

// These two schemas reject what `fetch` would reject with an error that quotes the secret.
export const serviceUrlSchema: z.ZodType<string> = z
  .url({ protocol: /^https?$/, error: "expected a URL that starts with http:// or https://" })
  .refine((value) => !URL.parse(value)?.username && !URL.parse(value)?.password, "put credentials into headers");
export const headersSchema: z.ZodType<Record<string, string>> = z.record(
  z.string().regex(/^[\w!#$%&'*+.^`|~-]+$/, "expected a header's name"),
  textSchema.pipe(
    z
      .string()
      .trim()
      .regex(/^[\t -~]*$/, "expected one line of ASCII"),
  ),
);

/** An integer, or a string of digits, which is what `${ENV}` expands to. */
export function defineInteger(min: number, max: number = Number.MAX_SAFE_INTEGER): z.ZodType<number> {
  const parseDigits = (value: unknown): unknown => (typeof value === "string" && /^\d+$/.test(value) ? +value : value);
  return z.preprocess(parseDigits, z.int().min(min).max(max));
}

const DURATION_UNITS_MS = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const SIZE_UNITS_BYTES = { b: 1, kb: 1024, mb: 1024 ** 2, gb: 1024 ** 3, tb: 1024 ** 4 };

/** Parses a duration such as `30d` into milliseconds. A bare number is in `unit`. */
export function defineDuration(unit: keyof typeof DURATION_UNITS_MS): z.ZodType<number> {
  return defineQuantity(DURATION_UNITS_MS, DURATION_UNITS_MS[unit], '"30d"').meta({ title: `duration (${unit})` });
}

/** Parses a size such as `20mb` into bytes. */
export const byteSizeSchema: z.ZodType<number> = defineQuantity(SIZE_UNITS_BYTES, 1, '"20mb"').meta({ title: "size" });

function defineQuantity(units: Record<string, number>, defaultFactor: number, example: string): z.ZodType<number> {
  const unitNames = Object.keys(units);
  const pattern = new RegExp(`^(\\d+(?:\\.\\d+)?) ?(${unitNames.join("|")})?$`);
  const error = `expected a number, or one with a unit (${unitNames.join(", ")}) such as ${example}`;
  return z.union([z.number(), z.string()], { error }).transform((value, context) => {
    const [, amount, unit = ""] = pattern.exec(String(value).trim().toLowerCase()) ?? [];
    if (amount === undefined) context.addIssue(error);
    return Math.round(Number(amount) * (units[unit] ?? defaultFactor));
  });
}

/** Formats each issue as one line with its path. */
export function describeIssues(issues: readonly z.core.$ZodIssue[]): string[] {
  return issues.map((issue) => {
    const cause = issue.code === "invalid_key" ? (issue.issues[0] ?? issue) : issue;
    const message = cause.message.replace(/^Invalid (input|option): /, "");
    return issue.path.length > 0 ? `${z.core.toDotPath(issue.path)}: ${message}` : message;
  });
}

/** Validates input from a client or an API caller. The error names `subject` and up to five issues. */
export function validateInput<Output>(schema: z.ZodType<Output>, value: unknown, subject: string): Output {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  throw createInputError(
    `invalid ${subject}: ${describeIssues(result.error.issues.slice(0, 5)).join("; ").slice(0, 1000)}`,
  );
}
