import { describeError } from "../../../platform/error.ts";
import { getSqliteResultCode, isCorruptionError, SQLITE_ERROR } from "../sqlite/result-codes.ts";

/** `index_stopped`: a close, an erasure or a rebuild ended the indexing thread. `index_damaged`: it needs a rebuild. */
export type IndexErrorCode = "index_stopped" | "index_damaged" | "index_failed";

export class IndexError extends Error {
  readonly code: IndexErrorCode;
  /** The SQLite result code of the cause, under the name that `node:sqlite` uses. */
  readonly errcode?: number;

  constructor(code: IndexErrorCode, message: string, errcode?: number) {
    super(message);
    this.code = code;
    this.errcode = errcode;
  }
}

export type SerializedIndexError = Pick<IndexError, "code" | "message" | "errcode">;

export function getIndexErrorCode(error: unknown): IndexErrorCode {
  if (error instanceof IndexError) return error.code;
  // The statements are fixed, so SQLITE_ERROR means that the schema is wrong, for example that a table is missing.
  return isCorruptionError(error) || getSqliteResultCode(error) === SQLITE_ERROR ? "index_damaged" : "index_failed";
}

/** `postMessage` drops the custom properties of an `Error`. */
export function serializeIndexError(error: unknown): SerializedIndexError {
  return { code: getIndexErrorCode(error), message: describeError(error), errcode: getSqliteResultCode(error) };
}
