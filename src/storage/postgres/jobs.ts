import type { JobFiles } from "../storage.ts";
import type { Database, Sql } from "./database.ts";
import type { FencedTransaction } from "./fencing.ts";

export function createJobFiles(database: Database, runFenced: FencedTransaction): JobFiles {
  const { query } = database;
  const readText = async (sql: Sql, lock = ""): Promise<string | undefined> =>
    (await sql<{ text: string | null }>(`SELECT text FROM job_file ${lock}`))[0]?.text ?? undefined;
  return {
    location: "the table job_file",
    read: () => readText(query),
    change: (edit, fence) =>
      runFenced(
        fence,
        async (sql) => void (await sql("UPDATE job_file SET text = $1", edit(await readText(sql, "FOR UPDATE")))),
      ),
    listRuns: async (jobId) =>
      (await query<{ run: string }>("SELECT run FROM job_runs WHERE job_id = $1 ORDER BY seq", jobId)).map(({ run }) =>
        JSON.parse(run),
      ),
    removeRuns: async (jobId) => void (await query("DELETE FROM job_runs WHERE job_id = $1", jobId)),
    async logRun(jobId, run, { maxBytes, keepLines }, fence) {
      await runFenced(fence, (sql) => addRun(sql, jobId, run));
      await query(
        `DELETE FROM job_runs WHERE job_id = $1 AND (SELECT sum(octet_length(run) + 1) FROM job_runs WHERE job_id = $1) > $2
         AND seq IN (
           SELECT seq FROM (
             SELECT seq, row_number() OVER newest AS rank, sum(octet_length(run) + 1) OVER newest AS bytes
             FROM job_runs WHERE job_id = $1 WINDOW newest AS (ORDER BY seq DESC)) AS runs
           WHERE rank > 1 AND (rank > $3 OR bytes > $2 * 0.8))`,
        ...[jobId, maxBytes, keepLines],
      );
    },
  };
}

/** Logs a run id only once: the leader also reports a run that was forced on another gateway. */
export async function addRun(sql: Sql, jobId: string, run: { runId?: unknown }): Promise<void> {
  await sql(
    "INSERT INTO job_runs (job_id, run_id, run) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
    jobId,
    JSON.stringify(run.runId),
    JSON.stringify(run),
  );
}
