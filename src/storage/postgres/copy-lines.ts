import { StringDecoder } from "node:string_decoder";
import { getFormatVersion } from "../../transcript/entry.ts";
import { parseLine, toEntry } from "../../transcript/line.ts";
import type { Sql } from "./database.ts";
import { appendLines, type NewLine, parseHeader, type TranscriptRow } from "./transcripts.ts";

const MAX_BATCH_CHARACTERS = 2 * 1024 * 1024;

/** Stores a whole transcript from `chunks`, which may end anywhere. */
export async function copyLines(
  sql: Sql,
  emptyTranscript: TranscriptRow,
  chunks: Iterable<Buffer>,
  writtenAt: number,
): Promise<void> {
  const isNumbered = getFormatVersion(parseHeader(emptyTranscript)) === 1;
  let transcript = emptyTranscript;
  let [batch, characterCount]: [NewLine[], number] = [[], 0];
  for (const line of splitLines(chunks)) {
    const fields = parseLine(line);
    // A line's position must equal the entry number that format 1 and `tidemark.copied` rely on.
    if (!fields && (isNumbered || !line.trim())) continue;
    const entry = fields && toEntry(fields, isNumbered ? transcript.length + batch.length : undefined);
    // JSON escapes NUL, so only a damaged line can have one.
    batch.push({ text: line.replaceAll("\0", "\ufffd"), entryId: entry?.id });
    characterCount += line.length;
    if (characterCount < MAX_BATCH_CHARACTERS) continue;
    transcript = await appendLines(sql, transcript, batch, writtenAt);
    [batch, characterCount] = [[], 0];
  }
  await appendLines(sql, transcript, batch, writtenAt);
}

function* splitLines(chunks: Iterable<Buffer>): Generator<string> {
  const decoder = new StringDecoder();
  let partialLine = "";
  for (const chunk of chunks) {
    const lines = decoder.write(chunk).split("\n");
    lines[0] = partialLine + lines[0];
    partialLine = lines.pop() ?? "";
    yield* lines;
  }
  yield partialLine + decoder.end();
}
