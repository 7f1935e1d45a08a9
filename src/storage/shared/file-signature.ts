import type { Stats } from "node:fs";

/** Returns a string that changes whenever the file is modified or replaced. */
export function getFileSignature(stats: Stats | undefined): string {
  return stats ? `${stats.ino}:${stats.size}:${stats.mtimeMs}` : "missing";
}
