import { existsSync, readdirSync, rmSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { describeError } from "../../../platform/error.ts";
import type { Log } from "../../../platform/log.ts";
import { buildArchiveName } from "../../shared/file-names.ts";
import type { FileStorageDependencies } from "../dependencies.ts";
import { statIfExists } from "../disk.ts";
import { isCorruptionError } from "../sqlite/result-codes.ts";
import type { StateLayout } from "../state-layout.ts";
import type { StoreFile } from "../store/store-file.ts";
import { Journal } from "./journal.ts";
import { rebuildJournalRows } from "./rebuild-journal-rows.ts";
import { finishSalvage, getSalvageReportPath, readSalvageReport, salvageJournal } from "./salvage-journal.ts";

const RETRY_INTERVAL_MS = 5000;

/** Opens the journal for writing. A journal too corrupt to open is salvaged first. */
export async function openJournal({ journalPath: path, stateDir }: StateLayout, now: number): Promise<Journal> {
  const quarantinePath = buildArchiveName(path, "damaged", now);
  await finishSalvage(path);
  // SQLite treats an empty file as a new database. A search index proves that a journal existed here.
  if (!statIfExists(path)?.size && existsSync(join(stateDir, "search.sqlite")))
    await salvageJournal(path, quarantinePath, "it is empty");
  try {
    return new Journal(path, { readOnly: false });
  } catch (error) {
    if (!isCorruptionError(error)) throw error;
    await salvageJournal(path, quarantinePath, error);
    return new Journal(path, { readOnly: false });
  }
}

/** Quarantined journals contain user data that cannot be erased selectively. */
export function removeQuarantinedJournals({ journalPath: path }: StateLayout): void {
  for (const name of readdirSync(dirname(path)))
    if (name.startsWith(`${basename(path)}.damaged.`)) rmSync(join(dirname(path), name));
}

/**
 * Replaces a corrupt journal while the process runs. An integrity check at startup would take time proportional to the
 * journal's size, so corruption is detected by the read or write that encounters it.
 */
export class JournalRepair {
  readonly #dependencies: FileStorageDependencies;
  readonly #stores: Map<string, StoreFile>;
  readonly #openStores: () => void;
  readonly #log: Log;
  #repairPromise?: Promise<void>;
  #retryTimer?: NodeJS.Timeout;

  constructor(dependencies: FileStorageDependencies, stores: Map<string, StoreFile>, openStores: () => void, log: Log) {
    this.#dependencies = dependencies;
    this.#stores = stores;
    this.#openStores = openStores;
    this.#log = log;
    dependencies.journal.onCorruption = () => this.#startRepair();
    try {
      openStores();
    } catch (error) {
      if (!dependencies.journal.corruptionError) throw error;
    }
    if (existsSync(getSalvageReportPath(dependencies.layout.journalPath))) this.#startRepair();
  }

  /** Runs `operation` after any pending repair, and retries it once if it fails during a repair. */
  async withRepair<T>(operation: () => T | Promise<T>): Promise<T> {
    if (this.#repairPromise) await this.#repairPromise;
    try {
      return await operation();
    } catch (error) {
      if (!this.#repairPromise) throw error;
      await this.#repairPromise;
      return operation();
    }
  }

  async close(): Promise<void> {
    this.#dependencies.journal.onCorruption = undefined;
    await this.#repairPromise;
    clearTimeout(this.#retryTimer);
  }

  #startRepair(): void {
    // Deferred, so that the repair does not run inside the failed statement.
    this.#repairPromise ??= Promise.resolve()
      .then(() => this.#repairJournal())
      .catch((error: unknown) => {
        this.#log.error({}, `Cannot repair ${this.#dependencies.layout.journalPath} yet: ${describeError(error)}`);
        this.#retryTimer = setTimeout(() => this.#startRepair(), RETRY_INTERVAL_MS).unref();
      })
      .finally(() => {
        this.#repairPromise = undefined;
      });
  }

  async #repairJournal(): Promise<void> {
    const { journal, layout, clock } = this.#dependencies;
    const isReplacing = journal.corruptionError !== undefined;
    if (isReplacing) {
      // A store write in progress must fail now, instead of continuing with the new journal, which lacks rows.
      const stores = [...this.#stores.values()];
      this.#stores.clear();
      await Promise.all(stores.map((store) => store.flush()));
      const quarantinePath = buildArchiveName(layout.journalPath, "damaged", clock.now());
      await journal.replace(() => salvageJournal(layout.journalPath, quarantinePath, journal.corruptionError));
      this.#openStores();
    }
    const report = readSalvageReport(layout.journalPath);
    if (!report) return;
    try {
      const { text, unansweredKeys } = await rebuildJournalRows(this.#dependencies, this.#stores, report);
      this.#log.error({ unanswered: unansweredKeys.slice(0, 100) }, text);
      rmSync(getSalvageReportPath(layout.journalPath));
    } catch (error) {
      // The process crashed after the report was written and before the old journal was replaced.
      if (!journal.corruptionError || isReplacing) throw error;
      await this.#repairJournal();
    }
  }
}
