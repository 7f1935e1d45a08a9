import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { type Config, parseConfig, resolvePath } from "../config/config.ts";
import { loadConfig } from "../config/load-config.ts";
import { getConfigPath, resolveStateDir } from "../config/state-dir.ts";
import { systemClock } from "../platform/clock.ts";
import { describeError, getErrorCode, TidemarkError } from "../platform/error.ts";
import type { Log } from "../platform/log.ts";
import { copyDatabase } from "../storage/files/backup/copy-database.ts";
import { replaceFile } from "../storage/files/disk.ts";
import { FileStorage } from "../storage/files/file-storage.ts";
import { StateLayout } from "../storage/files/state-layout.ts";
import { openStorage } from "../storage/open-storage.ts";
import type { ImportOptions } from "./import-source.ts";
import { type ImportResult, importSource } from "./import-source.ts";
import { removeUnresolvedValues, translateConfig } from "./openclaw/translate-config.ts";
import type { ImportChecklist, Source } from "./source.ts";

const LOCK_TIMEOUT_MS = 500;

/** Opens the storage, writes `configText` if given, and imports `source`. A dry run changes no file. */
export async function importIntoStorage(
  source: Source,
  { log, configText, ...options }: Omit<ImportOptions, "storage" | "now"> & { log: Log; configText?: string },
): Promise<ImportResult> {
  const { config, dryRun } = options;
  const storage = await (dryRun && !config.storage.url
    ? openStorageCopy(config, log)
    : openStorage({ config, log, clock: systemClock, lockTimeoutMs: LOCK_TIMEOUT_MS }));
  try {
    // Write the config first, so that an import resumed after a crash has the same agents and owners.
    if (configText && !dryRun) await replaceFile(getConfigPath(config.stateDir), configText);
    return await importSource(source, { ...options, storage, now: systemClock.now() });
  } catch (error) {
    if (!getErrorCode(error)) throw error;
    const message = `${describeError(error)}\nRun the import again to resume it.`;
    throw new TidemarkError("storage_failed", message, { cause: error });
  } finally {
    await storage.close();
  }
}

/** Returns the existing config, or else the translated source config and the `text` to write. */
export function resolveImportConfig({ openclaw, format }: Source): ImportChecklist & { config: Config; text?: string } {
  if (!openclaw) return { config: loadConfig(process.env), toDo: [], leftOut: [] };
  const stateDir = resolveStateDir(process.env);
  const path = getConfigPath(stateDir);
  const { settings, ...checklist } = translateConfig(openclaw, format);
  const text = `${JSON.stringify(settings, null, 2)}\n`;
  const existingText = existsSync(path) ? readFileSync(path, "utf8") : undefined;
  if (existingText !== undefined && existingText !== text) {
    const leftOut = [`The config, as ${path} exists. Its owners, senders and resets apply to the imported sessions.`];
    return { config: loadConfig(process.env), toDo: [], leftOut };
  }
  const config = parseConfig(removeUnresolvedValues(settings), stateDir, "the config translated from openclaw.json");
  return { config, text: existingText === undefined ? text : undefined, ...checklist };
}

/** Opens a temporary copy for a dry run, because even a read-only open creates files in the state directory. */
function openStorageCopy(config: Config, log: Log): Promise<FileStorage> {
  const stateDir = mkdtempSync(join(tmpdir(), "tidemark-import-"));
  process.once("exit", () => rmSync(stateDir, { recursive: true, force: true }));
  const { journalPath } = new StateLayout(config.stateDir);
  const readOnly = existsSync(journalPath);
  if (readOnly) copyDatabase(journalPath, new StateLayout(stateDir).journalPath);
  const cron = { ...config.cron, store: resolvePath(config.cron.store, config.stateDir) };
  return FileStorage.open({ config: { ...config, stateDir, cron }, log, clock: systemClock, readOnly });
}
