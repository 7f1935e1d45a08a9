import type { WireEvent } from "../protocols/openclaw/protocol.ts";

// Frames are encoded here because the per-frame overhead of `ws` would be paid for every event and client.

/** An event encoded once for all clients, up to the value of `seq`, which is per client. */
export interface EncodedEvent {
  name: WireEvent["event"];
  /** UTF-8 bytes: a latin1 string, which is cheap to concatenate, or a shared Buffer past `MAX_COPIED_BYTES`. */
  prefix: string | Buffer;
}

const MAX_COPIED_BYTES = 16 * 1024;
const FINAL_TEXT_FRAME = 0x81;

export function encodeEvent({ event, payload }: WireEvent): EncodedEvent {
  const bytes = Buffer.from(`{"type":"event","event":"${event}","payload":${JSON.stringify(payload)},"seq":`);
  return { name: event, prefix: bytes.length > MAX_COPIED_BYTES ? bytes : bytes.toString("latin1") };
}

/** Returns the WebSocket frames of `events`, numbered from `firstSeq`, in the fewest chunks. Strings are latin1. */
export function encodeFrames(events: readonly EncodedEvent[], firstSeq: number): (string | Buffer)[] {
  const chunks: (string | Buffer)[] = [];
  let currentChunk = "";
  let seq = firstSeq;
  for (const { prefix } of events) {
    const suffix = `${seq++}}`;
    currentChunk += encodeFrameHeader(prefix.length + suffix.length);
    if (typeof prefix === "string") currentChunk += prefix + suffix;
    else {
      chunks.push(currentChunk, prefix);
      currentChunk = suffix;
    }
  }
  return [...chunks, currentChunk];
}

/** RFC 6455, section 5.2. A server's frames have no mask. */
function encodeFrameHeader(length: number): string {
  if (length < 126) return String.fromCharCode(FINAL_TEXT_FRAME, length);
  const lowBytes = [(length >>> 8) & 255, length & 255];
  if (length < 65_536) return String.fromCharCode(FINAL_TEXT_FRAME, 126, ...lowBytes);
  return String.fromCharCode(FINAL_TEXT_FRAME, 127, 0, 0, 0, 0, length >>> 24, (length >>> 16) & 255, ...lowBytes);
}
