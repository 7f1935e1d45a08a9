import type { z } from "zod";
import type { ImageContent, Message } from "./message.ts";

const DATA_URL_PATTERN = /^data:([\w.+/-]{1,100});base64,/;

/** Parses base64 or a data URL inside a Zod transform, and reports errors to `context`. */
export function parseImage(
  { mimeType, content }: { mimeType?: string; content: string },
  context: z.RefinementCtx,
): ImageContent {
  const [prefix = "", urlType] = DATA_URL_PATTERN.exec(content) ?? [];
  const type = (mimeType ?? urlType ?? "").toLowerCase();
  const data = content.slice(prefix.length).replace(/\s/g, "");
  if (!/^image\/[\w.+-]{1,64}$/.test(type))
    context.addIssue("only images can be attached: expected a mimeType such as image/png");
  if (!data || /[^\w+/=-]/.test(data)) context.addIssue("expected the content in base64");
  return { type: "image", data, mimeType: type };
}

/** An image block of a history page, with empty `data`. */
export interface OmittedImage extends ImageContent {
  byteLength: number;
}

export function omitImageData(message: Message): Message {
  if (message.role === "assistant" || typeof message.content === "string") return message;
  const content = message.content.map((block) =>
    block.type === "image" ? { ...block, data: "", byteLength: getImageByteLength(block) } : block,
  );
  return { ...message, content };
}

/** The decoded size of the image. */
export function getImageByteLength(image: ImageContent | OmittedImage): number {
  return "byteLength" in image ? image.byteLength : Buffer.byteLength(image.data, "base64");
}
