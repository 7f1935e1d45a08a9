import { LIMITS } from "../platform/limits.ts";
import { pluralize } from "../platform/text.ts";
import type { IncomingSession, IncomingTranscript } from "../storage/session-importer.ts";
import { parseLine, toEntry } from "../transcript/line.ts";
import { formatNameList, getFields } from "./lenient-fields.ts";

const NEWLINE = 0x0a;
const CONVERSATION_ROLES = ["user", "assistant", "toolResult"];

/** Counts, while transcripts are copied, the lines that are too long, invalid JSON or malformed messages. */
export class DamagedLineCounter {
  readonly #reportByTranscript = new Map<IncomingTranscript, string>();

  instrumentSession(session: IncomingSession): IncomingSession {
    const transcripts = session.transcripts.map((transcript) => {
      const recordCount = (count: number): void =>
        void this.#reportByTranscript.set(transcript, `${pluralize(count, "line")} in ${session.key}`);
      return { ...transcript, readBody: () => countDamagedLines(transcript.readBody(), recordCount) };
    });
    return { ...session, transcripts };
  }

  formatReport(): string[] {
    return formatNameList(
      "Damaged lines, which are copied but cannot be read",
      [...this.#reportByTranscript.values()].sort(),
    );
  }
}

function isDamagedLine(text: string): boolean {
  const fields = parseLine(text);
  if (!fields) return /\S/.test(text);
  const isMessage = fields.type === "message" && CONVERSATION_ROLES.includes(String(getFields(fields.message).role));
  // Entries of format 1 have no id.
  return isMessage && toEntry({ id: "", ...fields })?.type !== "message";
}

function* countDamagedLines(chunks: Iterable<Buffer>, onDamage: (count: number) => void): Generator<Buffer> {
  let [count, lineBytes] = [0, 0];
  let parts: Buffer[] = [];
  const finishLine = (): void => {
    if (lineBytes > LIMITS.lineBytes || isDamagedLine(Buffer.concat(parts).toString())) onDamage(++count);
    [parts, lineBytes] = [[], 0];
  };
  for (const chunk of chunks) {
    for (let start = 0; start < chunk.length;) {
      const end = chunk.indexOf(NEWLINE, start);
      const part = chunk.subarray(start, end < 0 ? undefined : end);
      lineBytes += part.length;
      if (lineBytes <= LIMITS.lineBytes) parts.push(part);
      if (end < 0) break;
      finishLine();
      start = end + 1;
    }
    yield chunk;
  }
  finishLine();
}
