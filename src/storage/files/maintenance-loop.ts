import { setTimeout as sleep } from "node:timers/promises";
import { HOUR_MS } from "../../platform/clock.ts";
import { ClockStepFilter } from "../../platform/clock-step-filter.ts";
import { describeError } from "../../platform/error.ts";
import type { Log } from "../../platform/log.ts";
import { RUN_ID_TTL_MS } from "../input.ts";
import type { FileStorageDependencies } from "./dependencies.ts";
import type { StoreFile } from "./store/store-file.ts";

const EXPIRY_INTERVAL_MS = HOUR_MS;

/**
 * Flushes `stores` and deletes expired journal data until `closeSignal` aborts. It polls, because a directory watcher
 * would fire on every transcript append.
 */
export async function runMaintenanceLoop(
  dependencies: FileStorageDependencies,
  stores: ReadonlyMap<string, StoreFile>,
  log: Log,
  closeSignal: AbortSignal,
): Promise<void> {
  const { rows, clock } = dependencies;
  const stepFilter = new ClockStepFilter(clock);
  for (let nextExpiryTime = 0; !closeSignal.aborted;) {
    try {
      // The interval grows with the row count, so that flushing takes a constant fraction of the time.
      await sleep(Math.max(250, rows.count() / 2), undefined, { signal: closeSignal, ref: false });
      await Promise.all(stores.values().map((store) => store.flush()));
      if (clock.getMonotonicTime() < nextExpiryTime) continue;
      nextExpiryTime = clock.getMonotonicTime() + EXPIRY_INTERVAL_MS;
      await deleteExpiredData(dependencies, stepFilter.getExpiryTime(), closeSignal);
    } catch (error) {
      if (closeSignal.aborted) return;
      log.error({}, describeError(error));
      await sleep(1000, undefined, { ref: false });
    }
  }
}

async function deleteExpiredData(
  { journal, inbox, rows, records }: FileStorageDependencies,
  now: number,
  closeSignal: AbortSignal,
): Promise<void> {
  // Tombstones of deleted keys have the same TTL as run ids.
  const cutoffTime = now - RUN_ID_TTL_MS;
  const deleteBatch = (): boolean => inbox.deleteCompletedRuns(cutoffTime) || rows.deleteTombstones(cutoffTime);
  closeSignal.throwIfAborted();
  await journal.write(() => records.deleteExpired(now));
  while (!closeSignal.aborted && (await journal.write(deleteBatch)));
  if (!closeSignal.aborted) await journal.releaseFreePages();
}
