import { constants, copyFileSync, existsSync, readFileSync, renameSync, rmSync } from "node:fs";
import { DatabaseSync, type SQLInputValue } from "node:sqlite";
import { describeError, getErrorCode } from "../../../platform/error.ts";
import { replaceFile, syncParentDirectory } from "../disk.ts";
import { syncFile } from "../durability.ts";
import { getSqliteResultCode, isCorruptionError, SQLITE_ERROR } from "../sqlite/result-codes.ts";
import { Journal } from "./journal.ts";

/** The tables to salvage, with their JSON columns. `stores` is recomputed from sessions.json. */
const JSON_COLUMNS_BY_TABLE = {
  inputs: ["input", "outcome"],
  rows: ["row", "written", "chosen_at"],
  pins: ["pins"],
  records: ["value"],
  spending: [],
};

export type TableName = keyof typeof JSON_COLUMNS_BY_TABLE;
type TableRow = Record<string, SQLInputValue>;

/** Stored as JSON until the repair completes, so that the next start can finish an interrupted repair. */
export interface SalvageReport {
  cause: string;
  /** Path of the quarantined copy. Undefined if the journal was missing. */
  aside?: string;
  /** The tables that could not be read completely. */
  incomplete: TableName[];
}

export function getSalvageReportPath(path: string): string {
  return `${path}.repair`;
}

export function readSalvageReport(path: string): SalvageReport | undefined {
  return existsSync(getSalvageReportPath(path))
    ? JSON.parse(readFileSync(getSalvageReportPath(path), "utf8"))
    : undefined;
}

/** Copies the closed journal to `quarantinePath` and replaces it with a new one that has every readable row. */
export async function salvageJournal(path: string, quarantinePath: string, corruptionError: unknown): Promise<void> {
  const newPath = `${path}.new`;
  removeDatabase(newPath);
  const existingSuffixes = ["", "-wal"].filter((suffix) => existsSync(path + suffix));
  try {
    for (const suffix of existingSuffixes) {
      copyFileSync(path + suffix, quarantinePath + suffix, constants.COPYFILE_FICLONE);
      await syncFile(quarantinePath + suffix);
    }
    const journal = new Journal(newPath, { readOnly: false });
    const incompleteTables = await journal.write(() => copyTables(path, journal)).finally(() => journal.close());
    const incomplete = [...new Set([...incompleteTables, ...(readSalvageReport(path)?.incomplete ?? [])])];
    const report: SalvageReport = {
      cause: describeError(corruptionError),
      aside: existingSuffixes.length > 0 ? quarantinePath : undefined,
      incomplete,
    };
    await replaceFile(getSalvageReportPath(path), JSON.stringify(report));
  } catch (error) {
    // Otherwise, on a full disk, each attempt would leave another copy.
    for (const copyPath of [quarantinePath, newPath]) removeDatabase(copyPath);
    throw error;
  }
  renameSync(newPath, `${path}.ready`);
  await syncParentDirectory(path);
  await finishSalvage(path);
}

/** Installs the salvaged journal. Also called at startup, because the old file can look valid without its WAL. */
export async function finishSalvage(path: string): Promise<void> {
  if (!existsSync(`${path}.ready`)) return;
  removeDatabase(path, ["-wal", "-shm"]);
  renameSync(`${path}.ready`, path);
  await syncParentDirectory(path);
}

function removeDatabase(path: string, suffixes = ["", "-wal", "-shm"]): void {
  for (const suffix of suffixes) rmSync(path + suffix, { force: true });
}

function copyTables(path: string, target: Journal): TableName[] {
  const tables = Object.keys(JSON_COLUMNS_BY_TABLE) as TableName[];
  if (!existsSync(path)) return tables;
  using source = new DatabaseSync(path);
  // These settings let SQLite read a truncated file up to its end.
  source.enableDefensive?.(false);
  source.exec("PRAGMA writable_schema = ON");
  return tables.filter((table) => !copyTable(source, target, table));
}

/** Returns whether every row was copied. Skips past a corrupt page with an exponentially growing stride. */
function copyTable(source: DatabaseSync, target: Journal, table: TableName): boolean {
  const hasRowids = table !== "spending";
  const sql = `SELECT ${hasRowids ? `rowid AS source_rowid, * FROM ${table} WHERE rowid > ?` : `? AS source_rowid, * FROM ${table}`}`;
  let isComplete = true;
  for (let lastRowid = 0, stride = 1; stride < 2 ** 40; lastRowid += stride, stride = Math.ceil(stride * 1.05)) {
    try {
      for (const { source_rowid: rowid, ...row } of source.prepare(sql).iterate(lastRowid) as Iterable<TableRow>) {
        if (Number(rowid) > lastRowid) [lastRowid, stride] = [Number(rowid), 1];
        isComplete = copyRow(target, table, row) && isComplete;
      }
      return isComplete;
    } catch (error) {
      // Corruption can also appear as a missing table or column, or as an integer above 2^53.
      const isInvalidData = getSqliteResultCode(error) === SQLITE_ERROR || getErrorCode(error) === "ERR_OUT_OF_RANGE";
      if (!isCorruptionError(error) && !isInvalidData) throw error;
      isComplete = false;
      if (!hasRowids) break;
    }
  }
  return false;
}

function copyRow(target: Journal, table: TableName, row: TableRow): boolean {
  try {
    for (const column of JSON_COLUMNS_BY_TABLE[table]) JSON.parse(String(row[column]));
  } catch {
    return false;
  }
  const columns = Object.keys(row);
  const sql = `INSERT OR IGNORE INTO ${table} (${columns}) VALUES (${columns.map(() => "?")})`;
  return target.run(sql, ...Object.values(row)) > 0;
}
