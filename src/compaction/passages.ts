import { escapeMarkers, escapeSpeakerLabels, escapeWrapperTags } from "../context/escape-markers.ts";
import { estimateTextTokens } from "../context/estimate.ts";
import { sum } from "../platform/record.ts";
import { takeEnd, takeStart } from "../platform/text.ts";
import { type Block, type Message, toBlocks } from "../transcript/message.ts";
import { groupMessages } from "./plan.ts";

/** Tool calls and results dominate a long session but contribute little to its summary. */
const MAX_TOOL_TEXT_LENGTH = 2000;

/** Formats each message group as plain text, to which no provider's message ordering rules apply. */
export function formatPassages(items: readonly { message: Message }[]): string[] {
  return groupMessages(items).map((group) => group.map(({ message }) => formatMessage(message)).join("\n"));
}

function formatMessage(message: Message): string {
  const text = toBlocks<Block>(message.content).flatMap(formatBlock).join("\n");
  // `buildContextView` has escaped the markers in a user message, whose own stamp must stay.
  if (message.role === "user") return `User: ${escapeStructure(text)}`;
  if (message.role === "assistant") return `Assistant: ${escapeStructure(escapeMarkers(text))}`;
  const result = escapeStructure(escapeMarkers(`${message.toolName}: ${truncateMiddle(text, MAX_TOOL_TEXT_LENGTH)}`));
  return `${message.isError ? "Error from" : "Result of"} ${result}`;
}

function escapeStructure(text: string): string {
  return escapeWrapperTags(escapeSpeakerLabels(text));
}

function formatBlock(block: Block): string[] {
  if (block.type === "text") return [block.text];
  if (block.type === "image") return ["(an image)"];
  if (block.type !== "toolCall") return [];
  return [`(calls ${block.name} with ${truncateMiddle(JSON.stringify(block.arguments ?? {}), MAX_TOOL_TEXT_LENGTH)})`];
}

export function truncateMiddle(text: string, maxLength: number): string {
  return text.length <= maxLength
    ? text
    : `${takeStart(text, Math.ceil(maxLength * 0.7))} […] ${takeEnd(text, Math.floor(maxLength * 0.3))}`;
}

/** Takes the leading passages that fit in `maxTokens`. Splits a passage only if it exceeds `maxTokens` by itself. */
export function takeChunk(passages: readonly string[], maxTokens: number): { chunk: string; remainder: string[] } {
  let passageCount = 0;
  let totalTokens = 0;
  for (const passage of passages) {
    totalTokens += estimateTextTokens(passage) + 2;
    if (totalTokens > maxTokens) break;
    passageCount++;
  }
  const [firstPassage = ""] = passages;
  if (passageCount > 0)
    return { chunk: passages.slice(0, passageCount).join("\n\n"), remainder: passages.slice(passageCount) };
  const chunk = takeStart(firstPassage, Math.max(2, Math.floor((firstPassage.length * maxTokens * 0.9) / totalTokens)));
  return { chunk, remainder: [firstPassage.slice(chunk.length), ...passages.slice(1)].filter(Boolean) };
}

/** Truncates the longest passages until the total fits in `maxTokens`, which bounds the number of model calls. */
export function truncatePassagesToBudget(passages: readonly string[], maxTokens: number): string[] {
  const sizedPassages = passages.map((text) => ({ text, size: estimateTextTokens(text) }));
  let maxPassageTokens = sizedPassages.reduce((maxSize, passage) => Math.max(maxSize, passage.size), 0);
  while (maxPassageTokens > 20 && sum(sizedPassages, (passage) => Math.min(passage.size, maxPassageTokens)) > maxTokens)
    maxPassageTokens *= 0.9;
  return sizedPassages.map(({ text, size }) =>
    size <= maxPassageTokens ? text : truncateMiddle(text, Math.floor((text.length * maxPassageTokens) / size)),
  );
}
