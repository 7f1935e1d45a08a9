import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { pathToFileURL } from "node:url";
import { createInputError, describeError, TidemarkError } from "../../platform/error.ts";
import { copyDatabase } from "../../storage/files/backup/copy-database.ts";
import { statIfExists } from "../../storage/files/disk.ts";
import { SqliteConnection } from "../../storage/files/sqlite/connection.ts";

/**
 * A read-only connection creates `-wal` and `-shm` files. An immutable one does not, but ignores the WAL. So a database
 * with a WAL (OpenClaw is running or was killed) is read from a copy.
 */
export function openDatabase(path: string, supportedVersion: number): SqliteConnection {
  try {
    const sql = statIfExists(`${path}-wal`)
      ? openCopy(path)
      : openReadOnly(new URL("?immutable=1", pathToFileURL(path)));
    const version = sql.get<{ user_version: number }>("PRAGMA user_version")?.user_version;
    if (version === supportedVersion) return sql;
    const hint = Number(version) < supportedVersion ? "Let OpenClaw 2026.9.6 migrate it first" : "Update Tidemark";
    throw createInputError(
      `${path} has schema version ${version}, and only version ${supportedVersion} can be read. ${hint}.`,
    );
  } catch (error) {
    throw error instanceof TidemarkError ? error : createInputError(`Cannot read ${path}: ${describeError(error)}`);
  }
}

function openReadOnly(path: string | URL): SqliteConnection {
  const database = new DatabaseSync(path, { readOnly: true });
  // The first read opens all database files, so they can be unlinked afterwards.
  database.exec("BEGIN; SELECT count(*) FROM sqlite_schema");
  return new SqliteConnection(database);
}

function openCopy(path: string): SqliteConnection {
  const tempDirectory = mkdtempSync(join(tmpdir(), "tidemark-import-"));
  try {
    copyDatabase(path, join(tempDirectory, "copy.sqlite"));
    return openReadOnly(join(tempDirectory, "copy.sqlite"));
  } finally {
    // Unlink immediately, so that a crash leaves no copy of the conversations. Windows cannot unlink open files.
    if (process.platform !== "win32") rmSync(tempDirectory, { recursive: true });
  }
}
