import { escapeMarkers } from "../../context/escape-markers.ts";
import { toExcerpt } from "../../platform/text.ts";
import type { Entry } from "../../transcript/entry.ts";
import { getContentText } from "../../transcript/message.ts";
import { getVisibleText } from "../silent-token.ts";

/** A conversation that was idle for less than this is considered ongoing. */
export const RESET_EXCERPT_MAX_IDLE_MS = 30 * 60_000;

const RESET_MESSAGE_COUNT = 6;
const MAX_MESSAGE_LENGTH = 300;
const MERGE_MESSAGE_COUNT = 30;
const MAX_SUMMARY_LENGTH = 3000;

/** Quotes the last messages before an automatic reset, for the next session. */
export function buildResetExcerpt(entries: readonly Entry[]): string | undefined {
  const lines = formatMessages(entries);
  if (lines.length === 0) return undefined;
  const heading = "[This session follows a scheduled reset. The conversation had just reached this point:]";
  return [heading, ...lines.slice(-RESET_MESSAGE_COUNT)].join("\n");
}

/** The summary and the last messages of a session that a merge archives, for the session that stays current. */
export function buildMergeExcerpt(entries: readonly Entry[]): string | undefined {
  const summary = entries.findLast((entry) => entry.type === "compaction")?.summary;
  const lines = formatMessages(entries).slice(-MERGE_MESSAGE_COUNT);
  if (summary) lines.unshift(`Summary: ${toExcerpt(summary, MAX_SUMMARY_LENGTH)}`);
  if (lines.length === 0) return undefined;
  return ["Another conversation with this person was merged into this one. Quoted from it:", ...lines].join("\n");
}

function formatMessages(entries: readonly Entry[]): string[] {
  return entries.flatMap((entry) => {
    if (entry.type !== "message") return [];
    const { message, details } = entry;
    if (message.role !== "user" && message.role !== "assistant") return [];
    const text =
      message.role === "user" ? getContentText(message.content) : getVisibleText(getContentText(message.content));
    const speaker = message.role === "user" ? (details?.tidemark?.sender?.id ?? "User") : "You";
    return text
      ? [escapeMarkers(`${toExcerpt(speaker, MAX_MESSAGE_LENGTH)}: ${toExcerpt(text, MAX_MESSAGE_LENGTH)}`)]
      : [];
  });
}
