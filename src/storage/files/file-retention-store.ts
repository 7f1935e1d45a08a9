import { renameSync } from "node:fs";
import { unlink } from "node:fs/promises";
import { getErrorCode, TidemarkError } from "../../platform/error.ts";
import { forEachWithYield, splitIntoBatches } from "../../platform/iteration.ts";
import type { Inventory, RemovalHooks, RemovalPlan, RetentionStore, StoredFile } from "../retention.ts";
import { buildArchiveName, getTranscriptStem } from "../shared/file-names.ts";
import type { FileStorageDependencies } from "./dependencies.ts";
import { savePins } from "./journal/pin-table.ts";
import { type ArchiveKeys, listInventory } from "./list-inventory.ts";
import type { FileSearch } from "./search/file-search.ts";
import type { StoreFile } from "./store/store-file.ts";

const ROW_BATCH_SIZE = 250;
/** Deletion can be slow, so it runs in the thread pool, which it shares with turns. */
const MAX_CONCURRENT_DELETES = 2;

export class FileRetentionStore implements RetentionStore {
  readonly #dependencies: FileStorageDependencies;
  readonly #stores: ReadonlyMap<string, StoreFile>;
  readonly #search: FileSearch;
  readonly #archiveKeys = new Map<string, ArchiveKeys>();
  /** The store's external edit count at the start of each inventory. */
  readonly #editCounts = new WeakMap<Inventory, number | undefined>();

  constructor(dependencies: FileStorageDependencies, stores: ReadonlyMap<string, StoreFile>, search: FileSearch) {
    this.#dependencies = dependencies;
    this.#stores = stores;
    this.#search = search;
  }

  async listInventory(agentId: string, signal?: AbortSignal): Promise<Inventory> {
    const editCount = await this.#loadEditCount(agentId);
    const archiveKeys = this.#archiveKeys.getOrInsert(agentId, new Map());
    const inventory = await listInventory(this.#dependencies, agentId, archiveKeys, signal);
    this.#editCounts.set(inventory, editCount);
    return inventory;
  }

  async remove(inventory: Inventory, removal: RemovalPlan, watcher: RemovalHooks): Promise<void> {
    const { agentId } = inventory;
    const { layout, journal, clock, transcripts } = this.#dependencies;
    if ((await this.#loadEditCount(agentId)) !== this.#editCounts.get(inventory))
      throw new TidemarkError("session_busy", "sessions.json was edited during the cleanup. Run it again.");
    const { removedSessions, retainedFiles } = await this.#removeRows(agentId, removal.sessions, watcher);
    if (removedSessions.length > 0) await this.#stores.get(agentId)?.rewrite();

    const directory = layout.getSessionsDirectory(agentId);
    const suffix = buildArchiveName("", "deleted", clock.now());
    const filesToDelete = [...removal.files];
    const reportRemoval = (file: StoredFile): void => {
      transcripts.invalidate(`${directory}/${file.name}`);
      watcher.onRemoved(file.name);
      watcher.signal.throwIfAborted();
    };
    await forEachWithYield(removedSessions, (sessionRemoval) => {
      filesToDelete.push(...sessionRemoval.deletes.filter((file) => !retainedFiles.has(file)));
      for (const file of sessionRemoval.archives.filter((file) => !retainedFiles.has(file))) {
        try {
          renameSync(`${directory}/${file.name}`, `${directory}/${getTranscriptStem(file.name)}${suffix}`);
        } catch (error) {
          ignoreMissingFile(error);
        }
        reportRemoval(file);
      }
    });
    for (const files of splitIntoBatches(filesToDelete, MAX_CONCURRENT_DELETES)) {
      await Promise.all(files.map((file) => unlink(`${directory}/${file.name}`).catch(ignoreMissingFile)));
      for (const file of files) reportRemoval(file);
    }
    await this.#search.dropFiles(
      removal.files.filter(({ kind }) => kind === "reset").map(({ name }) => getTranscriptStem(name)),
    );
    await journal.releaseFreePages();
  }

  async #removeRows(
    agentId: string,
    sessionRemovals: RemovalPlan["sessions"],
    watcher: RemovalHooks,
  ): Promise<{ removedSessions: RemovalPlan["sessions"]; retainedFiles: Set<StoredFile> }> {
    const { journal, rows, inbox, records, clock } = this.#dependencies;
    const removedSessions: RemovalPlan["sessions"] = [];
    const retainedFiles = new Set<StoredFile>();
    for (const batch of splitIntoBatches(sessionRemovals, ROW_BATCH_SIZE)) {
      watcher.signal.throwIfAborted();
      const removedKeys = await journal.write(() => {
        const keysWithInput = new Set(inbox.listKeys());
        const idleSessions = batch.filter(({ session: { key } }) => !keysWithInput.has(key) && !watcher.isBusy(key));
        const keys = rows.removeUnchanged(
          agentId,
          idleSessions.map(({ session }) => session),
          clock.now(),
        );
        for (const { session, keepsPins } of idleSessions)
          if (!keepsPins && keys.has(session.key)) savePins(journal, session.key, []);
        records.deleteSessionRecords([...keys]);
        return keys;
      });
      for (const sessionRemoval of batch) {
        const { key, files } = sessionRemoval.session;
        if (!removedKeys.has(key)) for (const file of files) retainedFiles.add(file);
        else {
          removedSessions.push(sessionRemoval);
          watcher.onRemoved(key);
        }
      }
    }
    if (removedSessions.length > 0) this.#search.scheduleReconcile();
    return { removedSessions, retainedFiles };
  }

  async #loadEditCount(agentId: string): Promise<number | undefined> {
    await this.#stores.get(agentId)?.refresh();
    return this.#stores.get(agentId)?.editCount;
  }
}

/** A reset may have archived the file since it was listed. */
function ignoreMissingFile(error: unknown): void {
  if (getErrorCode(error) !== "ENOENT") throw error;
}
