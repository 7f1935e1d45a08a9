import sharp from "sharp";
import type { Attachment } from "../test/support/processes.ts";

export async function generatePhoto(width: number): Promise<Attachment> {
  const noise = { type: "gaussian", mean: 128, sigma: 12 } as const;
  const image = sharp({ create: { width, height: width * 0.75, channels: 3, background: "grey", noise } });
  return { mimeType: "image/jpeg", content: (await image.jpeg().toBuffer()).toString("base64") };
}
