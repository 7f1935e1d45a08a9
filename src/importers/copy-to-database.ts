import { mkdtempDisposableSync, readdirSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import type { Config } from "../config/config.ts";
import { loadConfig } from "../config/load-config.ts";
import type { Env } from "../config/state-dir.ts";
import { systemClock } from "../platform/clock.ts";
import type { Log } from "../platform/log.ts";
import { JobFile } from "../schedule/job-file.ts";
import { createBackup } from "../storage/files/backup/create-backup.ts";
import { statIfExists } from "../storage/files/disk.ts";
import { FileStorage } from "../storage/files/file-storage.ts";
import { importStateDirectory } from "../storage/migration/import-state-directory.ts";
import { addRun } from "../storage/postgres/jobs.ts";
import { PostgresStorage } from "../storage/postgres/postgres-storage.ts";
import { IDENTITY_CHECKPOINT } from "../storage/records.ts";

export type CopyReport = Awaited<ReturnType<typeof importStateDirectory>> & { jobs: number; location: string };

/** Copies a Tidemark state directory into the database that `config` names. */
export async function copyToDatabase(
  path: string,
  { config, log, env, dryRun }: { config: Config; log: Log; env: Env; dryRun: boolean },
): Promise<CopyReport> {
  using tempDirectory = mkdtempDisposableSync(join(tmpdir(), "tidemark-import-"));
  const stateDir = join(tempDirectory.path, "state");
  // A backup is consistent even if the directory is in use, and opening it merges the latest manual edits.
  await createBackup(resolve(path), stateDir, { env });
  const sourceConfig = loadConfig({ ...env, TIDEMARK_STATE_DIR: stateDir });
  const fileStorage = await FileStorage.open({ config: sourceConfig, log, clock: systemClock });
  await fileStorage.close();

  const storage = await PostgresStorage.open({ config, log, clock: systemClock });
  try {
    const report = await importStateDirectory(sourceConfig, storage.database, { dryRun });
    if (!dryRun) await storage.records.change({ drop: [IDENTITY_CHECKPOINT] });
    return {
      ...report,
      jobs: await copyJobs(fileStorage, storage, sourceConfig, dryRun),
      location: storage.getStoreLocation(),
    };
  } finally {
    await storage.close();
  }
}

/** Returns the number of jobs copied. Unlike OpenClaw's jobs, they stay enabled. */
async function copyJobs(
  sourceStorage: FileStorage,
  targetStorage: PostgresStorage,
  config: Config,
  dryRun: boolean,
): Promise<number> {
  const targetJobFile = new JobFile(targetStorage.jobs, config);
  const { ids } = await targetJobFile.read();
  const jobs = (await new JobFile(sourceStorage.jobs, config).readRawJobs()).filter(({ id }) => !ids?.has(id));
  if (dryRun) return jobs.length;
  const runLogDirectory = join(dirname(sourceStorage.jobs.location), "runs");
  for (const jobId of (statIfExists(runLogDirectory) ? readdirSync(runLogDirectory) : []).map((name) =>
    name.replace(/\.jsonl$/, ""),
  )) {
    if (!ids?.has(jobId))
      for (const run of await sourceStorage.jobs.listRuns(jobId))
        await addRun(targetStorage.database.query, jobId, run);
  }
  if (jobs.length > 0) await targetJobFile.change((existingJobs) => [...existingJobs, ...jobs]);
  return jobs.length;
}
