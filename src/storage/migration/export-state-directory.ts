import { chmodSync, existsSync, readFileSync, utimesSync } from "node:fs";
import { join, relative } from "node:path";
import type { Config } from "../../config/config.ts";
import { removeFromConfig } from "../../config/edit-config.ts";
import { type Env, getConfigPath } from "../../config/state-dir.ts";
import { type BackupResult, rewriteConfigPaths } from "../files/backup/create-backup.ts";
import { writeDirectoryAtomically } from "../files/backup/destination.ts";
import { FileCopier } from "../files/backup/file-copier.ts";
import { resolveBackupPaths } from "../files/backup/path-mapping.ts";
import { writeAndSyncFile } from "../files/disk.ts";
import { writeFormatFile } from "../files/format.ts";
import { Journal } from "../files/journal/journal.ts";
import { RecordTable } from "../files/journal/record-table.ts";
import { StateLayout } from "../files/state-layout.ts";
import { type Database, type Sql, unescapeText } from "../postgres/database.ts";
import { INSTRUCTION_FILES } from "../postgres/instruction-reader.ts";
import {
  formatFileName,
  NAME_COLUMNS,
  openTranscript,
  TRANSCRIPT_COLUMNS,
  type TranscriptName,
  type TranscriptRow,
} from "../postgres/transcripts.ts";
import { SHARED_INSTRUCTION_FILES } from "../storage.ts";

/** Writes a database snapshot as a state directory, with this gateway's config minus its `storage` section. */
export function exportStateDirectory(
  config: Config,
  database: Database,
  destination: string,
  { env, signal }: { env: Env; signal?: AbortSignal },
): Promise<BackupResult> {
  const { stateDir } = config;
  const { jobs, workspaces } = resolveBackupPaths(stateDir, env);
  return writeDirectoryAtomically(destination, [], async (directory) => {
    const [copier, layout] = [new FileCopier(signal), new StateLayout(directory)];
    const getWorkspacePath = (agentId: string): string => {
      const path = config.agents.get(agentId)?.workspace ?? join(stateDir, `workspace-${agentId}`);
      return join(
        directory,
        workspaces.find((mapping) => mapping.path === path)?.backupPath ?? relative(stateDir, path),
      );
    };
    await database.transaction(async (sql) => {
      await sql(
        "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; SET LOCAL idle_in_transaction_session_timeout = 0",
      );
      await writeSessions(sql, layout, copier, signal);
      await writeJournal(sql, layout.journalPath);
      await copier.registerFile(layout.journalPath);
      await writeFiles(sql, copier, (agentId, name) =>
        name ? join(directory, "agents", agentId, "audiences", name) : getWorkspacePath(agentId),
      );
      await writeJobs(sql, copier, join(directory, jobs.backupPath));
    });
    for (const { id, workspace } of config.agents.values()) {
      for (const name of INSTRUCTION_FILES) {
        const [deployedPath, targetPath] = [join(workspace, name), join(getWorkspacePath(id), name)];
        const hasPrecedence =
          !existsSync(targetPath) || SHARED_INSTRUCTION_FILES.some((sharedName) => sharedName === name);
        if (hasPrecedence && existsSync(deployedPath)) await copier.write(targetPath, readFileSync(deployedPath));
      }
    }
    await copier.write(getConfigPath(directory), readFileSync(getConfigPath(stateDir)));
    removeFromConfig(getConfigPath(directory), [["storage"]]);
    await rewriteConfigPaths(getConfigPath(directory), [...workspaces, jobs]);
    writeFormatFile(directory);
    await copier.syncDirectories();
    return { files: copier.fileCount, bytes: copier.totalBytes, external: [] };
  });
}

