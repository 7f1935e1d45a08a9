import { join } from "node:path";
import type { Agent } from "../../config/config.ts";
import { TextFileCache } from "../shared/text-file-cache.ts";
import { type InstructionFile, SHARED_INSTRUCTION_FILES } from "../storage.ts";
import type { Sql } from "./database.ts";

export const INSTRUCTION_FILES = [...SHARED_INSTRUCTION_FILES, "USER.md", "HEARTBEAT.md"];
/** Every model call reads the instruction files, and they rarely change. */
const CACHE_TTL_MS = 1000;

/**
 * Reads instruction files, which are deployed with each gateway or imported into the database. The deployed copy takes
 * precedence, except for the files that the model can modify.
 */
export class InstructionReader {
  readonly #sql: Sql;
  readonly #fileCache = new TextFileCache();
  readonly #databaseCache = new Map<string, { expiresAt: number; texts: Map<string, string> }>();

  constructor(sql: Sql) {
    this.#sql = sql;
  }

  async read({ id, workspace }: Agent, name: InstructionFile): Promise<string | undefined> {
    let cacheEntry = this.#databaseCache.get(id);
    if (!cacheEntry || cacheEntry.expiresAt < performance.now()) {
      const query = "SELECT path, content FROM files WHERE agent_id = $1 AND folder = '' AND path = ANY ($2)";
      const files = await this.#sql<{ path: string; content: Buffer }>(query, id, INSTRUCTION_FILES);
      cacheEntry = {
        expiresAt: performance.now() + CACHE_TTL_MS,
        texts: new Map(files.map(({ path, content }) => [path, new TextDecoder().decode(content)])),
      };
      this.#databaseCache.set(id, cacheEntry);
    }
    const deployedText = await this.#fileCache.read(join(workspace, name));
    return SHARED_INSTRUCTION_FILES.some((sharedName) => sharedName === name)
      ? (deployedText ?? cacheEntry.texts.get(name))
      : (cacheEntry.texts.get(name) ?? deployedText);
  }
}
