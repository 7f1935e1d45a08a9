import { closeSync, fstatSync, openSync, readSync } from "node:fs";
import type { Header } from "../../../transcript/entry.ts";
import { MAX_HEADER_BYTES, parseHeader } from "./read-header.ts";

const CHUNK_BYTES = 1024 * 1024;

/** Reads `path` from offset `start` up to its size at open time. */
export function* readChunks(path: string, start = 0, chunkBytes = CHUNK_BYTES): Generator<Buffer> {
  const fd = openSync(path, "r");
  try {
    for (let offset = start, end = fstatSync(fd).size; offset < end; offset += chunkBytes) {
      const chunk = Buffer.allocUnsafe(Math.min(chunkBytes, end - offset));
      yield chunk.subarray(0, readSync(fd, chunk, 0, chunk.length, offset));
    }
  } finally {
    closeSync(fd);
  }
}

/** Returns the header and a reader for the remaining bytes, or `undefined` if `path` is not a transcript. */
export function splitTranscript(path: string): { header: Header; readBody(): Iterable<Buffer> } | undefined {
  const [firstChunk] = readChunks(path, 0, MAX_HEADER_BYTES);
  const parsedHeader = firstChunk && parseHeader(firstChunk);
  return parsedHeader && { header: parsedHeader.header, readBody: () => readChunks(path, parsedHeader.end) };
}
