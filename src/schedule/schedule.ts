import { hash } from "node:crypto";
import { Cron } from "croner";
import { z } from "zod";
import { defineInteger, defineSection, timeZoneSchema } from "../config/values.ts";
import { isFutureTimestamp } from "../platform/clock-step-filter.ts";
import { createInputError, describeError } from "../platform/error.ts";

const ISO_TIME_PATTERN = /^\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?$/i;

/** Parses an ISO date and time. Without an offset, it is in `zone`, or else in the host's time zone. */
export function parseTime(text: string, zone?: string): number {
  const isoText = text.trim().toUpperCase().replace(" ", "T");
  const [, , , offset] = ISO_TIME_PATTERN.exec(isoText) ?? [];
  // `Date.parse` would roll 30 February over into March.
  const isValidDate =
    ISO_TIME_PATTERN.test(isoText) && new Date(isoText.slice(0, 10)).toJSON()?.startsWith(isoText.slice(0, 10));
  if (!isValidDate || !Date.parse(isoText)) throw createInputError(`"${text}" is not a time like 2027-01-02T09:00.`);
  return offset || !zone ? Date.parse(isoText) : Number(new Cron(isoText, { timezone: zone }).getOnce());
}

export const scheduleSchema = z
  .discriminatedUnion("kind", [
    defineSection({ kind: z.literal("at"), at: z.string() }),
    defineSection({ kind: z.literal("every"), everyMs: defineInteger(1000), anchorMs: defineInteger(0).optional() }),
    defineSection({
      kind: z.literal("cron"),
      expr: z.string(),
      tz: timeZoneSchema.optional(),
      staggerMs: defineInteger(0).optional(),
    }),
  ])
  .superRefine((schedule, context) => {
    try {
      if (schedule.kind === "at") parseTime(schedule.at);
      if (schedule.kind === "cron" && !new Cron(schedule.expr, { maxRuns: 1 }).nextRun())
        context.addIssue(`"${schedule.expr}" is never due`);
    } catch (error) {
      context.addIssue(`${schedule.kind === "cron" ? `"${schedule.expr}": ` : ""}${describeError(error)}`);
    }
  });

export type Schedule = z.infer<typeof scheduleSchema>;

/** Returns the first run time after `now`, skipping missed ones. An `at` time is returned even if it is past. */
export function getNextRunTime(
  { id, schedule, createdAtMs = 0 }: { id: string; schedule: Schedule; createdAtMs?: number },
  now: number,
  zone: string | undefined,
): number | undefined {
  if (schedule.kind === "at") return parseTime(schedule.at, zone);
  if (schedule.kind === "every") {
    const { everyMs } = schedule;
    // Only an explicit anchor delays the first run. A creation time in the future gives just the phase.
    const anchorMs = schedule.anchorMs ?? (isFutureTimestamp(createdAtMs, now) ? createdAtMs % everyMs : createdAtMs);
    return anchorMs + Math.max(0, Math.floor((now - anchorMs) / everyMs) + 1) * everyMs;
  }
  // Staggers jobs with the same expression by a stable per-job offset.
  const offsetMs = schedule.staggerMs ? hash("sha256", id, "buffer").readUInt32BE() % schedule.staggerMs : 0;
  const nextRun = new Cron(schedule.expr, { timezone: schedule.tz ?? zone }).nextRun(new Date(now - offsetMs));
  return nextRun ? Number(nextRun) + offsetMs : undefined;
}