async function writeSessions(
  sql: Sql,
  layout: StateLayout,
  copier: FileCopier,
  signal: AbortSignal | undefined,
): Promise<void> {
  const stores = new Map<string, [string, unknown][]>();
  for (const row of await sql<TranscriptRow & { agent_id: string; written_at: number }>(
    `SELECT ${TRANSCRIPT_COLUMNS}, agent_id, written_at FROM transcripts AS t`,
  )) {
    signal?.throwIfAborted();
    const path = join(layout.getSessionsDirectory(row.agent_id), formatFileName(row));
    copier.createDirectory(layout.getSessionsDirectory(row.agent_id));
    stores.set(row.agent_id, []);
    await writeAndSyncFile(path, joinIntoChunks(openTranscript(sql, row).readLinesForward(0)));
    // Retention uses the modification time.
    utimesSync(path, row.written_at / 1000, row.written_at / 1000);
    await copier.registerFile(path);
  }
  const rows = await sql<TranscriptName & { key: string; agent_id: string; row: string }>(
    `SELECT s.key, s.agent_id, row, ${NAME_COLUMNS}
     FROM sessions AS s LEFT JOIN transcripts AS t ON t.id = transcript ORDER BY s.key`,
  );
  for (const { key, agent_id, row, ...name } of rows) {
    const sessionFile = name.stem ? formatFileName(name) : undefined;
    stores.getOrInsert(agent_id, []).push([key, { ...JSON.parse(row), sessionFile }]);
  }
  for (const [agentId, store] of stores)
    await copier.write(layout.getStorePath(agentId), `${JSON.stringify(Object.fromEntries(store), null, 2)}\n`);
}

async function* joinIntoChunks(lines: AsyncIterable<{ text: string }>): AsyncGenerator<string> {
  let chunk = "";
  for await (const { text } of lines) {
    chunk += `${text}\n`;
    if (chunk.length < 1024 * 1024) continue;
    yield chunk;
    chunk = "";
  }
  yield chunk;
}

/** Session rows are not written here: the first start loads them from `sessions.json`. */
async function writeJournal(sql: Sql, path: string): Promise<void> {
  const journal = new Journal(path, { readOnly: false });
  const copyRows = async <Row>(query: string, insertRow: (row: Row) => unknown): Promise<void> => {
    await sql(`DECLARE page NO SCROLL CURSOR FOR ${query}`);
    for (
      let rows = await sql<Row>("FETCH 2000 FROM page");
      rows.length > 0;
      rows = await sql<Row>("FETCH 2000 FROM page")
    )
      await journal.write(() => rows.map(insertRow));
    await sql("CLOSE page");
  };
  type ColumnValues = Record<string, string | number | null>;
  try {
    await copyRows<ColumnValues>("SELECT key, run_id, received_at, outcome, input FROM inputs ORDER BY seq", (row) =>
      journal.run(
        "INSERT INTO inputs (key, run_id, received_at, outcome, input) VALUES (?, ?, ?, ?, ?)",
        ...Object.values({ ...row, run_id: unescapeText(String(row.run_id)) }),
      ),
    );
    await copyRows<ColumnValues>("SELECT key, pins FROM pins", (row) =>
      journal.run("INSERT INTO pins VALUES (?, ?)", ...Object.values(row)),
    );
    await copyRows<ColumnValues>("SELECT * FROM spending", (row) =>
      journal.run("INSERT INTO spending VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", ...Object.values(row)),
    );
    await copyRows<{ record: string; expires_at: number | null }>(
      "SELECT record, expires_at FROM records ORDER BY seq",
      ({ record, expires_at: expiresAt }) =>
        new RecordTable(journal).apply({ put: [{ ...JSON.parse(record), expiresAt }] }),
    );
  } finally {
    await journal.close();
  }
}

async function writeFiles(
  sql: Sql,
  copier: FileCopier,
  getRootPath: (agentId: string, directoryName: string) => string,
): Promise<void> {
  for (const { agent_id, folder, path } of await sql<Record<"agent_id" | "folder" | "path", string>>(
    "SELECT agent_id, folder, path FROM files",
  )) {
    const query = "SELECT content, is_executable FROM files WHERE agent_id = $1 AND folder = $2 AND path = $3";
    for (const { content, is_executable } of await sql<{ content: Buffer; is_executable: boolean }>(
      query,
      agent_id,
      folder,
      path,
    )) {
      await copier.write(join(getRootPath(agent_id, folder), path), content);
      if (is_executable) chmodSync(join(getRootPath(agent_id, folder), path), 0o700);
    }
  }
}

async function writeJobs(sql: Sql, copier: FileCopier, path: string): Promise<void> {
  for (const { text } of await sql<{ text: string }>("SELECT text FROM job_file WHERE text IS NOT NULL"))
    await copier.write(path, text);
  for (const { job_id, runs } of await sql<Record<"job_id" | "runs", string>>(
    "SELECT job_id, string_agg(run || E'\\n', '' ORDER BY seq) AS runs FROM job_runs GROUP BY job_id",
  )) {
    await copier.write(join(path, "../runs", `${job_id}.jsonl`), runs);
  }
}
