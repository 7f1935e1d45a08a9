import { appendFileSync, fstatSync, ftruncateSync } from "node:fs";

/**
 * Appends `text` to the write-locked file `fd` of `fileSize` bytes. After a partial write, as on a full disk, the
 * incomplete last line is removed: it was never acknowledged, and would be indistinguishable from a corrupt entry.
 * Complete lines remain, because a concurrent reader may have seen them.
 */
export function appendWholeLines(fd: number, fileSize: number, text: string): void {
  try {
    appendFileSync(fd, text);
  } catch (error) {
    try {
      const writtenBytes = Buffer.from(text).subarray(0, Math.max(0, fstatSync(fd).size - fileSize));
      const completeLineBytes = writtenBytes.lastIndexOf("\n") + 1;
      if (completeLineBytes < writtenBytes.length) ftruncateSync(fd, fileSize + completeLineBytes);
    } catch {
      // The write error names the cause. The next append starts a new line after the fragment.
    }
    throw error;
  }
}
