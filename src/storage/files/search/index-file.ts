import { rmSync } from "node:fs";
import { statIfExists } from "../disk.ts";
import { openDatabase, SqliteConnection } from "../sqlite/connection.ts";
import { IndexError } from "./index-error.ts";
import { INDEX_SCHEMA, INDEX_VERSION } from "./schema.ts";

/** The main thread's connection. It creates the schema and otherwise only reads. */
export class IndexFile extends SqliteConnection {
  readonly #path: string;
  readonly #inode: number | undefined;

  /** Throws an error that counts as `index_damaged` if the file is not an index of this version. */
  constructor(path: string) {
    super(openDatabase(path, 2000));
    this.#path = path;
    this.#inode = statIfExists(path)?.ino;
    try {
      const version = this.get<{ user_version: number }>("PRAGMA user_version")?.user_version;
      if (version === 0) {
        this.database.exec(`PRAGMA synchronous = OFF; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;
          BEGIN; ${INDEX_SCHEMA}; PRAGMA user_version = ${INDEX_VERSION}; COMMIT`);
      } else if (version !== INDEX_VERSION)
        throw new IndexError("index_damaged", `the index has version ${version}, expected ${INDEX_VERSION}`);
    } catch (error) {
      this.database.close();
      throw error;
    }
  }

  /** The file can be deleted at any time, which an open connection does not detect. */
  get isDeletedOrReplaced(): boolean {
    return statIfExists(this.#path)?.ino !== this.#inode;
  }
}

export function deleteIndex(path: string): void {
  for (const suffix of ["", "-wal", "-shm"]) rmSync(path + suffix, { force: true });
}
