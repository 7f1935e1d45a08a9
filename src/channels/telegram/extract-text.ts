import type { Message } from "grammy/types";

type MessageTextFields = Pick<Message, "text" | "entities" | "caption" | "caption_entities" | "rich_message">;

/** Returns the message text, with the URL of each text link inserted after its label. */
export function extractText({
  text,
  entities,
  caption,
  caption_entities,
  rich_message: richMessage,
}: MessageTextFields): string {
  if (richMessage) return flattenRichText(richMessage).trim();
  const links = (entities ?? caption_entities ?? []).filter((entity) => entity.type === "text_link");
  return links.reduceRight(
    (result, { offset, length, url }) => `${result.slice(0, offset + length)} (${url})${result.slice(offset + length)}`,
    text ?? caption ?? "",
  );
}

/** A rich message has no `text`. It is a tree of block and span types that share a few field names. */
function flattenRichText(node: unknown): string {
  if (typeof node === "string") return node;
  if (Array.isArray(node)) return node.map(flattenRichText).join("");
  if (!node) return "";
  const { label, summary, text, expression, alternative_text, url, blocks, items, cells, caption } = Object(node);
  const lines = [
    summary,
    [text, expression, alternative_text, url && ` (${url})`],
    ...(blocks ?? items ?? []),
    ...(cells ?? []).map((row: unknown[]) => row.map(flattenRichText).join(" | ")),
    caption,
  ];
  return (label ? `${label} ` : "") + lines.map(flattenRichText).filter(Boolean).join("\n");
}
