import { readdirSync, statSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { resolvePath } from "../../config/config.ts";
import { formatNameList, getFields, toRecords } from "../lenient-fields.ts";
import type { Fields, WorkspaceFile } from "../source.ts";
import type { SourceDirectory } from "../source-directory.ts";

const MAX_FILE_BYTES = 256 * 1024 * 1024;

/** Resolves `configuredPath` inside the state directory, which may be a copy from another machine. */
export function resolveStatePath(directory: SourceDirectory, configuredPath: unknown): string | undefined {
  if (typeof configuredPath !== "string") return undefined;
  const relativePath = /[\\/]\.openclaw[^\\/]*[\\/](.+)$/.exec(configuredPath)?.[1]?.replaceAll("\\", "/");
  return (
    directory.resolvePath(resolvePath(configuredPath, directory.root)) ??
    (relativePath && directory.resolvePath(relativePath))
  );
}

export function readWorkspaces(
  directory: SourceDirectory,
  settings: Fields,
  agentIds: string[],
  leftOut: string[],
): WorkspaceFile[] {
  const { list, defaults } = getFields(settings, "agents");
  const skippedPaths: string[] = [];
  const files = agentIds.flatMap((agentId, index) => {
    const agentWorkspace = toRecords(list).find(({ id }) => String(id).toLowerCase() === agentId)?.workspace;
    const configuredPath = agentWorkspace ?? (index === 0 ? getFields(defaults).workspace : undefined);
    const resolvedPath = resolveStatePath(directory, configuredPath);
    // Never use the state directory as a workspace: it contains all transcripts and the credentials.
    const root =
      (resolvedPath !== directory.root && resolvedPath) ||
      directory.resolvePath(index === 0 ? "workspace" : `workspace-${agentId}`);
    if (configuredPath && (!root || root !== resolvedPath))
      leftOut.push(
        `The workspace ${configuredPath} of the agent ${agentId}, which is not in the source. Copy it by hand.`,
      );
    return root ? [...walkWorkspace(root, "", agentId, skippedPaths)] : [];
  });
  leftOut.push(...formatNameList("In the workspace, links, node_modules and files over 256 MB", skippedPaths));
  return files;
}

function* walkWorkspace(
  root: string,
  subdirectory: string,
  agentId: string,
  skippedPaths: string[],
): Generator<WorkspaceFile> {
  for (const entry of readdirSync(join(root, subdirectory), { withFileTypes: true })) {
    const path = join(subdirectory, entry.name);
    const stats = entry.isFile() ? statSync(join(root, path)) : undefined;
    if (entry.isDirectory() && entry.name !== "node_modules") yield* walkWorkspace(root, path, agentId, skippedPaths);
    else if (!stats || stats.size > MAX_FILE_BYTES) skippedPaths.push(path);
    else {
      const isExecutable = (stats.mode & 0o100) !== 0;
      yield { agentId, path, read: async () => ({ bytes: await readFile(join(root, path)), isExecutable }) };
    }
  }
}
