import { readdirSync } from "node:fs";
import { basename, join, win32 } from "node:path";
import { getTranscriptStem } from "../../shared/file-names.ts";
import { Journal } from "../journal/journal.ts";
import { RowTable } from "../journal/row-table.ts";
import type { StateLayout } from "../state-layout.ts";
import type { FileCopier } from "./file-copier.ts";
import { listAgentIds } from "./snapshot.ts";

/**
 * Copies session files with their snapshot names and `sizes`, even if a reset or a cleanup has archived some since.
 * Returns the names of the files that were deleted.
 */
export async function copySessions(
  copier: FileCopier,
  sourceDirectory: string,
  targetDirectory: string,
  sizes: ReadonlyMap<string, number | undefined>,
): Promise<string[]> {
  copier.createDirectory(targetDirectory);
  let pendingNames = [...sizes.keys()].filter((name) => !/^sessions\.json(\.tmp)?$|\.jsonl\.lock$/.test(name));
  const deletedNames: string[] = [];
  for (
    let resolveName = (name: string): string | undefined => name;
    pendingNames.length > 0;
    resolveName = createRenameResolver(sourceDirectory, sizes)
  ) {
    const names = pendingNames;
    pendingNames = [];
    await copier.copyInBatches(names, async (name) => {
      const sourceName = resolveName(name);
      if (sourceName === undefined) deletedNames.push(name);
      else if (
        !(await copier.copy(join(sourceDirectory, sourceName), join(targetDirectory, name), {
          maxBytes: sizes.get(name),
        }))
      )
        pendingNames.push(name);
    });
  }
  return deletedNames;
}

/** Returns a function that finds a file's current name among the names absent from `originalFiles`. */
function createRenameResolver(
  directory: string,
  originalFiles: ReadonlyMap<string, unknown>,
): (name: string) => string | undefined {
  const newNames = readdirSync(directory).filter((name) => !originalFiles.has(name));
  const namesByStem = new Map(newNames.map((name) => [getTranscriptStem(name), name]));
  return (name) => namesByStem.get(getTranscriptStem(name));
}

/** Deletes from the backup the rows whose transcripts were erased while the backup ran. */
export async function deleteDanglingRows(backupLayout: StateLayout, deletedNames: ReadonlySet<string>): Promise<void> {
  const journal = new Journal(backupLayout.journalPath, { readOnly: false });
  try {
    const rows = new RowTable(journal);
    const danglingRows = listAgentIds(backupLayout)
      .flatMap((agentId) => [...rows.listSummaries(agentId)])
      .filter(({ key, sessionId, sessionFile }) =>
        deletedNames.has(
          sessionFile ? win32.basename(sessionFile) : basename(backupLayout.getNewTranscriptPath(key, sessionId)),
        ),
      );
    await journal.write(() => {
      for (const { key } of danglingRows) rows.change(key, () => undefined, Date.now());
    });
  } finally {
    await journal.close();
  }
}
