import { join } from "node:path";
import type { DatabaseSync } from "node:sqlite";
import { TidemarkError } from "../../platform/error.ts";
import { readOwner, removeOwner, writeOwner } from "../shared/owner.ts";
import { checkFormat, writeFormatFile } from "./format.ts";
import { openDatabase } from "./sqlite/connection.ts";
import { getSqliteResultCode, SQLITE_BUSY } from "./sqlite/result-codes.ts";

/**
 * Makes this process the only writer of a state directory. Node has no `flock`, so the lock is an exclusive SQLite
 * transaction, which the operating system releases when the process exits or crashes.
 */
export class OwnerLock {
  readonly #stateDir: string;
  readonly #database: DatabaseSync;

  constructor(stateDir: string) {
    // Checked first, because acquiring the lock modifies the directory.
    checkFormat(stateDir);
    this.#stateDir = stateDir;
    this.#database = openDatabase(join(stateDir, "owner.lock"));
    try {
      this.#database.exec("PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE");
      writeFormatFile(stateDir);
    } catch (error) {
      this.#database.close();
      throw getSqliteResultCode(error) === SQLITE_BUSY ? createStateInUseError(stateDir) : error;
    }
    this.announce(undefined);
  }

  announce(url: string | undefined): void {
    writeOwner(this.#stateDir, url);
  }

  release(): void {
    removeOwner(this.#stateDir);
    this.#database.close();
  }
}

function createStateInUseError(stateDir: string): TidemarkError {
  const owner = readOwner(stateDir);
  const ownerName = owner?.url ? `the gateway at ${owner.url}` : "another Tidemark";
  const pidSuffix = owner ? ` (process ${owner.pid})` : "";
  const message = `${stateDir} is in use by ${ownerName}${pidSuffix}. Stop it, or choose another directory with TIDEMARK_STATE_DIR.`;
  return new TidemarkError("state_in_use", message);
}
