import { isRecord } from "../platform/record.ts";
import { takeEnd } from "../platform/text.ts";
import { toContextMessage } from "./context-messages.ts";
import { type Entry, getEntryMetadata, splitSections } from "./entry.ts";
import { getContentText, isOpenClawGenerated, type Message } from "./message.ts";

export const SEARCH_ROLES = ["user", "assistant", "toolResult", "summary", "note"] as const;
export type SearchRole = (typeof SEARCH_ROLES)[number];

/** The text of an entry that is indexed, and that recall returns verbatim. */
export interface SearchableText {
  role: SearchRole;
  text: string;
  time: number;
  speaker?: string;
}

/** Their results are already indexed, and their queries would match every later search for the same terms. */
const RECALL_TOOLS = ["recall", "recall_open"];
/** Bridges of group chats often put the speaker's name before the text. */
const SPEAKER_PREFIX_PATTERN = /^(?:\[[^\]\n]{1,60}\] )?(\p{Lu}[\p{L} .'-]{0,30}): /u;

/** Each value of a tool call's arguments repeats its path, so an unbounded path makes the text quadratic in size. */
const MAX_ARGUMENT_PATH_LENGTH = 200;

export function toSearchableText(entry: Entry): SearchableText | undefined {
  const { sections, sender } = getEntryMetadata(entry);
  const entryTime = Date.parse(entry.timestamp) || 0;
  if (entry.type === "compaction" || entry.type === "branch_summary") {
    // The other sections are copies.
    const text = sections
      ? splitSections(entry.summary, sections).find(({ name }) => name === "summary")?.text
      : entry.summary;
    return text ? { role: "summary", text, time: entryTime } : undefined;
  }
  const message = entry.type === "custom_message" && !entry.display ? undefined : toContextMessage(entry);
  const text = message && extractSearchText(message);
  if (!message || !text || /^(no_reply|heartbeat_ok)$/i.test(text) || sender?.system === "heartbeat") return undefined;
  const speaker = sender?.name ?? (message.role === "toolResult" ? undefined : SPEAKER_PREFIX_PATTERN.exec(text)?.[1]);
  // A user message may have waited in the queue before its entry was written.
  const messageTime = message.role === "user" || !entryTime ? Math.round(Number(message.timestamp)) : 0;
  return { role: message.role, text, time: messageTime || entryTime, speaker };
}

function extractSearchText(message: Message): string {
  if (message.role === "toolResult" && RECALL_TOOLS.includes(message.toolName)) return "";
  if (message.role !== "assistant") return getContentText(message.content);
  if (isOpenClawGenerated(message)) return "";
  const calls = message.content.flatMap((block) =>
    block.type === "toolCall" && !RECALL_TOOLS.includes(block.name)
      ? [`(calls ${block.name})`, ...flattenArguments(block.arguments)]
      : [],
  );
  return [getContentText(message.content), ...calls].filter(Boolean).join("\n");
}

/** Avoids JSON, in which each `\n` escape would prefix the next word with `n`. */
function flattenArguments(value: unknown, name = ""): string[] {
  if (!Array.isArray(value) && !isRecord(value)) return value === undefined ? [] : [`${name}: ${value}`];
  return Object.entries(value).flatMap(([key, item]) =>
    flattenArguments(item, takeEnd(name ? `${name}.${key}` : key, MAX_ARGUMENT_PATH_LENGTH)),
  );
}
