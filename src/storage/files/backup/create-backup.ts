import { existsSync, lstatSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { replaceStringValue } from "../../../config/edit-config.ts";
import { type Env, getConfigPath } from "../../../config/state-dir.ts";
import { createInputError } from "../../../platform/error.ts";
import { decodeUtf8 } from "../../../platform/text.ts";
import { statIfExists, toStorageError, writeAndSyncFile } from "../disk.ts";
import { resolveRealPath } from "../disk-directory.ts";
import { checkFormat, writeFormatFile } from "../format.ts";
import { isInside, StateLayout } from "../state-layout.ts";
import { copySessions, deleteDanglingRows } from "./copy-sessions.ts";
import { writeDirectoryAtomically } from "./destination.ts";
import { FileCopier } from "./file-copier.ts";
import { type PathMapping, resolveBackupPaths } from "./path-mapping.ts";
import { captureSnapshot, listAgentIds } from "./snapshot.ts";

export interface BackupResult {
  files: number;
  bytes: number;
  /** Each `path` outside the state directory, with the relative path of its `copy` in the backup. */
  external: { path: string; copy: string }[];
}

/** SQLite copies the journal, the index is rebuilt, and the other files describe a running process. */
const EXCLUDED_FILE_PATTERN =
  /^((journal|search)\.sqlite(-wal|-shm|-journal)?|owner\.(lock|json)|write-lock\.json.*|.*\.json\.tmp)$/;

/** Writes a crash-consistent copy of `stateDir`, which may be in use, to `destination`. */
export async function createBackup(
  stateDir: string,
  destination: string,
  { env, signal }: { env: Env; signal?: AbortSignal },
): Promise<BackupResult> {
  const layout = new StateLayout(stateDir);
  checkFormat(stateDir);
  if (!existsSync(layout.journalPath))
    throw createInputError(`${stateDir} has no journal.sqlite, so Tidemark has not used it. Check TIDEMARK_STATE_DIR.`);
  try {
    const { jobs, workspaces } = resolveBackupPaths(stateDir, env);
    const runLogs = { path: join(dirname(jobs.path), "runs"), backupPath: join(dirname(jobs.backupPath), "runs") };
    const trees = listTrees(layout, [...workspaces, runLogs]);
    const sessionsDirectories = listAgentIds(layout).map((agentId) => layout.getSessionsDirectory(agentId));

    return await writeDirectoryAtomically(
      destination,
      [...trees.values(), ...sessionsDirectories],
      async (backupDirectory) => {
        const [copier, backupLayout] = [new FileCopier(signal), new StateLayout(backupDirectory)];
        const toBackupPath = (path: string): string =>
          join(backupDirectory, path === jobs.path ? jobs.backupPath : relative(stateDir, path));
        const { directories, fileContents } = await captureSnapshot(layout, jobs.path, backupLayout.journalPath);
        for (const [path, text] of fileContents) await copier.write(toBackupPath(path), text);
        const deletedNames = await Array.fromAsync(directories, ([path, sizes]) =>
          copySessions(copier, path, toBackupPath(path), sizes),
        );
        if (deletedNames.flat().length > 0) await deleteDanglingRows(backupLayout, new Set(deletedNames.flat()));
        await copier.registerFile(backupLayout.journalPath);

        await copyTrees(copier, trees, { stateDir, backupDirectory, jobsPath: jobs.backupPath });
        await rewriteConfigPaths(getConfigPath(backupDirectory), [...workspaces, jobs]);
        writeFormatFile(backupDirectory);
        await copier.syncDirectories();
        const externalPaths = [...workspaces, jobs].filter(({ path }) => !isInside(stateDir, path));
        return {
          files: copier.fileCount,
          bytes: copier.totalBytes,
          external: externalPaths.map(({ path, backupPath }) => ({ path, copy: backupPath })),
        };
      },
    );
  } catch (error) {
    throw toStorageError(`write the backup ${destination}`, error);
  }
}

/**
 * Maps backup paths to the source trees that are copied outside the snapshot. A root that is a symbolic link, such as
 * to another disk, is followed. Other links are copied as links.
 */
function listTrees(
  layout: StateLayout,
  mappings: readonly Pick<PathMapping, "path" | "backupPath">[],
): Map<string, string> {
  const { stateDir } = layout;
  const isStateEntry = (name: string): boolean =>
    /^(agents|cron|workspace(-.+)?)$/.test(name) ||
    (!EXCLUDED_FILE_PATTERN.test(name) && statIfExists(join(stateDir, name))?.isFile() === true);
  const agentIds = existsSync(join(stateDir, "agents")) ? readdirSync(join(stateDir, "agents")) : [];
  const names = [
    ".",
    ...readdirSync(stateDir).filter(isStateEntry),
    ...agentIds.flatMap((agentId) => [join("agents", agentId), join("agents", agentId, "audiences")]),
  ];
  const allMappings = [...names.map((name) => ({ path: join(stateDir, name), backupPath: name })), ...mappings];
  return new Map(
    allMappings.filter(({ path }) => existsSync(path)).map(({ path, backupPath }) => [join(backupPath), path]),
  );
}

/** Copies each tree once, excluding nested trees and the files that come from the snapshot. */
async function copyTrees(
  copier: FileCopier,
  trees: ReadonlyMap<string, string>,
  { stateDir, backupDirectory, jobsPath }: { stateDir: string; backupDirectory: string; jobsPath: string },
): Promise<void> {
  const realStateDirectory = resolveRealPath(stateDir);
  const isExcluded = (name: string): boolean =>
    name === join(jobsPath) ||
    /^agents[\\/][^\\/]+[\\/]sessions$/.test(name) ||
    (dirname(name) === "." && EXCLUDED_FILE_PATTERN.test(name));
  // If such a link were copied, the files below it would be written outside the backup.
  const isLinkAboveTree = (name: string, path: string): boolean =>
    lstatSync(path, { throwIfNoEntry: false })?.isSymbolicLink() === true &&
    [jobsPath, ...trees.keys()].some((tree) => isInside(name, tree));
  for (const [root, path] of trees) {
    const sourceRoot = resolveRealPath(path);
    const shouldSkip = (path: string): boolean => {
      const name = join(root, relative(sourceRoot, path));
      // A workspace may contain the state directory.
      return path === realStateDirectory || trees.has(name) || isExcluded(name) || isLinkAboveTree(name, path);
    };
    if (!isExcluded(root)) await copier.copy(sourceRoot, join(backupDirectory, root), { shouldSkip });
  }
}

/** Points the backup's config at the copies, so that opening it neither needs nor changes the originals. */
export async function rewriteConfigPaths(path: string, mappings: readonly PathMapping[]): Promise<void> {
  if (!existsSync(path)) return;
  const originalText = decodeUtf8(readFileSync(path));
  const text = mappings.reduce(
    (text, { setting, backupPath }) => replaceStringValue(text, setting, backupPath),
    originalText,
  );
  if (text !== originalText) await writeAndSyncFile(path, text);
}
