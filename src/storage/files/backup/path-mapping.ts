import { existsSync } from "node:fs";
import { basename, dirname, join, relative, sep } from "node:path";
import { resolvePath } from "../../../config/config.ts";
import type { ConfigPath } from "../../../config/edit-config.ts";
import { createConfigError, readConfig } from "../../../config/read-config.ts";
import { type Env, getConfigPath } from "../../../config/state-dir.ts";
import { isInside } from "../state-layout.ts";

/** The source and backup paths of a workspace or the job file. */
export interface PathMapping {
  setting: ConfigPath;
  path: string;
  /** Relative to the backup, with forward slashes. */
  backupPath: string;
}

interface PathSettings {
  agents?: { defaults?: { workspace?: unknown }; list?: ({ workspace?: unknown } | null)[] };
  cron?: { store?: unknown };
}

/**
 * Maps the configured data paths to paths in a backup. The rest of the config is not validated, because it may need API
 * keys that a scheduled job's environment lacks.
 */
export function resolveBackupPaths(stateDir: string, env: Env): { jobs: PathMapping; workspaces: PathMapping[] } {
  const configPath = getConfigPath(stateDir);
  const { settings, unsetVariableErrors } = readConfig(configPath, env);
  const blockingProblems = unsetVariableErrors.filter((problem) =>
    /^(agents\.[^.]+\.workspace|cron\.store):/.test(problem),
  );
  if (blockingProblems.length > 0) throw createConfigError(configPath, blockingProblems);
  const { agents, cron } = (settings ?? {}) as PathSettings;

  const externalPaths = new Map<string, string>();
  const toBackupPath = (directory: string): string => {
    if (isInside(stateDir, directory)) return relative(stateDir, directory).replaceAll(sep, "/") || ".";
    // A state directory restored from a backup may already have entries under `external/`.
    for (let sequenceNumber = externalPaths.size + 1; !externalPaths.has(directory); sequenceNumber++) {
      const name = `external/${sequenceNumber}-${basename(directory).replace(/[^\w.-]/g, "_")}`;
      if (!existsSync(join(stateDir, name)) && ![...externalPaths.values()].includes(name))
        externalPaths.set(directory, name);
    }
    return externalPaths.get(directory) as string;
  };
  const mapWorkspace = (setting: ConfigPath, configuredPath: unknown): PathMapping[] => {
    if (typeof configuredPath !== "string") return [];
    const path = resolvePath(configuredPath, stateDir);
    return [{ setting, path, backupPath: toBackupPath(path) }];
  };
  const workspaces = [
    ...mapWorkspace(["agents", "defaults", "workspace"], agents?.defaults?.workspace),
    ...(Array.isArray(agents?.list) ? agents.list : []).flatMap((agent, index) =>
      mapWorkspace(["agents", "list", index, "workspace"], agent?.workspace),
    ),
  ];
  const path = resolvePath(typeof cron?.store === "string" ? cron.store : "cron/jobs.json", stateDir);
  const backupPath = `${toBackupPath(dirname(path))}/${basename(path)}`;
  return { jobs: { setting: ["cron", "store"], path, backupPath }, workspaces };
}
