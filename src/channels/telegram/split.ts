import { takeStart } from "../../platform/text.ts";
import { updateCodeFence } from "./markdown.ts";

/** Telegram applies the limit after markup is removed, so measuring the Markdown is conservative. */
const MAX_MESSAGE_LENGTH = 4096;

/** Splits at a paragraph, else line, else word boundary. A split code block is reopened in the next part. */
export function splitMarkdown(markdown: string): string[] {
  const parts: string[] = [];
  let remainingText = markdown.toWellFormed().trim();
  let fencePrefix = "";
  while (remainingText) {
    const candidate = takeStart(remainingText, MAX_MESSAGE_LENGTH - fencePrefix.length);
    const breakIndexes =
      candidate === remainingText ? [] : ["\n\n", "\n", " "].map((separator) => candidate.lastIndexOf(separator));
    const breakIndex = breakIndexes.find((index) => index > candidate.length / 2);
    const part = fencePrefix + candidate.slice(0, breakIndex);
    if (part.slice(fencePrefix.length).trim()) parts.push(part);
    remainingText = remainingText
      .slice(breakIndex === undefined ? candidate.length : breakIndex + 1)
      .replace(/^[\r\n]+/, "");
    const fence = part.split(/\r?\n/).reduce(updateCodeFence, undefined);
    fencePrefix = fence ? `${fence.delimiter}${fence.language}\n` : "";
    // If only the closing fence remains of the code block, drop it instead of reopening the block.
    const [line = ""] = remainingText.slice(0, MAX_MESSAGE_LENGTH).split("\n", 1);
    if (fence && line.length < MAX_MESSAGE_LENGTH && !updateCodeFence(fence, line))
      [remainingText, fencePrefix] = [remainingText.slice(line.length + 1), ""];
  }
  return parts;
}
