import type { Schedule } from "./schedule.ts";

const UNITS = Object.entries({ d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000, ms: 1 });

export function describeSchedule(schedule: Schedule): string {
  if (schedule.kind === "at") return `at ${schedule.at}`;
  if (schedule.kind === "cron") return `cron ${schedule.expr}${schedule.tz ? ` (${schedule.tz})` : ""}`;
  const [unit, unitMs = 1] = UNITS.find(([, unitMs]) => schedule.everyMs % unitMs === 0) ?? [];
  return `every ${schedule.everyMs / unitMs}${unit}`;
}
