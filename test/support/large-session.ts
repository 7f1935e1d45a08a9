import { appendFileSync, writeFileSync } from "node:fs";
import { type Content, createLocalReply, createTextBlock } from "../../src/transcript/message.ts";
import { toJsonl } from "./jsonl.ts";

/** Writes a transcript that was never compacted. Turn `index` has the entries `user-index` and `reply-index`. */
export function writeTranscript(path: string, turnCount: number, createContent: (index: number) => Content): void {
  const now = Date.now();
  const timestamp = new Date(now).toISOString();
  const model = { api: "openai-completions", provider: "mock", id: "mock" };
  const reply = createLocalReply(model, { content: [createTextBlock("Noted.")], stopReason: "stop", timestamp: now });
  writeFileSync(path, toJsonl([{ type: "session", version: 3, id: "large", timestamp }]));
  for (let index = 0; index < turnCount; index++) {
    const message = { role: "user", content: createContent(index), timestamp: now };
    const parentId = index > 0 ? `reply-${index - 1}` : null;
    appendFileSync(
      path,
      toJsonl([
        { type: "message", id: `user-${index}`, parentId, timestamp, message },
        { type: "message", id: `reply-${index}`, parentId: `user-${index}`, timestamp, message: reply },
      ]),
    );
  }
}

/** Makes `jpeg` distinct for each `index` and pads it to `bytes`. Decoders ignore data after the end marker. */
export function padJpeg(jpeg: Buffer, bytes: number, index: number): string {
  return Buffer.concat([jpeg, Buffer.alloc(Math.max(8, bytes - jpeg.length), `photo ${index} `)]).toString("base64");
}
