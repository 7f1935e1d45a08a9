import { LRUCache } from "lru-cache";
import { LIMITS, MB } from "../platform/limits.ts";
import { getImageDigest, loadImage } from "../transcript/deferred-image.ts";
import { createTextBlock, type ImageContent, type Message, type TextContent } from "../transcript/message.ts";

/** Anthropic's limit, which is the lowest among the large providers and applies to the base64 text. */
const MAX_BASE64_BYTES = 5 * MB;
const SUPPORTED_FORMATS = new Set(["jpeg", "png", "gif", "webp"]);
/** Holds the fitted images of at least one request. */
const MAX_CACHE_BYTES = LIMITS.requestImageBytes + 2 * MAX_BASE64_BYTES;
const OMITTED_IMAGE_NOTE = "[An image was left out here.]";

type ImageOrNote = ImageContent | TextContent;

/** Keyed by digest and maximum dimension. */
const fittedImages = new LRUCache<string, ImageOrNote>({ maxSize: MAX_CACHE_BYTES });

/**
 * Converts each image to a format and size that providers accept. An unreadable image becomes a text note, so that it
 * cannot fail every later request. So do images older than the newest `LIMITS.requestImageBytes`.
 */
export function fitImages(messages: readonly Message[], maxPixels: number): Promise<Message[]> {
  return mapImages(
    messages,
    limitImageBytes((image) => getFittedImage(image, maxPixels)),
  );
}

/**
 * For code outside Tidemark, which expects images as they were stored: the newest `LIMITS.requestImageBytes` are
 * loaded unchanged, and older ones are treated as by `fitImages`.
 */
export function loadImages(messages: readonly Message[], maxPixels: number): Promise<Message[]> {
  const fallback = limitImageBytes((image) => getFittedImage(image, maxPixels));
  return mapImages(messages, limitImageBytes(loadImage, fallback));
}

type ImageMapper = (image: ImageContent) => Promise<ImageOrNote>;

/** Uses `mapper` until its results exceed `LIMITS.requestImageBytes`, and `fallback` from then on. */
function limitImageBytes(
  mapper: ImageMapper,
  fallback: ImageMapper = async () => createTextBlock(OMITTED_IMAGE_NOTE),
): ImageMapper {
  let remainingBytes = LIMITS.requestImageBytes;
  return async (image) => {
    if (remainingBytes < 0) return fallback(image);
    const block = await mapper(image);
    remainingBytes -= getDataLength(block);
    return remainingBytes < 0 ? fallback(image) : block;
  };
}

/** Maps images newest first and sequentially, so that only one original is in memory. */
async function mapImages(messages: readonly Message[], mapper: ImageMapper): Promise<Message[]> {
  const result = [...messages];
  for (let index = messages.length - 1; index >= 0; index--) {
    const message = messages[index];
    if (!message || message.role === "assistant" || typeof message.content === "string") continue;
    if (!message.content.some((block) => block.type === "image")) continue;
    const content = await Array.fromAsync(message.content.toReversed(), (block) =>
      block.type === "image" ? mapper(block) : block,
    );
    result[index] = { ...message, content: content.reverse() };
  }
  return result;
}

async function getFittedImage(image: ImageContent, maxPixels: number): Promise<ImageOrNote> {
  const key = `${getImageDigest(image)} ${maxPixels}`;
  const cachedImage = fittedImages.get(key);
  if (cachedImage) return cachedImage;
  const fittedImage = await convertImage(await loadImage(image), maxPixels);
  fittedImages.set(key, fittedImage, { size: 1024 + getDataLength(fittedImage) });
  return fittedImage;
}

function getDataLength(block: ImageOrNote): number {
  return block.type === "image" ? block.data.length : 0;
}

async function convertImage(image: ImageContent, maxPixels: number): Promise<ImageContent | TextContent> {
  const { default: sharp } = await import("sharp");
  // Each image is decoded once, so the operation cache of libvips would only retain originals.
  sharp.cache(false);
  try {
    const pipeline = sharp(Buffer.from(image.data, "base64"), { autoOrient: true });
    const { format, width, height } = await pipeline.metadata();
    if (
      SUPPORTED_FORMATS.has(format) &&
      Math.max(width, height) <= maxPixels &&
      image.data.length <= MAX_BASE64_BYTES
    ) {
      // Providers check the stated type against the bytes.
      return { type: "image", data: image.data, mimeType: `image/${format}` };
    }
    const jpegBuffer = await pipeline
      .resize(maxPixels, maxPixels, { fit: "inside", withoutEnlargement: true })
      .flatten({ background: "white" })
      .jpeg({ quality: 85 })
      .toBuffer();
    return { type: "image", data: jpegBuffer.toString("base64"), mimeType: "image/jpeg" };
  } catch {
    return createTextBlock("[An image was sent here, but it could not be read.]");
  }
}
