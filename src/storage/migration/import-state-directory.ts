import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { basename, join, relative, sep } from "node:path";
import type { Config } from "../../config/config.ts";
import { Journal } from "../files/journal/journal.ts";
import { readPins } from "../files/journal/pin-table.ts";
import { RowTable } from "../files/journal/row-table.ts";
import { isLiveTranscript, StateLayout } from "../files/state-layout.ts";
import { listLineageFiles, type TranscriptFile, walkSessionFiles, walkSessions } from "../files/transcripts/lineage.ts";
import { readChunks } from "../files/transcripts/read-chunks.ts";
import { readHeader } from "../files/transcripts/read-header.ts";
import { parseAgentId } from "../key.ts";
import { copyLines } from "../postgres/copy-lines.ts";
import { type Database, escapeText, type Sql } from "../postgres/database.ts";
import { addFile } from "../postgres/importer.ts";
import { listPendingKeys } from "../postgres/inbox.ts";
import { changeRecords, savePins } from "../postgres/records.ts";
import { saveRow } from "../postgres/rows.ts";
import {
  addTranscript,
  formatFileName,
  NAME_COLUMNS,
  parseFileName,
  type TranscriptName,
} from "../postgres/transcripts.ts";
import { listAllKeys } from "../postgres/user-data.ts";
import type { StoredRecord } from "../records.ts";
import type { SessionRow } from "../row.ts";
import { getAudienceDirectoryName, parseArchiveName } from "../shared/file-names.ts";

export interface StateImportReport {
  sessions: number;
  transcripts: number;
  files: number;
  /** Keys that already exist in the database, and are left unchanged. */
  skipped: string[];
  /** Paths that cannot be stored in the database, relative to the state directory. */
  leftOut: string[];
}

/**
 * Copies an unused state directory, except its jobs, into the database. Each key is one transaction and existing data
 * is left unchanged, so a second run completes an interrupted one.
 */
export async function importStateDirectory(
  config: Config,
  database: Database,
  { dryRun }: { dryRun: boolean },
): Promise<StateImportReport> {
  const layout = new StateLayout(config.stateDir);
  const journal = new Journal(layout.journalPath, { readOnly: true });
  const runWrite = async (callback: (sql: Sql) => Promise<unknown>): Promise<unknown> =>
    dryRun || database.transaction(callback);
  const report: StateImportReport = { sessions: 0, transcripts: 0, files: 0, skipped: [], leftOut: [] };
  const linkedPaths = new Set<string>();
  const audienceByDirectory = new Map<string, string>();
  const recordAudience = ({ header }: TranscriptFile): unknown =>
    header?.tidemark &&
    audienceByDirectory.set(getAudienceDirectoryName(header.tidemark.audience), header.tidemark.audience);
  try {
    const existingKeys = new Set(await listAllKeys(database.query));
    const activeKeys = new Set([
      ...(await listPendingKeys(database.query)),
      ...(await listSessionKeys(database.query)),
    ]);
    const allKeysQuery =
      "SELECT key FROM rows WHERE row IS NOT NULL UNION SELECT key FROM inputs UNION SELECT key FROM pins UNION SELECT key FROM records";
    for (const { key } of journal.all<{ key: string }>(allKeysQuery)) {
      const row = new RowTable(journal).get(key);
      const files = row ? await listLineageFiles(layout.resolveTranscriptPath(key, row), readHeader) : [];
      for (const file of files) linkedPaths.add(file.path) && recordAudience(file);
      // A heartbeat record or a completed command under the key must not block the import of a session.
      const isTaken = (row ? activeKeys : existingKeys).has(key);
      if (isTaken && row) report.skipped.push(key);
      if (isTaken) continue;
      await runWrite(async (sql) => {
        if (row) await copySession(sql, key, row, files, layout.resolveTranscriptPath(key, row));
        await copyJournal(sql, journal, key);
      });
      report.sessions += row ? 1 : 0;
      report.transcripts += files.length;
    }
    await runWrite((sql) => copySpending(sql, journal));
  } finally {
    await journal.close();
  }

  for (const agentId of listNames(join(config.stateDir, "agents"))) {
    const query = `SELECT ${NAME_COLUMNS} FROM transcripts WHERE agent_id = $1`;
    const storedNames = new Set((await database.query<TranscriptName>(query, agentId)).map(formatFileName));
    for (const name of listNames(layout.getSessionsDirectory(agentId))) {
      const path = join(layout.getSessionsDirectory(agentId), name);
      if (linkedPaths.has(path) || storedNames.has(name) || name === "sessions.json") continue;
      if (!(isLiveTranscript(name) || parseArchiveName(name)) || !statSync(path).isFile()) {
        report.leftOut.push(relative(config.stateDir, path));
        continue;
      }
      const file = { path, header: await readHeader(path) };
      recordAudience(file);
      await runWrite((sql) =>
        copyTranscript(sql, agentId, file, { key: file.header?.tidemark?.sessionKey, isLinked: false }),
      );
      report.transcripts++;
    }
  }

  for (const { agentId, directoryName, root } of listAudienceDirectories(config)) {
    const audience = directoryName ? audienceByDirectory.get(directoryName) : "owner";
    for (const entry of existsSync(root) ? readdirSync(root, { recursive: true, withFileTypes: true }) : []) {
      const file = join(entry.parentPath, entry.name);
      if (entry.isSymbolicLink()) report.leftOut.push(relative(config.stateDir, file));
      if (!entry.isFile()) continue;
      const { mode, mtimeMs: writtenAt } = statSync(file);
      const path = relative(root, file).replaceAll(sep, "/");
      await runWrite((sql) =>
        addFile(sql, {
          agentId,
          directoryName,
          audience,
          path,
          writtenAt,
          bytes: readFileSync(file),
          isExecutable: (mode & 0o100) > 0,
        }),
      );
      report.files++;
    }
  }
  return report;
}

