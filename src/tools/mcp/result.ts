import type { CallToolResult, ContentBlock } from "@modelcontextprotocol/client";
import { isRecord } from "../../platform/record.ts";
import { takeStart } from "../../platform/text.ts";
import { createTextBlock, getContentText, type ImageContent, type TextContent } from "../../transcript/message.ts";

type ResultBlock = TextContent | ImageContent;

/**
 * Converts a result to at most `maxChars` of text, plus images. Redacts first, since truncation could split a secret.
 */
export function toResultContent(
  { content, structuredContent, isError }: CallToolResult,
  maxChars: number,
  redact: (text: string) => string,
): ResultBlock[] {
  const parts = content.map(toResultBlock).filter((part) => part.type === "image" || part.text.trim());
  // The specification recommends repeating structured content as text, but some servers send only a caption.
  if (structuredContent !== undefined && structuredContent !== null && !isDuplicatedAsText(structuredContent, parts))
    parts.push(createTextBlock(JSON.stringify(structuredContent)));
  if (parts.length === 0)
    return [createTextBlock(isError ? "The tool failed, and gave no reason." : "Done, with no output.")];
  let remainingChars = maxChars;
  const truncatedParts = parts.flatMap((part): ResultBlock[] => {
    if (part.type === "image") return [part];
    const redactedText = redact(part.text);
    const text = takeStart(redactedText, remainingChars);
    remainingChars -= redactedText.length;
    return text ? [createTextBlock(text)] : [];
  });
  return remainingChars < 0
    ? [...truncatedParts, createTextBlock(`[${-remainingChars} more characters were cut. Ask for less at a time.]`)]
    : truncatedParts;
}

function toResultBlock(block: ContentBlock): ResultBlock {
  switch (block.type) {
    case "text":
      return createTextBlock(block.text);
    case "image":
      return { type: "image", data: block.data, mimeType: block.mimeType };
    case "audio":
      return createTextBlock(`[Audio (${block.mimeType}), which cannot be passed on.]`);
    case "resource_link":
      return createTextBlock(`[${block.name}](${block.uri}) ${block.description ?? ""}`.trim());
    case "resource": {
      const { resource } = block;
      const { uri, mimeType = "binary" } = resource;
      if ("text" in resource) return createTextBlock(`${uri}:\n${resource.text}`);
      if (mimeType.startsWith("image/")) return { type: "image", data: resource.blob, mimeType };
      return createTextBlock(`[${uri} (${mimeType}), which cannot be passed on.]`);
    }
  }
}

function isDuplicatedAsText(structuredContent: unknown, parts: ResultBlock[]): boolean {
  const removeWhitespace = (text: string): string => text.replace(/\s/g, "");
  const text = removeWhitespace(getContentText(parts));
  const values = isRecord(structuredContent) ? Object.values(structuredContent) : [structuredContent];
  // A result that is plain text comes wrapped in an object with one field.
  const isWrapped = values.length === 1 && removeWhitespace(String(values[0])) === text;
  return isWrapped || text.includes(removeWhitespace(JSON.stringify(structuredContent)));
}
