import { estimateTextTokens } from "../context/estimate.ts";
import { forEachWithYield } from "../platform/iteration.ts";
import { isRecord } from "../platform/record.ts";
import { toContextMessage } from "../transcript/context-messages.ts";
import { type Audience, type Entry, getEntryMetadata, type PreservedContext } from "../transcript/entry.ts";
import { getContentText, getToolCalls, isFromAnotherSession, type Message } from "../transcript/message.ts";
import { compileIdentifierPatterns, extractIdentifiers } from "./identifiers.ts";
import type { CompactionPlan } from "./plan.ts";

/** Everything that a compaction could preserve. `selectPreservedContext` chooses from it. */
export interface PreservationCandidates extends PreservedContext {
  readFiles: string[];
  modifiedFiles: string[];
}

/** A longer message is a task or pasted text, which the summary covers. */
const MAX_SHORT_MESSAGE_TOKENS = 160;
/** An identifier in a user or assistant message is more likely to be needed again than one in tool output. */
const ROLE_WEIGHTS = { user: 3, assistant: 3, toolResult: 1 };
/** The factor applied to a score at each compaction. Mentions also decay by their position in the span. */
const SCORE_DECAY = 0.5;
const MAX_SCAN_LENGTH = 200_000;
const MAX_IDENTIFIERS = 3000;

/** Scans the stored entries of the plan's span. Yields to the event loop, since a span can be megabytes. */
export async function collectCandidates(
  { previous, span }: CompactionPlan,
  audience: Audience,
): Promise<PreservationCandidates> {
  await compileIdentifierPatterns();
  const previousContext = previous && getEntryMetadata(previous).compaction?.carried;
  // A summary written by another program has no stored scores, so identifiers are extracted from its text.
  const inheritedScores =
    previousContext?.names ??
    Array.from(extractIdentifiers(previous?.summary ?? ""), (name) => [name, ROLE_WEIGHTS.user] as const);
  const scores = new Map(inheritedScores.map(([name, score]) => [name, score * SCORE_DECAY]));
  const userMessages = [...(previousContext?.said ?? [])];
  const readPaths = new Set(previous?.details?.readFiles);
  const modifiedPaths = new Set(previous?.details?.modifiedFiles);
  await forEachWithYield(span.entries(), ([index, { entry }]) => {
    const message = toContextMessage(entry);
    if (!message) return;
    const recency = SCORE_DECAY ** (2 * (1 - (index + 1) / span.length));
    for (const name of new Set(
      collectMessageTexts(message).flatMap((text) => [...extractIdentifiers(selectScannedText(text))]),
    )) {
      // In tool output a bare four-digit number is nearly always a line number or a size.
      if (message.role === "toolResult" && /^\d{4}$/.test(name)) continue;
      scores.set(name, (scores.get(name) ?? 0) + ROLE_WEIGHTS[message.role] * recency);
    }
    for (const { name, arguments: args } of getToolCalls(message)) {
      const path = args?.path ?? args?.file_path;
      const files = /^(write|edit)/i.test(name) ? modifiedPaths : /^read/i.test(name) ? readPaths : undefined;
      if (typeof path !== "string" || !files || /\p{Cc}/u.test(path) || path.length > 300) continue;
      files.add(path);
      scores.set(path, (scores.get(path) ?? 0) + ROLE_WEIGHTS.assistant * recency);
    }
    const text = isSessionOwnerMessage(entry, audience) ? getContentText(message.content).trim() : "";
    if (text && text.length < MAX_SHORT_MESSAGE_TOKENS * 10 && estimateTextTokens(text) <= MAX_SHORT_MESSAGE_TOKENS)
      userMessages.push(text);
  });
  const names = [...scores].sort((a, b) => b[1] - a[1]).slice(0, MAX_IDENTIFIERS);
  return {
    said: deduplicateMessages(userMessages),
    names,
    modifiedFiles: [...modifiedPaths],
    readFiles: [...readPaths].filter((path) => !modifiedPaths.has(path)),
  };
}

/** Returns the start and end of a long `text`, cut at separators so that no identifier is truncated. */
function selectScannedText(text: string): string {
  if (text.length <= MAX_SCAN_LENGTH) return text;
  const start = text.slice(0, MAX_SCAN_LENGTH * 0.7);
  const end = text.slice(-MAX_SCAN_LENGTH * 0.3);
  // A space between two words is a separator, unlike one in a phone number or an IBAN.
  const separator = /[\n"，。]|(?<=\p{Ll}) (?=\p{Ll})/gu;
  const lastIndex = start.matchAll(separator).reduce((_, { index }) => index, 0);
  return `${start.slice(0, lastIndex)}\n${end.slice(end.search(separator))}`;
}

/** Keeps the last occurrence of each message, which may restore a rule that was revoked in between. */
function deduplicateMessages(messages: readonly string[]): string[] {
  return [...new Set(messages.toReversed())].reverse();
}

/** Returns whether the session owner sent `entry`. In a group, the sender must be an owner. */
function isSessionOwnerMessage(entry: Entry, audience: Audience): boolean {
  if (entry.type !== "message" || entry.message.role !== "user" || isFromAnotherSession(entry.message)) return false;
  const { sender } = getEntryMetadata(entry);
  return !sender?.system && (audience.startsWith("person:") || (sender?.isOwner ?? audience === "owner"));
}

function collectMessageTexts(message: Message): string[] {
  return [getContentText(message.content), ...getToolCalls(message).flatMap((call) => collectStrings(call.arguments))];
}

function collectStrings(value: unknown): string[] {
  if (Array.isArray(value) || isRecord(value)) return Object.values(value).flatMap(collectStrings);
  return typeof value === "string" || typeof value === "number" ? [String(value)] : [];
}
