import { closeSync, existsSync, lstatSync, openSync, readdirSync, readFileSync } from "node:fs";
import { join, sep } from "node:path";
import { backup, DatabaseSync } from "node:sqlite";
import { statIfExists } from "../disk.ts";
import { InboxTable } from "../journal/inbox-table.ts";
import { Journal } from "../journal/journal.ts";
import { RowTable } from "../journal/row-table.ts";
import { openDatabase } from "../sqlite/connection.ts";
import type { StateLayout } from "../state-layout.ts";

/** The point-in-time state of the files that must be consistent with the journal. */
export interface BackupSnapshot {
  /** The file names in each sessions directory, with the size of each transcript that may still grow. */
  directories: Map<string, Map<string, number | undefined>>;
  /** The content of files that are replaced as a whole, by path. */
  fileContents: Map<string, Buffer>;
}

/**
 * Copies the journal to `targetPath` and captures the state of the other files at the same instant.
 * No copy order is consistent: transcripts older than the journal lack completed messages, and newer ones contain turns
 * whose inputs are still pending and would be answered twice. So the sizes are read under the journal's write lock,
 * which blocks commits and makes the result crash-consistent. The gateway waits for that lock, so idle transcripts are
 * measured beforehand.
 */
export async function captureSnapshot(
  layout: StateLayout,
  jobsPath: string,
  targetPath: string,
): Promise<BackupSnapshot> {
  const journal = new Journal(layout.journalPath, { readOnly: true });
  const lock = new DatabaseSync(layout.journalPath, { timeout: 10_000 });
  const fileDescriptors = new Map<string, number>();
  try {
    const getIdleSizes = measureIdleTranscripts(journal, layout);
    const directories: BackupSnapshot["directories"] = new Map();
    lock.exec("BEGIN IMMEDIATE");
    journal.run("BEGIN");
    // This first read also starts the transaction's snapshot.
    const sizes = getIdleSizes();
    for (const agentId of listAgentIds(layout))
      directories.set(layout.getSessionsDirectory(agentId), listFileSizes(layout, agentId, sizes));
    for (const path of [jobsPath, ...listAgentIds(layout).map((agentId) => layout.getStorePath(agentId))])
      if (existsSync(path)) fileDescriptors.set(path, openSync(path, "r"));
    lock.exec("ROLLBACK");

    openDatabase(targetPath).close();
    await backup(journal.database, targetPath, { rate: 10_000 });
    return {
      directories,
      fileContents: new Map(fileDescriptors.entries().map(([path, fd]) => [path, readFileSync(fd)])),
    };
  } finally {
    for (const fd of fileDescriptors.values()) closeSync(fd);
    await journal.close();
    lock.close();
  }
}

/** Measures each row's transcript. The returned function gives the sizes, by path, for keys idle since then. */
function measureIdleTranscripts(journal: Journal, layout: StateLayout): () => Map<string, number> {
  const [inbox, rows] = [new InboxTable(journal), new RowTable(journal)];
  const startTime = Date.now();
  const lastInputSeq = journal.get<{ seq: number | null }>("SELECT max(seq) AS seq FROM inputs")?.seq ?? 0;
  const keysWithInput = inbox.listKeys();
  const paths = new Map<string, string>();
  const sizes = new Map<string, number>();
  for (const agentId of listAgentIds(layout)) {
    for (const { key, sessionId, sessionFile } of rows.listSummaries(agentId)) {
      const path = layout.resolveTranscriptPath(key, { sessionId, sessionFile: sessionFile ?? undefined });
      const size = statIfExists(path)?.size;
      paths.set(key, path);
      if (size !== undefined) sizes.set(path, size);
    }
  }
  return () => {
    const sql = `SELECT key FROM inputs WHERE seq > ?
      UNION ALL SELECT key FROM rows WHERE row IS NOT NULL AND updated_at >= ?`;
    const activeKeys = journal.all<{ key: string }>(sql, lastInputSeq, startTime).map(({ key }) => key);
    for (const key of [...keysWithInput, ...activeKeys]) sizes.delete(paths.get(key) ?? "");
    return sizes;
  };
}

function listFileSizes(
  layout: StateLayout,
  agentId: string,
  idleSizes: Map<string, number>,
): Map<string, number | undefined> {
  const directory = layout.getSessionsDirectory(agentId);
  const getSize = (path: string): number | undefined =>
    idleSizes.get(path) ?? lstatSync(path, { throwIfNoEntry: false })?.size;
  return new Map(
    readdirSync(directory).map((name) => [name, name.endsWith(".jsonl") ? getSize(directory + sep + name) : undefined]),
  );
}

/** Lists the agents that have a sessions directory, regardless of the config. */
export function listAgentIds(layout: StateLayout): string[] {
  const directory = join(layout.stateDir, "agents");
  const isDirectory = (path: string): boolean => existsSync(path) && statIfExists(path)?.isDirectory() === true;
  return isDirectory(directory)
    ? readdirSync(directory).filter((agentId) => isDirectory(layout.getSessionsDirectory(agentId)))
    : [];
}
