import { dirname } from "node:path";
import { buildArchiveName } from "../shared/file-names.ts";
import type { FileStorageDependencies } from "./dependencies.ts";
import { renameWithRetry, statIfExists } from "./disk.ts";

/** Archives the agent's directory under `agents/`, where erasure still finds it. Renaming it back restores it. */
export async function retireAgent(
  { layout, journal, clock }: FileStorageDependencies,
  agentId: string,
): Promise<string | undefined> {
  const directory = dirname(layout.getSessionsDirectory(agentId));
  const archivePath = statIfExists(directory) && buildArchiveName(directory, "deleted", clock.now());
  await journal.write(() => {
    for (const table of ["rows", "inputs", "pins", "records"])
      journal.run(`DELETE FROM ${table} WHERE key > ? AND key < ?`, `agent:${agentId}:`, `agent:${agentId};`);
    journal.run("DELETE FROM stores WHERE agent_id = ?", agentId);
  });
  if (archivePath) await renameWithRetry(directory, archivePath);
  return archivePath;
}
