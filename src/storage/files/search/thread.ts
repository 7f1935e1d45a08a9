import { setPriority } from "node:os";
import { DatabaseSync } from "node:sqlite";
import { setImmediate } from "node:timers/promises";
import { parentPort, workerData } from "node:worker_threads";
import { describeError, getErrorCode } from "../../../platform/error.ts";
import { statIfExists } from "../disk.ts";
import { serializeIndexError } from "./index-error.ts";
import { indexKey, type KeyJob, removeKey } from "./index-key.ts";
import { indexNotes } from "./index-notes.ts";
import { type FileRecord, IndexWriter } from "./index-writer.ts";
import type { IndexJob, IndexRequest, IndexResponse } from "./jobs.ts";

// The indexing worker. Tokenising and merging take unbounded time, which would block turns on the main thread.

/** Transactions and checkpoints are short, because a turn's sync waits for all other writes to the disk. */
const MAX_TRANSACTION_MS = 20;
/** Up to this index size, deleted terms are purged immediately. Above it, FTS5's merges eventually drop them. */
const MAX_IMMEDIATE_PURGE_BYTES = 64 * 1024 * 1024;

const indexPath: string = workerData;
const index = new IndexWriter(new DatabaseSync(indexPath, { timeout: 5000 }));
index.database.exec(`PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 200;
  PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY`);
// Priority is per thread only on Linux.
if (process.platform === "linux") setPriority(19);

type IndexTask = IndexRequest & IndexResponse & { transactionCount: number };

const tasks: IndexTask[] = [];
/** Every job for a key runs the latest one. Two jobs with different transcripts would undo each other endlessly. */
const latestJobsByKey = new Map<string, KeyJob>();
let isWorking = false;

parentPort?.on("message", async (request: IndexRequest) => {
  for (const job of request.jobs) if (job.type === "key") latestJobsByKey.set(job.key, job);
  // Jobs are taken from the end.
  tasks.push({ ...request, jobs: request.jobs.reverse(), problems: [], transactionCount: 0 });
  if (isWorking) return;
  isWorking = true;
  while (tasks.length > 0) await runTransaction(selectNextTask());
  latestJobsByKey.clear();
  isWorking = false;
});

/** Prefers the urgent task with the fewest transactions, so that a large transcript does not starve other searches. */
function selectNextTask(): IndexTask {
  const urgentTasks = tasks.filter(({ isUrgent }) => isUrgent).sort((a, b) => a.transactionCount - b.transactionCount);
  return (urgentTasks[0] ?? tasks[0]) as IndexTask;
}

/** Runs one transaction of `task`, and posts the response if the task is complete. */
async function runTransaction(task: IndexTask): Promise<void> {
  const { id, jobs, problems } = task;
  const shouldPurge = jobs.some(({ type }) => type === "erase");
  const deadline = performance.now() + MAX_TRANSACTION_MS;
  task.transactionCount++;
  try {
    index.run("BEGIN IMMEDIATE");
    for (let job = jobs.at(-1); job && performance.now() < deadline; job = jobs.at(-1)) {
      const isDone = await runJobSlice(job).catch((error: unknown) => {
        if (getErrorCode(error) === "ERR_SQLITE_ERROR") throw error;
        // A file that was just archived is indexed later under its new name.
        if (getErrorCode(error) !== "ENOENT") problems.push(describeError(error));
        return true;
      });
      if (isDone) jobs.pop();
    }
    index.run("COMMIT");
    if (jobs.length > 0) return await setImmediate();
    if (shouldPurge || (index.hasDeletedTerms && (statIfExists(indexPath)?.size ?? 0) < MAX_IMMEDIATE_PURGE_BYTES))
      index.purgeDeletedTerms({ isSecureErase: shouldPurge });
  } catch (error) {
    if (index.database.isTransaction) index.run("ROLLBACK");
    task.error = serializeIndexError(error);
  }
  tasks.splice(tasks.indexOf(task), 1);
  parentPort?.postMessage({ id, problems, error: task.error } satisfies IndexResponse);
}

async function runJobSlice(job: IndexJob): Promise<boolean> {
  if (job.type === "key") return indexKey(index, latestJobsByKey.get(job.key) ?? job);
  if (job.type === "deleteKey") removeKey(index, job.key);
  if (job.type === "deleteFile")
    for (const file of index.all<FileRecord>("SELECT * FROM files WHERE stem = ?", job.stem)) index.removeFile(file);
  if (job.type === "deleteAgent") {
    for (const { id } of index.all<{ id: number }>("SELECT id FROM streams WHERE agent_id = ?", job.agentId))
      index.removeStream(id);
    index.run("DELETE FROM keys WHERE key > ? AND key < ?", `agent:${job.agentId}:`, `agent:${job.agentId};`);
  }
  if (job.type === "notes") indexNotes(index, job);
  if (job.type === "erase") {
    const sql = "SELECT id FROM streams WHERE audience IN (SELECT value FROM json_each(?))";
    for (const { id } of index.all<{ id: number }>(sql, JSON.stringify(job.audiences))) index.removeStream(id);
  }
  return true;
}
