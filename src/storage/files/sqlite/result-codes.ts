import { describeError } from "../../../platform/error.ts";

export const SQLITE_ERROR = 1;
export const SQLITE_BUSY = 5;
export const SQLITE_READONLY = 8;
export const SQLITE_IOERR = 10;
export const SQLITE_CORRUPT = 11;
export const SQLITE_FULL = 13;
export const SQLITE_CANTOPEN = 14;
const SQLITE_NOTADB = 26;

/** Returns the primary result code, which is the low byte of the extended code in `error.errcode`. */
export function getSqliteResultCode(error: unknown): number | undefined {
  return error instanceof Error && "errcode" in error && error.errcode ? Number(error.errcode) & 0xff : undefined;
}

/** Returns whether `error` reports corrupt content, as opposed to an I/O or access failure. */
export function isCorruptionError(error: unknown): boolean {
  const resultCode = getSqliteResultCode(error);
  // SQLite's JSON functions have no result code of their own.
  if (resultCode === SQLITE_ERROR) return describeError(error) === "malformed JSON";
  return resultCode === SQLITE_CORRUPT || resultCode === SQLITE_NOTADB;
}
