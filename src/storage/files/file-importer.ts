import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { type Config, getAgent } from "../../config/config.ts";
import { splitIntoBatches } from "../../platform/iteration.ts";
import { parseAgentId } from "../key.ts";
import type { SessionRow } from "../row.ts";
import type { IncomingSession, SessionImporter } from "../session-importer.ts";
import { importTranscripts } from "../shared/import-transcripts.ts";
import type { FileStorageDependencies } from "./dependencies.ts";
import {
  renameWithRetry,
  replaceFile,
  statIfExists,
  syncParentDirectory,
  toStorageError,
  writeAndSyncFile,
} from "./disk.ts";
import { syncFile } from "./durability.ts";
import type { StoreFile } from "./store/store-file.ts";
import { writeImportedTranscript } from "./transcripts/write-imported.ts";

const SESSION_BATCH_SIZE = 500;
/** Well below the 256 open files that macOS allows by default. */
const MAX_CONCURRENT_SYNCS = 100;

export class FileImporter implements SessionImporter {
  readonly #config: Config;
  readonly #dependencies: FileStorageDependencies;
  readonly #stores: ReadonlyMap<string, StoreFile>;

  constructor(config: Config, dependencies: FileStorageDependencies, stores: ReadonlyMap<string, StoreFile>) {
    this.#config = config;
    this.#dependencies = dependencies;
    this.#stores = stores;
  }

  async addSessions(sessions: readonly IncomingSession[], onStored: (storedCount: number) => void): Promise<void> {
    try {
      for (const agentId of new Set(sessions.map(({ key }) => parseAgentId(key)))) await this.#ensureStore(agentId);
      let storedCount = 0;
      for (const batch of splitIntoBatches(sessions, SESSION_BATCH_SIZE)) {
        await this.#storeBatch(batch);
        storedCount += batch.length;
        onStored(storedCount);
      }
    } catch (error) {
      throw toStorageError("store the imported sessions", error);
    }
  }

  async readFile(agentId: string, path: string): Promise<Buffer | undefined> {
    const targetPath = this.#resolveWorkspacePath(agentId, path);
    return statIfExists(targetPath) && readFile(targetPath);
  }

  async addFile(agentId: string, path: string, file: { bytes: Buffer; isExecutable: boolean }): Promise<void> {
    const targetPath = this.#resolveWorkspacePath(agentId, path);
    const temporaryPath = `${targetPath}.importing`;
    try {
      if (statIfExists(targetPath)) return;
      await writeAndSyncFile(temporaryPath, file.bytes, file.isExecutable ? 0o700 : undefined);
      await renameWithRetry(temporaryPath, targetPath);
      await syncParentDirectory(targetPath);
    } catch (error) {
      throw toStorageError(`write ${targetPath}`, error);
    }
  }

  /** Syncs the transcripts before any row references them. */
  async #storeBatch(sessions: readonly IncomingSession[]): Promise<void> {
    const { layout, journal, rows, records, onChange } = this.#dependencies;
    const paths: string[] = [];
    const importedSessions = new Map<string, IncomingSession>();
    for (const session of sessions) {
      if (rows.get(session.key) || importedSessions.has(session.key)) continue;
      const row = await importTranscripts(session, (transcript) => {
        const path = writeImportedTranscript(layout, session.key, transcript);
        paths.push(path);
        return path;
      });
      importedSessions.set(session.key, { ...session, row });
    }
    for (const pathBatch of splitIntoBatches(paths, MAX_CONCURRENT_SYNCS)) await Promise.all(pathBatch.map(syncFile));
    for (const path of new Map(paths.map((path) => [dirname(path), path])).values()) await syncParentDirectory(path);
    await journal.write(() => {
      for (const { key, row, records: put } of importedSessions.values()) {
        // `updateTime` must not precede the key's tombstone.
        const updateTime = Math.max(row.updatedAt, rows.getRecord(key)?.updatedAt ?? 0);
        rows.change(key, (existingRow): SessionRow => existingRow ?? row, updateTime);
        records.apply({ put });
      }
    });
    for (const { key, audience } of importedSessions.values()) onChange(key, audience);
  }

  /** Without `sessions.json`, the next start would rebuild rows for transcripts that a crash left incomplete. */
  async #ensureStore(agentId: string): Promise<void> {
    const path = this.#dependencies.layout.getStorePath(agentId);
    await this.#stores.get(agentId)?.flush();
    if (existsSync(path)) return;
    await replaceFile(path, "{}\n");
    await this.#stores.get(agentId)?.refresh();
  }

  #resolveWorkspacePath(agentId: string, path: string): string {
    return join(getAgent(this.#config, agentId).workspace, path);
  }
}
