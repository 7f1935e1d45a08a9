import { formatSender } from "../context/stamp.ts";
import { formatLocalTime } from "../platform/clock.ts";
import { toExcerpt } from "../platform/text.ts";
import type { PassageSource } from "../storage/search.ts";

const ROLE_NAMES = {
  user: "user",
  assistant: "assistant",
  toolResult: "tool result",
  summary: "summary",
  note: "note",
};

/** Formats the time and author, such as `Sat 2027-01-02 09:38 UTC, user "Ann"`. */
export function formatSource(
  { time, role, speaker }: Pick<PassageSource, "time" | "role" | "speaker">,
  timeZone: string | undefined,
): string {
  const timestamp = formatLocalTime(time, role === "note" ? "UTC" : timeZone);
  return `${role === "note" ? timestamp.slice(0, 14) : timestamp}, ${ROLE_NAMES[role]}${speaker ? ` ${formatSender({ name: toExcerpt(speaker, 40), isOwner: false })}` : ""}`;
}
