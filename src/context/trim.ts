import { isRecord } from "../platform/record.ts";
import { takeEnd, takeStart } from "../platform/text.ts";
import type { Entry, EntryDraft } from "../transcript/entry.ts";
import { type Block, createTextBlock, getContentText, type Message, toBlocks } from "../transcript/message.ts";
import { getExactArguments, parseToolArguments } from "../transcript/tool-arguments.ts";

/** The parts of a message that are omitted from requests. The transcript keeps the full message. */
export interface Trim {
  /** The number of characters to keep at the start and at the end. */
  ends?: [head: number, tail: number];
  /** Replaces the whole content. */
  placeholder?: string;
  dropImages?: true;
  dropReasoning?: true;
}

/** Keyed by entry id. */
export type Trims = Record<string, Trim>;

const TRIM_ENTRY_TYPE = "tidemark.trim";

/** Trims are stored, so that later requests repeat them exactly and hit the provider's prompt cache. */
export function createTrimEntry(trims: Trims): EntryDraft {
  return { type: "custom", customType: TRIM_ENTRY_TYPE, data: trims };
}

export function getTrims(entry: Entry): Trims | undefined {
  return entry.type === "custom" && entry.customType === TRIM_ENTRY_TYPE && isRecord(entry.data)
    ? (entry.data as Trims)
    : undefined;
}

export function trimMessage(message: Message, entryId: string, trim: Trim): Message {
  const { ends, placeholder } = trim;
  if (placeholder !== undefined)
    return { ...message, content: [createTextBlock(`${placeholder} ${formatRecallHint(entryId)}`)] };
  const truncateText = (text: string): string => (ends ? truncateMiddle(text, ends, entryId) : text);
  const originalBlocks = toBlocks<Block>(message.content);
  // Text blocks are joined, so that `ends` limits their total length.
  const blocks =
    ends && message.role !== "assistant"
      ? [createTextBlock(getContentText(originalBlocks)), ...originalBlocks.filter(({ type }) => type !== "text")]
      : originalBlocks;
  const content = blocks.flatMap((block): Block[] => {
    if (block.type === "text") return [{ ...block, text: truncateText(block.text) }];
    if (block.type === "image") return [trim.dropImages ? createTextBlock("[An image was left out here.]") : block];
    // Providers reject modified signed reasoning, so a block is either kept unchanged or dropped.
    if (block.type === "thinking") return trim.dropReasoning ? [] : [block];
    if (block.type !== "toolCall" || !ends) return [block];
    const json = JSON.stringify(getExactArguments(block) ?? {}, (_, value) =>
      typeof value === "string" ? truncateText(value) : value,
    );
    return [{ ...block, ...parseToolArguments(json) }];
  });
  return { ...message, content } as Message;
}

function formatRecallHint(entryId: string): string {
  return `recall_open has all of entry ${entryId}.`;
}

function truncateMiddle(text: string, [headLength, tailLength]: [number, number], entryId: string): string {
  const omittedLength = text.length - headLength - tailLength;
  const marker = `\n[… ${omittedLength} characters left out. ${formatRecallHint(entryId)} …]\n`;
  return omittedLength > marker.length ? takeStart(text, headLength) + marker + takeEnd(text, tailLength) : text;
}
