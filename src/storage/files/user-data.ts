import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { readdir, readFile, rm, stat } from "node:fs/promises";
import { basename, join, relative } from "node:path";
import type { Audience } from "../../transcript/entry.ts";
import { parseAgentId } from "../key.ts";
import { checkExportSize } from "../shared/export-limit.ts";
import { getTranscriptStem } from "../shared/file-names.ts";
import { selectUserData } from "../shared/user-data.ts";
import type { AudienceSelector, ExportedFile, UserData } from "../storage.ts";
import type { FileStorageDependencies } from "./dependencies.ts";
import { replaceFile } from "./disk.ts";
import { parseStore } from "./store/parse-store.ts";
import { listLineageFiles } from "./transcripts/lineage.ts";
import { readHeader } from "./transcripts/read-header.ts";

export interface FileUserData extends Omit<UserData, "sessions"> {
  keys: string[];
  agentIds: string[];
  audiences: Audience[];
  /** The files and directories that contain only the selected audiences' data. */
  paths: string[];
}

export async function findUserData(
  { layout, journal, rows }: FileStorageDependencies,
  selector: AudienceSelector,
): Promise<FileUserData> {
  const agentIds = await listDirectory(join(layout.stateDir, "agents"));
  const candidates: { agentId: string; path: string }[] = [];
  const headers: { key: string; audience: Audience; stem: string }[] = [];
  for (const agentId of agentIds) {
    const directory = layout.getSessionsDirectory(agentId);
    for (const name of (await listDirectory(directory)).filter(
      (name) => name.includes(".jsonl") && !name.endsWith(".lock"),
    )) {
      candidates.push({ agentId, path: join(directory, name) });
      const metadata = (await readHeader(join(directory, name)).catch(() => undefined))?.tidemark;
      if (metadata)
        headers.push({ key: metadata.sessionKey, audience: metadata.audience, stem: getTranscriptStem(name) });
    }
  }
  await journal.waitForCommit();
  const keyQuery =
    "SELECT key FROM rows UNION SELECT key FROM inputs UNION SELECT key FROM pins UNION SELECT key FROM records";
  const {
    keys,
    audiences,
    transcripts: selectedHeaders,
  } = selectUserData(selector, {
    keys: journal.all<{ key: string }>(keyQuery).map(({ key }) => key),
    audiences: journal.all<{ person: Audience }>("SELECT DISTINCT person FROM spending").map(({ person }) => person),
    transcripts: headers,
  });
  const stems = new Set(selectedHeaders.map(({ stem }) => stem));
  // Transcripts from other programs have no `tidemark` header field and are found through the rows.
  for (const key of keys) {
    const row = rows.get(key);
    const files = row ? await listLineageFiles(layout.resolveTranscriptPath(key, row), readHeader) : [];
    for (const { path, header } of files) if (!header?.tidemark) stems.add(getTranscriptStem(path));
  }
  // Backups, checkpoints and trajectories are named after their transcript.
  const prefixes = [...stems].map((stem) => stem.replace(/jsonl$/, ""));
  const transcripts = candidates.filter(({ path }) => prefixes.some((prefix) => basename(path).startsWith(prefix)));
  const audienceDirectories = agentIds
    .flatMap((agentId) =>
      audiences.map((audience) => ({ agentId, path: layout.getAudienceDirectory(agentId, audience) })),
    )
    .filter(({ path }) => existsSync(path));
  return {
    keys,
    transcripts: transcripts.map(({ agentId, path }) => createExportedFile(agentId, basename(path), path)),
    files: (await Promise.all(audienceDirectories.map(listExportedFiles))).flat(),
    agentIds,
    audiences,
    paths: [...audienceDirectories, ...transcripts].map(({ path }) => path),
  };
}

/** Deletes in an order that lets a second run find what an interrupted run left. */
export async function deleteUserData(
  { layout, journal, rows, transcripts }: FileStorageDependencies,
  userData: FileUserData,
  activeAgentIds: Pick<ReadonlySet<string>, "has">,
): Promise<void> {
  const { keys } = userData;
  for (const agentId of userData.agentIds) {
    const directory = layout.getSessionsDirectory(agentId);
    // Old copies of `sessions.json` contain the users' names and labels.
    for (const name of (await listDirectory(directory)).filter((name) => /^sessions\.json\.(damaged|bak)/.test(name))) {
      const text = await readFile(join(directory, name), "utf8");
      if (keys.some((key) => text.includes(JSON.stringify(key)))) await rm(join(directory, name));
    }
  }
  // The stores of active agents are rewritten from the journal instead.
  for (const path of userData.agentIds.filter((id) => !activeAgentIds.has(id)).map((id) => layout.getStorePath(id))) {
    const storedRows: Record<string, unknown> = existsSync(path) ? parseStore(await readFile(path, "utf8")) : {};
    const remainingRows = Object.entries(storedRows).filter(([key]) => !keys.includes(key));
    if (remainingRows.length < Object.keys(storedRows).length)
      await replaceFile(path, `${JSON.stringify(Object.fromEntries(remainingRows), null, 2)}\n`);
  }
  await journal.write(() => {
    for (const key of keys)
      for (const table of ["inputs", "pins", "records"]) journal.run(`DELETE FROM ${table} WHERE key = ?`, key);
    // Spending is anonymised instead of deleted, to preserve the agent's totals.
    for (const audience of userData.audiences)
      journal.run("UPDATE spending SET person = ? WHERE person = ?", randomUUID(), audience);
  });
  for (const path of userData.paths) {
    await rm(path, { recursive: true, force: true });
    transcripts.invalidate(path);
  }
  await journal.write(() => {
    for (const key of keys) journal.run("DELETE FROM rows WHERE key = ?", key);
    for (const agentId of new Set(keys.map(parseAgentId))) rows.recount(agentId);
  });
}

async function listExportedFiles({ agentId, path: root }: { agentId: string; path: string }): Promise<ExportedFile[]> {
  const entries = await readdir(root, { recursive: true, withFileTypes: true });
  const paths = entries.filter((entry) => entry.isFile()).map((entry) => join(entry.parentPath, entry.name));
  return paths.map((path) => createExportedFile(agentId, relative(root, path), path));
}

function createExportedFile(agentId: string, name: string, path: string): ExportedFile {
  const read = async (): Promise<string> => {
    checkExportSize((await stat(path)).size);
    return readFile(path, "utf8");
  };
  return { agentId, name, read };
}

async function listDirectory(directory: string): Promise<string[]> {
  return existsSync(directory) ? readdir(directory) : [];
}
