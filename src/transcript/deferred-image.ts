import { hash } from "node:crypto";
import { getImageByteLength, type OmittedImage } from "./image.ts";
import type { ImageContent } from "./message.ts";

/** An image block whose `data` stays in storage until `load` is called. */
export class DeferredImage implements OmittedImage {
  readonly type = "image";
  readonly data = "";
  readonly mimeType: string;
  readonly byteLength: number;
  readonly digest: string;
  readonly load: () => Promise<ImageContent>;

  constructor(image: ImageContent, load: () => Promise<ImageContent>) {
    this.mimeType = image.mimeType;
    this.byteLength = getImageByteLength(image);
    this.digest = getImageDigest(image);
    this.load = load;
  }

  /** Serialising the empty `data` would lose the image silently. */
  toJSON(): never {
    throw new Error("A DeferredImage cannot be serialised: call loadImage() or restoreEntry() first.");
  }
}

export async function loadImage(image: ImageContent): Promise<ImageContent> {
  return image instanceof DeferredImage ? image.load() : image;
}

/** A hash of the image's base64 data, equal for an image and its deferred form. */
export function getImageDigest(image: ImageContent): string {
  return image instanceof DeferredImage ? image.digest : hash("sha256", image.data, "base64");
}
