import { closeSync, lstatSync, openSync, readSync, rmSync, writeFileSync } from "node:fs";
import { buildArchiveName } from "../../shared/file-names.ts";
import type { ImportedTranscript } from "../../shared/import-transcripts.ts";
import { FILE_MODE } from "../disk.ts";
import type { StateLayout } from "../state-layout.ts";

/** Writes a transcript under an unused name, without syncing it. Returns its path. */
export function writeImportedTranscript(
  layout: StateLayout,
  key: string,
  { fileId, archive, readContent }: ImportedTranscript,
): string {
  for (let attempt = 1; ; attempt++) {
    const livePath = layout.getNewTranscriptPath(key, attempt === 1 ? fileId : `${fileId}-${attempt}`);
    const path = archive ? buildArchiveName(livePath, archive.reason, archive.time) : livePath;
    const existingStats = lstatSync(path, { throwIfNoEntry: false });
    // An interrupted import leaves a prefix of the same content. Any other file must not be overwritten.
    if (existingStats && !(existingStats.isFile() && isFilePrefix(path, readContent()))) continue;
    const fd = openSync(path, "w", FILE_MODE);
    try {
      for (const chunk of readContent()) writeFileSync(fd, chunk);
      return path;
    } catch (error) {
      rmSync(path);
      throw error;
    } finally {
      closeSync(fd);
    }
  }
}

function isFilePrefix(path: string, chunks: Iterable<Buffer>): boolean {
  const fd = openSync(path, "r");
  try {
    for (const chunk of chunks) {
      const fileBytes = Buffer.allocUnsafe(chunk.length);
      const bytesRead = readSync(fd, fileBytes);
      if (fileBytes.compare(chunk, 0, bytesRead, 0, bytesRead) !== 0) return false;
      if (bytesRead < chunk.length) return true;
    }
    return readSync(fd, Buffer.alloc(1)) === 0;
  } finally {
    closeSync(fd);
  }
}
