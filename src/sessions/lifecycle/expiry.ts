import type { ResetSettings, SessionSettings } from "../../config/session-schema.ts";
import { HOUR_MS } from "../../platform/clock.ts";
import type { SessionRow } from "../../storage/row.ts";
import { parseKey } from "../key.ts";

export interface ResetPolicy {
  /** The hour of the daily reset, if there is one. */
  dailyHour?: number;
  idleMs?: number;
}

const DEFAULT_RESET_HOUR = 4;
/** Applies to `mode: "idle"` without `idleMinutes`. */
const DEFAULT_IDLE_MS = HOUR_MS;

export function resolveResetPolicy(settings: SessionSettings, key: string, channel: string | undefined): ResetPolicy {
  const { reset, resetByType, resetByChannel, idleMinutes: legacyIdleMs } = settings;
  const { kind, isThread, channel: keyChannel, clientKind } = parseKey(key);
  const isGroup = kind === "group" || kind === "channel";
  const typeSettings = isThread
    ? resetByType?.thread
    : isGroup
      ? resetByType?.group
      : (resetByType?.direct ?? resetByType?.dm);
  const channelSettings = new Map(Object.entries(resetByChannel)).get(clientKind ?? channel ?? keyChannel ?? "webchat");
  // API conversations expire only if `resetByChannel` names their client kind.
  if (clientKind && !channelSettings) return {};
  const resetSettings: ResetSettings = channelSettings ?? { ...reset, ...typeSettings };
  const hasOnlyLegacyIdle = legacyIdleMs !== undefined && !reset && !resetByType && !channelSettings;
  const mode = resetSettings.mode ?? (hasOnlyLegacyIdle ? "idle" : "daily");
  if (mode === "off" || mode === "none") return {};
  const idleMs = resetSettings.idleMinutes ?? legacyIdleMs ?? (mode === "idle" ? DEFAULT_IDLE_MS : 0);
  return {
    dailyHour: mode === "daily" ? (resetSettings.atHour ?? DEFAULT_RESET_HOUR) : undefined,
    idleMs: idleMs || undefined,
  };
}

export interface SessionTimes {
  startedAt: number;
  lastInteractionAt: number;
}

/** Supplies defaults for the timestamps that older rows lack. A negative or future timestamp counts as missing. */
export function getSessionTimes(row: SessionRow, headerTime: string | undefined, now: number): SessionTimes {
  const isValid = (time: number | undefined): boolean => time !== undefined && time >= 0 && time <= now;
  const startedAt = [row.sessionStartedAt, Date.parse(headerTime ?? ""), row.updatedAt].find(isValid) ?? now;
  return { startedAt, lastInteractionAt: [row.lastInteractionAt].find(isValid) ?? startedAt };
}

/** Returns the limit that the session exceeded first, or undefined if it has not expired at `now`. */
export function getExpiryReason(
  { dailyHour, idleMs }: ResetPolicy,
  times: SessionTimes,
  now: number,
): "daily" | "idle" | undefined {
  const dailyExpiry = dailyHour === undefined ? Number.POSITIVE_INFINITY : getNextResetTime(times.startedAt, dailyHour);
  const idleExpiry = idleMs === undefined ? Number.POSITIVE_INFINITY : times.lastInteractionAt + idleMs + 1;
  if (now < Math.min(dailyExpiry, idleExpiry)) return undefined;
  return dailyExpiry <= idleExpiry ? "daily" : "idle";
}

/**
 * Returns the first `hour`:00 after `time` in the host's time zone. Uses calendar arithmetic, because a day can have 23
 * or 25 hours. A skipped hour resolves to the next one, and a repeated hour to its first occurrence.
 */
function getNextResetTime(time: number, hour: number): number {
  const day = new Date(time);
  const getResetTime = (dayOffset: number): number =>
    +new Date(day.getFullYear(), day.getMonth(), day.getDate() + dayOffset, hour);
  return getResetTime(0) > time ? getResetTime(0) : getResetTime(1);
}
