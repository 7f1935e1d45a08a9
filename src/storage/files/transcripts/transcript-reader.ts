import { getFormatVersion, type Header } from "../../../transcript/entry.ts";
import { formatPositionId } from "../../../transcript/line.ts";
import { getTranscriptStem } from "../../shared/file-names.ts";
import type { Transcript } from "../../shared/transcript.ts";
import { statIfExists } from "../disk.ts";
import { readLinesBackward, readLinesForward } from "./lines.ts";
import type { TranscriptIndexes } from "./transcript-index.ts";

export function createTranscriptReader(
  { path, header }: { path: string; header: Header | undefined },
  indexes: TranscriptIndexes,
  size: number = statIfExists(path)?.size ?? 0,
): Transcript {
  return {
    name: getTranscriptStem(path),
    header,
    size,
    readLinesBackward: (end) => readLinesBackward(path, end),
    readLinesForward: (start) => readLinesForward(path, start),
    async findEntryEnd(entryId, maxOffset) {
      if (getFormatVersion(header) > 1) return indexes.findEntryEnd(path, entryId, maxOffset);
      for (const [end, entryNumber] of await indexes.numbering(path))
        if (end <= maxOffset && entryNumber > 0 && formatPositionId(entryNumber) === entryId) return end;
      return undefined;
    },
    async loadEntryNumbering() {
      const entryNumbers = await indexes.numbering(path);
      return (end) => entryNumbers.get(end);
    },
  };
}
