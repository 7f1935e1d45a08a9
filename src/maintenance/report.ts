import type { MaintenanceSettings } from "../config/housekeeping-schema.ts";
import { forEachWithYield } from "../platform/iteration.ts";
import type { Inventory } from "../storage/retention.ts";
import { type CleanupPlan, getHighWaterBytes, type RemovalReason } from "./plan-cleanup.ts";

export interface RemovalRecord {
  action: "removed" | "archived" | "deleted";
  /** The session key if `action` is "removed", and otherwise the file name. */
  name: string;
  reason: RemovalReason;
}

/** The counts are named as in OpenClaw. */
export interface CleanupReport extends Record<"missing" | "pruned" | "capped" | "expiredRuns", number> {
  beforeCount: number;
  afterCount: number;
  /** The size of the sessions directory. */
  bytesBefore: number;
  bytesAfter: number;
  archivedFiles: number;
  deletedFiles: number;
  diskBudget: null | {
    totalBytesBefore: number;
    totalBytesAfter: number;
    removedFiles: number;
    removedEntries: number;
    freedBytes: number;
    maxBytes: number;
    highWaterBytes: number;
    overBudget: boolean;
  };
  wouldMutate: boolean;
  unmet: string[];
  removals: RemovalRecord[];
}

export async function listRemovals(plan: CleanupPlan): Promise<RemovalRecord[]> {
  const removals: RemovalRecord[] = [];
  await forEachWithYield(plan.sessions, ({ session, reason, archives, deletes }) => {
    removals.push({ action: "removed", name: session.key, reason });
    for (const { name } of archives) removals.push({ action: "archived", name, reason });
    for (const { name } of deletes) removals.push({ action: "deleted", name, reason });
  });
  await forEachWithYield(plan.files, ({ file, reason }) =>
    removals.push({ action: "deleted", name: file.name, reason }),
  );
  return removals;
}

export function buildCleanupReport(
  inventory: Inventory,
  plan: CleanupPlan,
  removals: RemovalRecord[],
  settings: MaintenanceSettings,
): CleanupReport {
  const sessionCounts = { retention: 0, missing: 0, pruned: 0, capped: 0, disk: 0 };
  const actionCounts = { removed: 0, archived: 0, deleted: 0 };
  let diskBudgetFileCount = 0;
  for (const { action, reason } of removals) {
    actionCounts[action]++;
    if (action === "removed") sessionCounts[reason]++;
    else if (reason === "disk") diskBudgetFileCount++;
  }
  const { maxDiskBytes: maxBytes } = settings;
  const { missing, pruned, capped } = sessionCounts;
  const freedBytes = inventory.bytes - plan.bytesAfter;
  return {
    beforeCount: inventory.sessions.length,
    afterCount: inventory.sessions.length - actionCounts.removed,
    ...{ missing, pruned, capped, expiredRuns: sessionCounts.retention },
    bytesBefore: inventory.bytes,
    bytesAfter: plan.bytesAfter,
    archivedFiles: actionCounts.archived,
    deletedFiles: actionCounts.deleted,
    diskBudget:
      maxBytes === undefined
        ? null
        : {
            ...{ totalBytesBefore: inventory.bytes, totalBytesAfter: plan.bytesAfter, freedBytes },
            ...{ removedFiles: diskBudgetFileCount, removedEntries: sessionCounts.disk },
            ...{ maxBytes, highWaterBytes: getHighWaterBytes(settings), overBudget: inventory.bytes > maxBytes },
          },
    wouldMutate: removals.length > 0,
    unmet: plan.unmetLimits,
    removals,
  };
}
