import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { copyDatabase } from "../../src/storage/files/backup/copy-database.ts";
import { parseLine } from "../../src/transcript/line.ts";

export const PHASES = ["start", "recovery", "turn", "flush", "compaction", "rotation", "reset", "import"] as const;
export type Phase = (typeof PHASES)[number];

export interface JournalSnapshot {
  /** The run ids in the inbox. */
  pendingRunIds: Set<string>;
  /** The text of the first input of each key. */
  headInputTexts: string[];
  /** The transcripts that end in their own compaction entry and whose successor is not yet in a row. */
  rotatingFiles: string[];
}

/** Reads a copy of the journal, because opening the original would run the recovery that the next start must do. */
export function readJournalSnapshot(stateDirectory: string): JournalSnapshot {
  if (!existsSync(join(stateDirectory, "journal.sqlite")))
    return { pendingRunIds: new Set(), headInputTexts: [], rotatingFiles: [] };
  const tempDirectory = mkdtempSync(`${stateDirectory}-copy-`);
  copyDatabase(join(stateDirectory, "journal.sqlite"), join(tempDirectory, "journal.sqlite"));
  const database = new DatabaseSync(join(tempDirectory, "journal.sqlite"));
  try {
    const inputs = database
      .prepare("SELECT key, run_id, input ->> 'text' AS text FROM inputs WHERE input IS NOT NULL ORDER BY seq DESC")
      .all();
    const rows = database
      .prepare("SELECT row ->> 'sessionId' AS id, row ->> 'sessionFile' AS file FROM rows WHERE key GLOB '*:load-*'")
      .all();
    return {
      pendingRunIds: new Set(inputs.map((input) => String(input.run_id))),
      headInputTexts: [...new Map(inputs.map(({ key, text }) => [key, String(text)])).values()],
      rotatingFiles: rows
        .filter(({ id, file }) => isRotating(String(id), String(file)))
        .map(({ file }) => String(file)),
    };
  } finally {
    database.close();
    rmSync(tempDirectory, { recursive: true });
  }
}

function isRotating(sessionId: string, file: string): boolean {
  const lastLine = readFileSync(file, "utf8").trimEnd().split("\n").at(-1) ?? "";
  return parseLine(lastLine)?.type === "compaction" && lastLine.includes(`"sessionId":"${sessionId}"`);
}

/** Returns the `runIds` that have an outcome. It opens the journal read-only, so the gateway may be running. */
export function filterFinishedRuns(stateDirectory: string, runIds: readonly string[]): string[] {
  const database = new DatabaseSync(join(stateDirectory, "journal.sqlite"), { readOnly: true, timeout: 2000 });
  const sql = "SELECT run_id FROM inputs WHERE input IS NULL AND run_id IN (SELECT value FROM json_each(?))";
  const rows = database.prepare(sql).all(JSON.stringify(runIds));
  database.close();
  return rows.map((row) => String(row.run_id));
}
