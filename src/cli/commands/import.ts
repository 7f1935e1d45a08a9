import { existsSync, realpathSync } from "node:fs";
import { type Config, getAgent, resolvePath } from "../../config/config.ts";
import { loadConfig } from "../../config/load-config.ts";
import { readSource } from "../../importers/read-source.ts";
import { importIntoStorage, resolveImportConfig } from "../../importers/run-import.ts";
import type { Source } from "../../importers/source.ts";
import { createInputError } from "../../platform/error.ts";
import { canonicalizeKey } from "../../sessions/key.ts";
import { resolveRealPath } from "../../storage/files/disk-directory.ts";
import { isInside, StateLayout } from "../../storage/files/state-layout.ts";
import { createUsageError } from "../exit.ts";
import { warningLog } from "../output.ts";
import { printJson } from "../terminal/print.ts";
import { describeCopy, describeImport, showProgress } from "./import-report.ts";

interface ImportOptions {
  dryRun?: boolean;
  agent?: string;
  session?: string;
  json?: boolean;
}

export async function runImport(path: string, { dryRun = false, json, ...options }: ImportOptions): Promise<void> {
  const localConfig = existsSync(new StateLayout(path).journalPath) ? loadConfig(process.env) : undefined;
  if (localConfig?.storage.url) {
    if ((options.agent ?? options.session) !== undefined)
      throw createUsageError(
        "--agent and --session do not apply to a state directory, whose sessions already have keys.",
      );
    const { copyToDatabase } = await import("../../importers/copy-to-database.ts");
    const { location, ...report } = await copyToDatabase(path, {
      config: localConfig,
      log: warningLog,
      env: process.env,
      dryRun,
    });
    if (json) return printJson({ format: "tidemark", dryRun, ...report });
    return console.log(describeCopy({ ...report, location }, dryRun));
  }
  const source = readSource(path);
  const { config, text: configText, ...configReport } = resolveImportConfig(source);
  const target = resolveImportTarget(path, source, config, options);
  const onProgress = process.stderr.isTTY ? showProgress : undefined;
  const importOptions = { config, log: warningLog, configText, dryRun, onProgress, ...target };
  const importResult = await importIntoStorage(source, importOptions).finally(() => {
    if (onProgress) process.stderr.write("\r\u001b[K");
  });
  const report = {
    format: source.format,
    dryRun,
    stateDir: config.stateDir,
    configWritten: configText !== undefined,
    ...importResult,
    toDo: [...configReport.toDo, ...importResult.toDo],
    leftOut: [...importResult.leftOut, ...configReport.leftOut],
  };
  if (json) printJson(report);
  else console.log(describeImport(report));
}

function resolveImportTarget(
  path: string,
  source: Source,
  config: Config,
  { agent, session }: ImportOptions,
): { agentId?: string; key?: string } {
  for (const writtenPath of [config.stateDir, resolvePath(config.cron.store, config.stateDir)])
    if (isInside(realpathSync.native(path), resolveRealPath(writtenPath)))
      throw createInputError(`${writtenPath} is inside the source ${path}, which an import must not modify.`);
  if (source.openclaw && (agent ?? session) !== undefined)
    throw createUsageError(
      "--agent and --session do not apply to an OpenClaw directory, whose sessions already have keys.",
    );
  if (session !== undefined && source.sessions.length > 1)
    throw createUsageError(`--session names one key, but ${path} has ${source.sessions.length} sessions.`);
  const agentId = agent && getAgent(config, agent).id;
  return { agentId, key: session && canonicalizeKey(config, session, agentId) };
}
