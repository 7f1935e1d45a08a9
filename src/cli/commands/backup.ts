import { resolve } from "node:path";
import { readConfig } from "../../config/read-config.ts";
import { type Env, getConfigPath, resolveStateDir } from "../../config/state-dir.ts";
import { systemClock } from "../../platform/clock.ts";
import { pluralize } from "../../platform/text.ts";
import { type BackupResult, createBackup } from "../../storage/files/backup/create-backup.ts";
import { createUsageError, EXIT_CODES, ExitError } from "../exit.ts";
import { onStopSignal } from "../signals.ts";
import { printJson } from "../terminal/print.ts";

export async function runBackup(destinationPath: string, { json }: { json?: boolean }): Promise<void> {
  if (!destinationPath) throw createUsageError("The destination is empty. Specify a new directory.");
  const { env } = process;
  const [stateDir, destination] = [resolveStateDir(env), resolve(destinationPath)];
  const abortController = new AbortController();
  onStopSignal((_, signal) =>
    abortController.abort(
      new ExitError(signal === "SIGINT" ? EXIT_CODES.interrupted : EXIT_CODES.terminated, "No backup was made."),
    ),
  );
  const options = { env, signal: abortController.signal };
  // Do not validate the config here: it may reference API keys that a scheduled backup's environment lacks.
  const isInDatabase = Object(readConfig(getConfigPath(stateDir), env).settings).storage?.url !== undefined;
  const { files, bytes, external } = await (isInDatabase
    ? backUpDatabase(destination, options)
    : createBackup(stateDir, destination, options));
  if (json) return printJson({ stateDir, destination, files, bytes, external });
  console.log(
    `Backed up ${isInDatabase ? "the database" : stateDir} to ${destination}: ${pluralize(files, "file")}, ${(bytes / 1e6).toFixed(1)} MB.`,
  );
  for (const { path, copy } of external) console.log(`${path} is in it as ${copy}, where the backup's config points.`);
}

async function backUpDatabase(destination: string, options: { env: Env; signal: AbortSignal }): Promise<BackupResult> {
  const config = (await import("../../config/load-config.ts")).loadConfig(options.env);
  const { PostgresStorage } = await import("../../storage/postgres/postgres-storage.ts");
  const { exportStateDirectory } = await import("../../storage/migration/export-state-directory.ts");
  const storage = await PostgresStorage.open({ config, clock: systemClock, log: console });
  return exportStateDirectory(config, storage.database, destination, options).finally(() => storage.close());
}
