import type { WireSession } from "../../src/gateway/protocols/openclaw/wire-types.ts";

export { formatCount, pluralize } from "../../src/platform/text.ts";

const RELATIVE_TIME_FORMAT = new Intl.RelativeTimeFormat("en", { style: "narrow" });
const TIME_UNITS = [
  ["day", 86_400_000],
  ["hour", 3_600_000],
  ["minute", 60_000],
] as const;
const DATE_TIME_FORMAT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export function formatAge(timestamp: number): string {
  const offsetMs = timestamp - Date.now();
  const [unit, unitMs] = TIME_UNITS.find(([, unitMs]) => Math.abs(offsetMs) >= unitMs) ?? [];
  return unit && unitMs ? RELATIVE_TIME_FORMAT.format(Math.round(offsetMs / unitMs), unit) : "now";
}

export function formatTime(timestamp: number): string {
  return Number.isNaN(new Date(timestamp).getTime()) ? "" : DATE_TIME_FORMAT.format(timestamp);
}

export function formatCost(usd: number | undefined): string {
  return !usd ? "–" : usd < 0.01 ? "<$0.01" : `$${usd.toFixed(2)}`;
}

export function formatBytes(bytes: number): string {
  const exponent = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${Number((bytes / 1024 ** exponent).toPrecision(3))} ${["B", "KB", "MB", "GB", "TB"][exponent]}`;
}

export function getSessionTitle({
  key,
  label,
  displayName,
}: Pick<WireSession, "key" | "label" | "displayName">): string {
  return label ?? displayName ?? key.replace(/^agent:main:/, "");
}

/** The protocol's `kind` distinguishes only direct chats and groups, so other kinds are derived from `key`. */
export function getSessionKind({ key, kind }: WireSession): string {
  const keyKind =
    /^agent:[^:]+:(cron|hook|subagent|openai|library)[:-]/.exec(key)?.[1] ??
    (key.includes(":thread:") ? "thread" : kind);
  return { cron: "job", subagent: "sub-agent", openai: "API" }[keyKind] ?? keyKind;
}
