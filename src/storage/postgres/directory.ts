import { posix } from "node:path";
import type { Clock } from "../../platform/clock.ts";
import { createInputError } from "../../platform/error.ts";
import { decodeUtf8 } from "../../platform/text.ts";
import type { Audience } from "../../transcript/entry.ts";
import { getAudienceDirectoryName, isNote } from "../shared/file-names.ts";
import { type Directory, SHARED_INSTRUCTION_FILES } from "../storage.ts";
import type { Sql } from "./database.ts";

/** File system limits, so that a backup can write every file. */
const [MAX_NAME_BYTES, MAX_PATH_BYTES] = [255, 1024];

export function getDirectoryName(audience: Audience): string {
  return audience === "owner" ? "" : getAudienceDirectoryName(audience);
}

/** An audience's files, stored as rows. A subdirectory is a path prefix. */
export class PostgresDirectory implements Directory {
  readonly #sql: Sql;
  readonly #writeSql: Sql;
  readonly #clock: Clock;
  readonly #audience: Audience;
  readonly #directoryKey: [agentId: string, directoryName: string];

  /** `writeSql` runs the statements that change files. */
  constructor(sql: Sql, writeSql: Sql, clock: Clock, agentId: string, audience: Audience) {
    this.#sql = sql;
    this.#writeSql = writeSql;
    this.#clock = clock;
    this.#audience = audience;
    this.#directoryKey = [agentId, getDirectoryName(audience)];
  }

  async read(path: string): Promise<string | undefined> {
    const query = "SELECT content FROM files WHERE agent_id = $1 AND folder = $2 AND path = $3";
    const [file] = await this.#sql<{ content: Buffer }>(query, ...this.#directoryKey, normalizePath(path));
    try {
      return file && decodeUtf8(file.content);
    } catch {
      throw createInputError(`${posix.basename(path)} is not text in UTF-8.`);
    }
  }

  write(path: string, text: string): Promise<void> {
    return this.#upsertFile(path, text, "excluded.content");
  }

  append(path: string, text: string): Promise<void> {
    return this.#upsertFile(path, text, "files.content || excluded.content");
  }

  async list(path: string): Promise<string[] | undefined> {
    const prefix = normalizePath(path) && `${normalizePath(path)}/`;
    const rows = await this.#sql<{ name: string }>(
      `SELECT DISTINCT substring(substr(path, length($3) + 1) FROM '^[^/]*/?') AS name FROM files
       WHERE agent_id = $1 AND folder = $2 AND starts_with(path, $3)`,
      ...[...this.#directoryKey, prefix],
    );
    return rows.length > 0 || !prefix ? rows.map(({ name }) => name).sort() : undefined;
  }

  async #upsertFile(requestedPath: string, text: string, contentExpression: string): Promise<void> {
    const path = normalizePath(requestedPath);
    const isInstruction = SHARED_INSTRUCTION_FILES.some(
      (name) => name.toLowerCase() === path.split("/")[0]?.toLowerCase(),
    );
    if (isInstruction && this.#audience === "owner")
      throw createInputError(`${requestedPath} holds the operator's instructions, and tools cannot change it.`);
    const writtenRows = await this.#writeSql(
      `INSERT INTO files (agent_id, folder, path, audience, content, written_at, is_unindexed) SELECT $1, $2, $3, $4, $5, $6, $7
       WHERE $3 <> '' AND NOT EXISTS (
         SELECT FROM files WHERE agent_id = $1 AND folder = $2 AND (starts_with(path, $3 || '/') OR starts_with($3, path || '/')))
       ON CONFLICT (agent_id, folder, path) DO UPDATE SET content = ${contentExpression}, audience = $4, written_at = $6, is_unindexed = $7
       RETURNING 1`,
      ...[...this.#directoryKey, path, this.#audience, Buffer.from(text), this.#clock.now(), isNote(path)],
    );
    if (writtenRows.length === 0) throw createInputError(`${requestedPath} is not a file.`);
  }
}

function normalizePath(requestedPath: string): string {
  if (requestedPath.includes("\0")) throw createInputError("A path cannot contain a NUL character.");
  const path = posix.normalize(`${requestedPath.toWellFormed().replaceAll("\\", "/") || "."}/`);
  if (path.startsWith("/") || path.startsWith("../"))
    throw createInputError(`${requestedPath} is outside this conversation's folder.`);
  if (
    Buffer.byteLength(path) > MAX_PATH_BYTES ||
    path.split("/").some((name) => Buffer.byteLength(name) > MAX_NAME_BYTES)
  )
    throw createInputError(
      `The path is too long: the limit is ${MAX_PATH_BYTES} bytes, and ${MAX_NAME_BYTES} bytes per segment.`,
    );
  return path === "./" ? "" : path.slice(0, -1);
}
