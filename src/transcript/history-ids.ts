import { hash } from "node:crypto";
import { getImageDigest } from "./deferred-image.ts";
import { type Block, type ImageContent, type Message, toBlocks } from "./message.ts";

interface ComparableMessage {
  role: Message["role"];
  content: string | readonly Block[];
}

/** A comparison key that ignores what clients alter: surrounding whitespace and the splitting of text into parts. */
export function getMessageFingerprint(message: ComparableMessage): string {
  return canonicalizeMessage(message, getImageDigest);
}

function canonicalizeMessage(
  { role, content }: ComparableMessage,
  describeImage: (image: ImageContent) => string,
): string {
  let text = "";
  const nonTextParts: unknown[] = [];
  for (const block of toBlocks<Block>(content)) {
    if (block.type === "text") text += block.text;
    if (block.type === "image") nonTextParts.push(describeImage(block));
    if (block.type === "toolCall") nonTextParts.push(block.id, block.name, block.arguments);
  }
  return `${role} ${JSON.stringify(nonTextParts)} ${text.trim()}`;
}

/** Distinguishes the ids of `computeHistoryId` from generated entry ids. */
export const HISTORY_ID_PATTERN = /^[\da-f]{24}$/;

/** A hash chain over the history, so equal ids imply equal histories. */
export function computeHistoryId(previousId: string, message: ComparableMessage): string {
  // These ids are stored, and cover the image data itself.
  return hash("sha256", `${previousId} ${canonicalizeMessage(message, ({ data }) => data)}`).slice(0, 24);
}
