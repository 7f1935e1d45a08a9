import { lstatSync } from "node:fs";
import { opendir, readFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { forEachWithYield } from "../../platform/iteration.ts";
import type { Inventory, InventorySession, StoredFile } from "../retention.ts";
import { parseArchiveName } from "../shared/file-names.ts";
import type { FileStorageDependencies } from "./dependencies.ts";
import { statIfExists } from "./disk.ts";
import type { RowSummary } from "./journal/row-table.ts";
import { walkSessionFiles, walkSessions } from "./transcripts/lineage.ts";
import { readHeader } from "./transcripts/read-header.ts";

const SIDECAR_PATTERN = /\.checkpoint\.[\da-f-]{36}\.jsonl$|\.trajectory(\.jsonl|-path\.json)$|\.jsonl\.bak-\d+-\d+$/;
const SUCCESSOR_PATTERN = /^\d{4}-\d\d-\d\dT[\d-]+Z_/;

/** Cache of the session key by archive name. Archives are immutable, so each header is read once. */
export type ArchiveKeys = Map<string, string | undefined>;

/** Lists files before rows, so that the file of a session that starts during the scan is not seen as an orphan. */
export async function listInventory(
  dependencies: FileStorageDependencies,
  agentId: string,
  archiveKeys: ArchiveKeys,
  signal?: AbortSignal,
): Promise<Inventory> {
  const directory = dependencies.layout.getSessionsDirectory(agentId);
  const { files, bytes, quarantinedSessionIds } = await scanDirectory(directory);
  const hasSidecars = files.values().some(({ kind }) => kind === "sidecar");
  const referencedFiles = new Set<StoredFile>();
  const sessions = new Map<string, InventorySession>();
  const addSession = ({ key, updatedAt, chatType, checkpoints }: RowSummary, transcriptNames: string[]): void => {
    const names = hasSidecars ? addSidecarNames(transcriptNames, checkpoints) : transcriptNames;
    const sessionFiles = names.map((name) => files.get(name)).filter((file) => file !== undefined);
    for (const file of sessionFiles) referencedFiles.add(file);
    // A row that is updated during the scan is visited twice.
    sessions.delete(key);
    sessions.set(key, { key, updatedAt, chatType, files: sessionFiles });
  };
  await forEachWithYield(dependencies.rows.listSummaries(agentId), (summary) => {
    signal?.throwIfAborted();
    const { key, sessionId, sessionFile } = summary;
    const name = basename(sessionFile ?? `${sessionId}.jsonl`);
    if (files.has(name) && !SUCCESSOR_PATTERN.test(name) && (!sessionFile || sessionFile === `${directory}/${name}`))
      return addSession(summary, [name]);
    const path = dependencies.layout.resolveTranscriptPath(key, { sessionId, sessionFile: sessionFile ?? undefined });
    if (!statIfExists(path)) return addSession(summary, []);
    return Array.fromAsync(walkSessionFiles(path, readHeader), (file) => basename(file.path)).then((names) => {
      // The file is newer than the listing or is in another directory, so it is not missing.
      if (!files.has(basename(path)))
        files.set(basename(path), { name: basename(path), kind: "transcript", bytes: 0, time: 0 });
      addSession(summary, names);
    });
  });

  const orphanFiles: StoredFile[] = [];
  const cachedArchiveKeys = new Map(archiveKeys);
  archiveKeys.clear();
  await forEachWithYield(files.values(), (file) => (referencedFiles.has(file) ? undefined : classifyFile(file)));
  return { agentId, bytes, sessions: [...sessions.values()], orphans: orphanFiles };

  async function classifyFile(file: StoredFile): Promise<void> {
    signal?.throwIfAborted();
    const { name, kind } = file;
    const needsHeader = kind === "transcript" || (kind === "reset" && !cachedArchiveKeys.has(name));
    const header = needsHeader ? await readHeader(join(directory, name)).catch(() => undefined) : undefined;
    // A .jsonl file without a header is not a transcript.
    if (kind === "transcript" && !header) return;
    // The transcript's row may be in a corrupt copy of the store.
    if (kind === "transcript" && quarantinedSessionIds.has(header?.id)) return;
    if (kind === "transcript") file.time = Math.max(file.time, Date.parse(header?.timestamp ?? "") || 0);
    if (kind === "reset") {
      file.key = cachedArchiveKeys.get(name) ?? header?.tidemark?.sessionKey;
      archiveKeys.set(name, file.key);
    }
    const key = kind === "transcript" ? header?.tidemark?.sessionKey : undefined;
    // A turn creates its transcript before its row, and file age is unreliable after a clock jump.
    if (key !== undefined && dependencies.inbox.listPending(key).length > 0) return;
    const time = key === undefined ? undefined : await findResetTime(dependencies, key, name);
    if (time !== undefined) Object.assign(file, { kind: "reset", key, time });
    orphanFiles.push(file);
  }
}

/** Returns when a reset ended the session of transcript `name`. A crash can prevent the rename that follows. */
async function findResetTime(
  { rows, layout }: FileStorageDependencies,
  key: string,
  name: string,
): Promise<number | undefined> {
  const row = rows.get(key);
  let nextStartTime = row?.updatedAt;
  for await (const session of row ? walkSessions(layout.resolveTranscriptPath(key, row), readHeader) : []) {
    for await (const file of walkSessionFiles(session.path, readHeader))
      if (basename(file.path) === name) return nextStartTime;
    nextStartTime = Date.parse(session.header?.timestamp ?? "") || nextStartTime;
  }
  return undefined;
}

/** A checkpoint belongs to a session only while the session's row references it. */
function addSidecarNames(transcriptNames: readonly string[], checkpoints: string | null): string[] {
  const stems = transcriptNames.map((name) => name.slice(0, name.lastIndexOf(".jsonl")));
  const trajectories = stems.flatMap((stem) => [`${stem}.trajectory.jsonl`, `${stem}.trajectory-path.json`]);
  return [
    ...new Set([...transcriptNames, ...trajectories, ...(checkpoints?.match(/(?<![\w.%-])[\w.%-]+\.jsonl/g) ?? [])]),
  ];
}

/** `quarantinedSessionIds` contains the session ids in corrupt copies of `sessions.json`. */
async function scanDirectory(
  directory: string,
): Promise<{ files: Map<string, StoredFile>; bytes: number; quarantinedSessionIds: Set<string | undefined> }> {
  const quarantinedSessionIds = new Set<string | undefined>();
  const files = new Map<string, StoredFile>();
  let bytes = 0;
  for await (const { name } of statIfExists(directory) ? await opendir(directory, { bufferSize: 96 }) : []) {
    const stats = lstatSync(`${directory}/${name}`, { throwIfNoEntry: false });
    if (!stats?.isFile()) continue;
    bytes += stats.size;
    if (name.startsWith("sessions.json.damaged."))
      for (const [, id] of (await readFile(join(directory, name), "utf8")).matchAll(/sessionId\W+([\w.-]+)/g))
        quarantinedSessionIds.add(id);
    const archive = parseArchiveName(name);
    const kind = archive?.kind ?? (SIDECAR_PATTERN.test(name) ? "sidecar" : name.endsWith(".jsonl") && "transcript");
    const time = archive?.time ?? stats.mtimeMs;
    if (kind) files.set(name, { name, kind, bytes: stats.size, time });
  }
  return { files, bytes, quarantinedSessionIds };
}
