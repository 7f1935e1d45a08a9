import { deriveUuid } from "../../platform/derive-uuid.ts";
import type { IncomingTranscript } from "../../storage/session-importer.ts";
import { FORMAT_VERSION } from "../../transcript/entry.ts";
import { parseLine, toHeader } from "../../transcript/line.ts";
import type { Fields } from "../source.ts";

// OpenClaw 2026.9 writes format 4. It is format 3 with three additions: a `reset` entry in place of a new transcript,
// a `leaf` entry that moves to another branch, and entries appended to the `side`, which do not move the leaf.

/** The events of one session id, each a line of JSON without its newline. */
export interface EventLog {
  /** In ascending order. */
  resetPositions: number[];
  readRange(from: number, to: number): Iterable<Buffer>;
}

const NEWLINE = Buffer.from("\n");
const BRANCH_MARKERS = ['"type":"leaf"', '"appendMode":"side"'].map((marker) => Buffer.from(marker));
const CHUNK_BYTES = 1024 * 1024;

/** Calls `readLines` on each read, because the decompressed archives may not all fit in memory. */
export function createEventLog(readLines: () => string[]): EventLog {
  const isReset = (line: string): boolean => line.includes('"reset"') && parseLine(line)?.type === "reset";
  return {
    resetPositions: readLines().flatMap((line, index) => (isReset(line) ? [index] : [])),
    *readRange(from, to) {
      for (const line of readLines().slice(from, to)) if (line) yield Buffer.from(line);
    },
  };
}

/** Returns one transcript per segment between resets, newest first. The newest keeps the session `id`. */
export function splitAtResets(
  { id, endedAt }: { id: string; endedAt: number },
  events: EventLog,
): IncomingTranscript[] {
  const segments = [0, ...events.resetPositions].map((from) => {
    const [firstLine] = events.readRange(from, Number.MAX_SAFE_INTEGER);
    return { from, opening: parseLine(String(firstLine)) };
  });
  const transcripts = segments.map(({ from, opening: firstEvent }, index): IncomingTranscript => {
    const nextSegment = segments[index + 1];
    const timestamp = String(firstEvent?.timestamp ?? new Date(endedAt).toISOString());
    const cwd = toHeader(segments[0]?.opening)?.cwd;
    return {
      header: {
        type: "session",
        version: FORMAT_VERSION,
        id: nextSegment ? deriveUuid([id, index]) : id,
        timestamp,
        cwd,
      },
      endedAt: Date.parse(String(nextSegment?.opening?.timestamp)) || endedAt,
      readBody: () =>
        joinIntoChunks(convertToFormat3(events.readRange(from, nextSegment?.from ?? Number.MAX_SAFE_INTEGER))),
    };
  });
  return transcripts.reverse();
}

/** In format 3 the leaf is the last line. Only lines that affect the leaf are parsed. */
function* convertToFormat3(lines: Iterable<Buffer>): Generator<Buffer> {
  let lastLine: Buffer | undefined;
  /** Set while the last line is not the leaf. */
  let sideBranch: { leaf: unknown; tip: unknown; timestamp: unknown } | undefined;
  for (const line of lines) {
    const shouldParse = !lastLine || sideBranch || BRANCH_MARKERS.some((marker) => line.includes(marker));
    const entry = shouldParse ? parseLine(String(line)) : undefined;
    if (entry?.type === "session") continue;
    if (entry?.type === "leaf") {
      sideBranch = { leaf: entry.targetId, tip: entry.appendParentId ?? entry.id, timestamp: entry.timestamp };
      yield serializeEntry({ ...entry, parentId: entry.targetId });
    } else if (entry?.appendMode === "side") {
      const leaf = sideBranch ? sideBranch.leaf : parseLine(String(lastLine))?.id;
      sideBranch = { leaf, tip: entry.id, timestamp: entry.timestamp };
      yield line;
    } else {
      const parentId = sideBranch && entry?.parentId === sideBranch.tip ? sideBranch.leaf : entry?.parentId;
      yield entry ? serializeEntry({ ...entry, parentId: entry.type === "reset" ? null : parentId }) : line;
      [lastLine, sideBranch] = [line, undefined];
    }
  }
  if (!sideBranch) return;
  const { leaf = null, tip, timestamp } = sideBranch;
  yield serializeEntry({ type: "custom", customType: "tidemark.leaf", id: `after-${tip}`, parentId: leaf, timestamp });
}

function serializeEntry(entry: Fields): Buffer {
  return Buffer.from(JSON.stringify(entry));
}

function* joinIntoChunks(lines: Iterable<Buffer>): Generator<Buffer> {
  let buffers: Buffer[] = [];
  let byteCount = 0;
  for (const line of lines) {
    buffers.push(line, NEWLINE);
    byteCount += line.length;
    if (byteCount < CHUNK_BYTES) continue;
    yield Buffer.concat(buffers);
    [buffers, byteCount] = [[], 0];
  }
  yield Buffer.concat(buffers);
}
