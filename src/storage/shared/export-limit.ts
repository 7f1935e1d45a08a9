import { getHeapStatistics } from "node:v8";
import { createInputError } from "../../platform/error.ts";
import { LIMITS, MB } from "../../platform/limits.ts";

/** A person's export is one JSON string. Building it takes up to four times its size in heap. */
export function checkExportSize(bytes: number): void {
  const maxBytes = Math.min(LIMITS.personExportBytes, getHeapStatistics().heap_size_limit / 8);
  if (bytes <= maxBytes) return;
  throw createInputError(
    `This person's data exceeds ${Math.floor(maxBytes / MB)} MB, the most that one export can hold in this process ` +
      `(an eighth of the heap limit, at most ${LIMITS.personExportBytes / MB} MB). ` +
      "Export each of their sessions with tidemark sessions export, which has no limit.",
  );
}
