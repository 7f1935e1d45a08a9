import { MB } from "../../platform/limits.ts";
import { sum } from "../../platform/record.ts";
import { getClientPolicy } from "../../sessions/input-policy.ts";
import { getVisibleText } from "../../sessions/silent-token.ts";
import type { HistoryStore, WalkItem, WalkStart } from "../../storage/storage.ts";
import { toContextMessage } from "../../transcript/context-messages.ts";
import { type Entry, getEntryMetadata, type Sender } from "../../transcript/entry.ts";
import { omitImageData } from "../../transcript/image.ts";
import {
  type AssistantMessage,
  type Block,
  getContentText,
  isIncompleteReply,
  type Message,
  toBlocks,
} from "../../transcript/message.ts";
import { estimateMemoryBytes } from "../../transcript/reduced-entry.ts";

export interface HistoryQuery {
  limit?: number;
  /** Number of newest items to skip. A cursor skips them without reading them. */
  offset?: number;
  from?: WalkStart;
  /** An earlier session of the key. */
  sessionId?: string;
  /** Replaces each image by an `OmittedImage`. */
  omitImages?: boolean;
}

export type HistoryItem = { id: string } & (
  | { kind: "message"; message: Message; sender?: Sender; runId?: string }
  | { kind: "compaction"; timestamp: number; tokensBefore: number; tokensAfter?: number }
);

export interface HistoryPage {
  key: string;
  /** Oldest first. */
  items: HistoryItem[];
  /** Cursor of the preceding page. */
  nextCursor?: string;
  /** Number of unreadable ranges encountered up to the start of this page. Undefined if there are none. */
  gaps?: number;
}

/** A page ends early at this size, so that it fits a WebSocket frame. */
const MAX_PAGE_BYTES = 4 * MB;
/** The limit for image data, which only the library returns. */
const MAX_PAGE_IMAGE_BYTES = 32 * MB;

/** Reads a page of the user-visible history, starting from the end. Includes compacted messages. */
export async function readHistory(storage: HistoryStore, key: string, query: HistoryQuery): Promise<HistoryPage> {
  const mapEntry = createHistoryMapper(key, query);
  let gapCount = 0;
  let expectedEntryId: string | null = null;
  const page = await readPage(
    storage.walkBranch(key, query.from, query.sessionId),
    query,
    ({ entry, isBeforeDamage }) => {
      if (isBeforeDamage || (expectedEntryId !== null && entry.id !== expectedEntryId)) gapCount++;
      expectedEntryId = entry.parentId;
      return mapEntry(entry);
    },
  );
  if (expectedEntryId !== null && !page.nextCursor) gapCount++;
  return { key, ...page, gaps: gapCount || undefined };
}

/** Oldest first. */
export async function readPage<Item extends { kind: string; message?: Message }>(
  steps: AsyncIterable<WalkItem>,
  { limit = 200, offset = 0 }: Pick<HistoryQuery, "limit" | "offset">,
  toItem: (step: WalkItem) => Item | undefined,
): Promise<{ items: Item[]; nextCursor?: string }> {
  const items: Item[] = [];
  let skippedCount = 0;
  let [textBytes, imageBytes] = [0, 0];
  for await (const step of steps) {
    const item = toItem(step);
    if (!item || skippedCount++ < offset) continue;
    if (items.length >= limit || textBytes > MAX_PAGE_BYTES || imageBytes > MAX_PAGE_IMAGE_BYTES)
      return { items: items.reverse(), nextCursor: step.getCursor() };
    items.push(item);
    const blocks = toBlocks<Block>(item.message?.content ?? []);
    const dataBytes = sum(blocks, (block) => (block.type === "image" ? block.data.length : 0));
    imageBytes += dataBytes;
    textBytes += estimateMemoryBytes(item) - dataBytes;
  }
  return { items: items.reverse() };
}

export function createHistoryMapper(
  key: string,
  { omitImages }: Pick<HistoryQuery, "omitImages"> = {},
): (entry: Entry) => HistoryItem | undefined {
  const { filtersSilentToken } = getClientPolicy({ key });
  return (entry) => {
    const item = toHistoryItem(entry, filtersSilentToken);
    return omitImages && item?.kind === "message" ? { ...item, message: omitImageData(item.message) } : item;
  };
}

function toHistoryItem(entry: Entry, filtersSilentToken: boolean): HistoryItem | undefined {
  const { id } = entry;
  if (entry.type === "compaction") {
    const { tokensBefore, timestamp } = entry;
    return {
      id,
      kind: "compaction",
      timestamp: Date.parse(timestamp),
      tokensBefore,
      tokensAfter: getEntryMetadata(entry).compaction?.tokensAfter,
    };
  }
  // A branch summary is context for the model, not a chat message.
  if (entry.type === "branch_summary") return undefined;
  const source = entry.type === "message" ? entry.message : entry;
  const storedMessage = "display" in source && !source.display ? undefined : toContextMessage(entry);
  const message =
    filtersSilentToken && storedMessage?.role === "assistant" ? removeSilentToken(storedMessage) : storedMessage;
  const { sender, runs } = getEntryMetadata(entry);
  // A user message belongs to the newest run of its turn, and a reply to the first.
  return message && { id, kind: "message", message, sender, runId: runs?.at(message.role === "user" ? -1 : 0) };
}

function removeSilentToken(message: AssistantMessage): AssistantMessage | undefined {
  const rawText = getContentText(message.content);
  const text = getVisibleText(rawText);
  if (text && text === rawText.trim()) return message;
  const nonTextBlocks = message.content.filter((block) => block.type !== "text");
  if (!text && !isIncompleteReply(message) && nonTextBlocks.every((block) => block.type === "thinking"))
    return undefined;
  const thinkingBlocks = nonTextBlocks.filter((block) => block.type === "thinking");
  const toolCalls = nonTextBlocks.filter((block) => block.type !== "thinking");
  return { ...message, content: [...thinkingBlocks, ...(text ? [{ type: "text" as const, text }] : []), ...toolCalls] };
}
