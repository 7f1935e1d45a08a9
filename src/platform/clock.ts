import { setTimeout as sleep } from "node:timers/promises";

export interface Clock {
  /** The wall clock, which can step in either direction. */
  now(): number;
  /** Milliseconds from an arbitrary origin, unaffected by steps. Use it for durations within one process. */
  getMonotonicTime(): number;
  /** Rejects when `signal` aborts. */
  sleep(ms: number, signal?: AbortSignal): Promise<void>;
  /** Calls `callback` once, without keeping the process alive. Returns a function that cancels the timer. */
  startTimer(ms: number, callback: () => void): () => void;
}

export const HOUR_MS = 3_600_000;
export const DAY_MS = 24 * HOUR_MS;
/** Node fires a timer with a longer delay immediately. */
export const MAX_TIMER_DELAY_MS = 2 ** 31 - 1;

export const systemClock: Clock = {
  now: () => Date.now(),
  getMonotonicTime: () => performance.now(),
  sleep: (ms, signal) => sleep(ms, undefined, { signal }),
  startTimer(ms, callback) {
    const timer = setTimeout(callback, Math.min(ms, MAX_TIMER_DELAY_MS)).unref();
    return () => clearTimeout(timer);
  },
};

const formattersByZone = new Map<string, Intl.DateTimeFormat>();
const WEEKDAYS = ["Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"];

/** Formats `time` like `Sat 2027-01-02 09:38 +01:00`, in `timeZone` or else the host's zone. */
export function formatLocalTime(time: number, timeZone: string | undefined): string {
  const offset = getUtcOffsetMinutes(time, timeZone);
  const shiftedDate = new Date(time + offset * 60_000);
  const zone = `${offset < 0 ? "-" : "+"}${new Date(Math.abs(offset) * 60_000).toISOString().slice(11, 16)}`;
  const dateTime = shiftedDate.toISOString().slice(0, 16).replace("T", " ");
  return `${WEEKDAYS[shiftedDate.getUTCDay()]} ${dateTime} ${offset === 0 ? "UTC" : zone}`;
}

/** Formats `time` as `YYYY-MM-DD`. */
export function formatLocalDate(time: number, timeZone: string | undefined): string {
  return formatLocalTime(time, timeZone).slice(4, 14);
}

function getUtcOffsetMinutes(time: number, timeZone: string | undefined): number {
  if (timeZone === undefined) return -new Date(time).getTimezoneOffset();
  // Not Temporal, which rejects zone names that Intl and the config accept, such as "PST".
  const formatter = formattersByZone.getOrInsertComputed(
    timeZone,
    () => new Intl.DateTimeFormat("en-US", { timeZone, timeZoneName: "longOffset" }),
  );
  const [, sign = "+", hours = 0, minutes = 0] = /GMT([+-])(\d\d):(\d\d)/.exec(formatter.format(time)) ?? [];
  return (sign === "-" ? -1 : 1) * (Number(hours) * 60 + Number(minutes));
}
