import { createReadStream } from "node:fs";
import { open } from "node:fs/promises";
import { getMaxLineBytes, type Line, OVERSIZED_LINE } from "../../shared/transcript.ts";

const NEWLINE = 0x0a;
const INITIAL_READ_BYTES = 64 * 1024;
const MAX_READ_BYTES = 1024 * 1024;

/**
 * Yields the lines before offset `end`, last first, in time linear in their length. With `searchText`, chunks that do
 * not contain it are skipped without decoding, except for their first and last lines.
 */
export async function* readLinesBackward(path: string, end: number, searchText?: string): AsyncGenerator<Line> {
  await using file = await open(path);
  let lineChunks: Buffer[] = [];
  let lineEnd = end;
  for (
    let position = end, readBytes = INITIAL_READ_BYTES;
    position > 0;
    readBytes = Math.min(readBytes * 2, MAX_READ_BYTES)
  ) {
    const length = Math.min(readBytes, position);
    position -= length;
    const { buffer, bytesRead } = await file.read(Buffer.allocUnsafe(length), 0, length, position);
    let remainingBytes = buffer.subarray(0, bytesRead);
    const canSkipChunk = searchText !== undefined && !remainingBytes.includes(searchText);
    for (
      let newlineIndex = remainingBytes.lastIndexOf(NEWLINE);
      newlineIndex >= 0;
      newlineIndex = remainingBytes.lastIndexOf(NEWLINE)
    ) {
      yield decodeLine(
        [remainingBytes.subarray(newlineIndex + 1), ...lineChunks],
        position + newlineIndex + 1,
        lineEnd,
      );
      // The chunk's first and last lines extend beyond it, so they may still contain `searchText`.
      if (canSkipChunk) newlineIndex = remainingBytes.indexOf(NEWLINE);
      lineChunks = [];
      lineEnd = position + newlineIndex;
      remainingBytes = remainingBytes.subarray(0, newlineIndex);
    }
    lineChunks = lineEnd - position > getMaxLineBytes() ? [] : [remainingBytes, ...lineChunks];
  }
  yield decodeLine(lineChunks, 0, lineEnd);
}

/** Yields the lines from offset `start`. Node's `readline` does not report offsets. */
export async function* readLinesForward(path: string, start = 0): AsyncGenerator<Line> {
  let lineChunks: Buffer[] = [];
  let lineStart = start;
  let position = start;
  for await (const chunk of createReadStream(path, { start }) as AsyncIterable<Buffer>) {
    let startIndex = 0;
    for (
      let newlineIndex = chunk.indexOf(NEWLINE);
      newlineIndex >= 0;
      newlineIndex = chunk.indexOf(NEWLINE, startIndex)
    ) {
      yield decodeLine([...lineChunks, chunk.subarray(startIndex, newlineIndex)], lineStart, position + newlineIndex);
      lineChunks = [];
      startIndex = newlineIndex + 1;
      lineStart = position + startIndex;
    }
    lineChunks.push(chunk.subarray(startIndex));
    position += chunk.length;
    if (position - lineStart > getMaxLineBytes()) lineChunks = [];
  }
  yield decodeLine(lineChunks, lineStart, position);
}

/** Returns a placeholder for a line over the size limit, which is never buffered. */
function decodeLine(chunks: Buffer[], start: number, end: number): Line {
  if (end - start > getMaxLineBytes()) return { text: OVERSIZED_LINE, start, end };
  return { text: String(chunks.length === 1 ? chunks[0] : Buffer.concat(chunks)), start, end };
}
