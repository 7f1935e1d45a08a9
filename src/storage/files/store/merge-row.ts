import { isDeepStrictEqual } from "node:util";
import { PREFERENCE_FIELDS, type SessionRow } from "../../row.ts";

export interface RowVersions {
  journalRow: SessionRow;
  /** The row as last written to the file, if any. */
  baseRow?: SessionRow;
  /** The time of the gateway's last change to each preference. */
  chosenAt: Record<string, number>;
}

/**
 * Three-way merge of a row from an edited `sessions.json`, field by field. If the editor's copy is stale, `editedRow`
 * contributes only the preferences that have not changed in the journal since.
 */
export function mergeRow(editedRow: SessionRow, { journalRow, baseRow, chosenAt }: RowVersions): SessionRow {
  const isCurrent = editedRow.updatedAt === baseRow?.updatedAt || editedRow.updatedAt >= journalRow.updatedAt;
  const fields = isCurrent
    ? (Object.keys({ ...baseRow, ...editedRow }) as (keyof SessionRow)[])
    : PREFERENCE_FIELDS.filter((field) => (chosenAt[field] ?? 0) <= editedRow.updatedAt);
  const changedFields = fields.filter((field) => !isDeepStrictEqual(editedRow[field], baseRow?.[field]));
  const mergedRow = { ...journalRow, ...Object.fromEntries(changedFields.map((field) => [field, editedRow[field]])) };
  // An edit of `sessionId` alone selects another transcript, which the old `sessionFile` would override.
  if (changedFields.includes("sessionId") && !changedFields.includes("sessionFile")) mergedRow.sessionFile = undefined;
  return mergedRow;
}
