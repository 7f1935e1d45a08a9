import type { SessionRow } from "../../row.ts";
import type { RowRecord, RowTable } from "../journal/row-table.ts";
import { mergeRow } from "./merge-row.ts";
import { checkStore } from "./parse-store.ts";

export interface MergeResult {
  /** Descriptions of the invalid content that was not merged. */
  problems: string[];
  /** Keys that are missing from the file but were not deleted. */
  retainedKeys: string[];
}

/** Merges the rows of an edited `sessions.json` into the journal. */
export function mergeExternalEdits(
  table: RowTable,
  agentId: string,
  storedRows: Record<string, unknown>,
  now: number,
): MergeResult {
  const records = new Map(table.listRecords(agentId).map((record) => [record.key, record]));
  const problems: string[] = [];
  const retainedKeys: string[] = [];
  const keysInFile = new Set<string>();
  let maxUpdatedAt = 0;
  const getFallbackRow = (key: string): Partial<SessionRow> => {
    const record = records.get(key);
    return parseRow(record?.written ?? record?.row) ?? { updatedAt: now };
  };
  for (const { key, ...checkResult } of checkStore(storedRows, agentId, getFallbackRow)) {
    problems.push(...checkResult.problems);
    if (key === undefined) continue;
    keysInFile.add(key);
    if (!checkResult.row) continue;
    const record = records.get(key);
    maxUpdatedAt = Math.max(maxUpdatedAt, checkResult.row.updatedAt);
    const writtenJson = JSON.stringify(checkResult.row);
    if (writtenJson === record?.written) continue;
    const row = mergeRecord(checkResult.row, record);
    const updatedAt = row?.updatedAt ?? record?.updatedAt ?? now;
    const json = row === checkResult.row ? writtenJson : row && JSON.stringify(row);
    table.save({ key, updatedAt, row: json ?? null, written: writtenJson, chosenAt: record?.chosenAt ?? "{}" });
  }
  for (const record of records.values()) {
    if (keysInFile.has(record.key) || record.written === null) continue;
    // A row newer than everything in the file may simply be newer than the editor's copy.
    const isDeleted = record.row === null || record.updatedAt <= maxUpdatedAt;
    if (!isDeleted) retainedKeys.push(record.key);
    table.save({ ...record, row: isDeleted ? null : record.row, written: null });
  }
  table.recount(agentId);
  return { problems, retainedKeys };
}

function mergeRecord(editedRow: SessionRow, record: RowRecord | undefined): SessionRow | undefined {
  const journalRow = parseRow(record?.row);
  if (!record) return editedRow;
  // A tombstone is newer than its row, so a stale copy cannot restore the row. Undoing an external edit can.
  if (!journalRow) return editedRow.updatedAt >= record.updatedAt ? editedRow : undefined;
  return mergeRow(editedRow, { journalRow, baseRow: parseRow(record.written), chosenAt: JSON.parse(record.chosenAt) });
}

function parseRow(json: string | null | undefined): SessionRow | undefined {
  return json ? JSON.parse(json) : undefined;
}
