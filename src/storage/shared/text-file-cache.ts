import { statSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { basename } from "node:path";
import { LRUCache } from "lru-cache";
import { createInputError } from "../../platform/error.ts";
import { decodeUtf8 } from "../../platform/text.ts";
import { getFileSignature } from "./file-signature.ts";

export const MAX_FILE_BYTES = 32 * 1024 * 1024;
const MAX_CACHE_BYTES = 4 * 1024 * 1024;

/** Caches the text files that every turn reads. Reading an unchanged file costs one `stat`. */
export class TextFileCache {
  readonly #cache = new LRUCache<string, { signature: string; text: string }>({ maxSize: MAX_CACHE_BYTES });

  async read(path: string): Promise<string | undefined> {
    const stats = statSync(path, { throwIfNoEntry: false });
    if (!stats) return undefined;
    const signature = getFileSignature(stats);
    const cachedFile = this.#cache.get(path);
    if (cachedFile?.signature === signature) return cachedFile.text;
    if (!stats.isFile()) throw createInputError(`${basename(path)} is not a file.`);
    if (stats.size > MAX_FILE_BYTES) throw createInputError(`${basename(path)} is larger than 32 MB.`);
    const bytes = await readFile(path);
    try {
      const text = decodeUtf8(bytes);
      this.#cache.set(path, { signature, text }, { size: Math.min(256 + stats.size, MAX_CACHE_BYTES) });
      return text;
    } catch {
      throw createInputError(`${basename(path)} is not text in UTF-8.`);
    }
  }
}
