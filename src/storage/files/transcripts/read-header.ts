import { open } from "node:fs/promises";
import type { Header } from "../../../transcript/entry.ts";
import { parseLine, toHeader } from "../../../transcript/line.ts";

export const MAX_HEADER_BYTES = 64 * 1024;

export async function readHeader(path: string): Promise<Header | undefined> {
  await using file = await open(path);
  const { buffer, bytesRead } = await file.read(Buffer.allocUnsafe(MAX_HEADER_BYTES), 0, MAX_HEADER_BYTES, 0);
  return parseHeader(buffer.subarray(0, bytesRead))?.header;
}

/** Returns the first valid JSON line, if it is a header, and the offset after it. */
export function parseHeader(bytes: Buffer): { header: Header; end: number } | undefined {
  for (let start = 0, end = 0; start < bytes.length; start = end) {
    end = bytes.indexOf("\n", start) + 1 || bytes.length;
    const fields = parseLine(bytes.toString("utf8", start, end));
    const header = toHeader(fields);
    if (fields) return header && { header, end };
  }
  return undefined;
}