async function listSessionKeys(sql: Sql): Promise<string[]> {
  return (await sql<{ key: string }>("SELECT key FROM sessions")).map(({ key }) => key);
}

/** `files` lists all transcripts of `key`, newest first. */
async function copySession(
  sql: Sql,
  key: string,
  row: SessionRow,
  files: readonly TranscriptFile[],
  currentPath: string,
): Promise<void> {
  const latestPaths = new Set(await Array.fromAsync(walkSessions(currentPath, readHeader), ({ path }) => path));
  const idByPath = new Map<string | undefined, number>();
  for (const file of files.toReversed()) {
    const [, predecessor] = await Array.fromAsync(walkSessionFiles(file.path, readHeader));
    const id = await copyTranscript(sql, parseAgentId(key), file, {
      key,
      isLinked: true,
      continues: idByPath.get(predecessor?.path),
    });
    if (!latestPaths.has(file.path)) await sql("UPDATE transcripts SET is_last = false WHERE id = $1", id);
    idByPath.set(file.path, id);
  }
  await saveRow(sql, key, { ...row, sessionFile: basename(currentPath) }, idByPath.get(currentPath));
}

async function copyTranscript(
  sql: Sql,
  agentId: string,
  { path, header }: TranscriptFile,
  linkFields: { key?: string; isLinked: boolean; continues?: number },
): Promise<number> {
  const now = statSync(path).mtimeMs;
  const name = parseFileName(basename(path), now);
  const transcript = await addTranscript(sql, { ...linkFields, agentId, name, header, now });
  await copyLines(sql, transcript, readChunks(path), now);
  return transcript.id;
}

async function copyJournal(sql: Sql, journal: Journal, key: string): Promise<void> {
  const inputs = journal.all<{ run_id: string; received_at: number; outcome: string | null; input: string | null }>(
    "SELECT * FROM inputs WHERE key = ? ORDER BY seq",
    key,
  );
  for (const { run_id, received_at, outcome, input } of inputs) {
    await sql(
      "INSERT INTO inputs (key, run_id, received_at, outcome, input) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING",
      key,
      escapeText(run_id),
      received_at,
      outcome,
      input,
    );
  }
  const records = journal.all<{ value: string; expiresAt?: number }>(
    "SELECT kind, key, id, value, expires_at AS expiresAt FROM records WHERE key = ? ORDER BY seq",
    key,
  );
  await changeRecords(sql, {
    put: records.map((record) => ({ ...record, value: JSON.parse(record.value) }) as StoredRecord),
  });
  await savePins(sql, key, readPins(journal, key));
}

/** Existing rows are left unchanged, so that a second import does not count them twice. */
async function copySpending(sql: Sql, journal: Journal): Promise<void> {
  for (const row of journal.all<object>("SELECT * FROM spending")) {
    await sql(
      "INSERT INTO spending VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING",
      ...Object.values(row),
    );
  }
}

function listAudienceDirectories({
  stateDir,
  agents,
}: Config): { agentId: string; directoryName: string; root: string }[] {
  const workspaces = Array.from(agents.values(), ({ id, workspace }) => ({
    agentId: id,
    directoryName: "",
    root: workspace,
  }));
  const audienceDirectories = listNames(join(stateDir, "agents")).flatMap((agentId) => {
    const parentPath = join(stateDir, "agents", agentId, "audiences");
    return listNames(parentPath).map((directoryName) => ({
      agentId,
      directoryName,
      root: join(parentPath, directoryName),
    }));
  });
  return [...workspaces, ...audienceDirectories];
}

function listNames(directory: string): string[] {
  return statSync(directory, { throwIfNoEntry: false })?.isDirectory() ? readdirSync(directory) : [];
}
