import type { MaintenanceSettings } from "../config/housekeeping-schema.ts";
import { forEachWithYield } from "../platform/iteration.ts";
import { isRunKey, isSystemKey, parseKey } from "../sessions/key.ts";
import type { Inventory, InventorySession, RemovalPlan, StoredFile } from "../storage/retention.ts";

export type RemovalReason = "retention" | "missing" | "pruned" | "capped" | "disk";

export interface CleanupPolicy extends MaintenanceSettings {
  now: number;
  /** `cron.sessionRetention` */
  runRetention: number | false;
  /** How many rows may exceed `maxEntries` before the store is capped. */
  tolerance: number;
  fixMissing: boolean;
  /** True for main sessions, running sessions and the request's `activeKey`. */
  isProtected(key: string): boolean;
  /** Returns whether `key` belongs to an existing job. */
  hasJob(key: string): boolean;
}

export interface CleanupPlan {
  sessions: (RemovalPlan["sessions"][number] & { reason: RemovalReason })[];
  files: { file: StoredFile; reason: RemovalReason }[];
  bytesAfter: number;
  /** One message for each limit that cannot be met. */
  unmetLimits: string[];
}

/** A transcript is created before its row, so a new one is not yet an orphan. */
const ORPHAN_GRACE_MS = 5 * 60_000;

export function getHighWaterBytes({
  maxDiskBytes = Number.POSITIVE_INFINITY,
  highWaterBytes,
}: MaintenanceSettings): number {
  return Math.min(maxDiskBytes, highWaterBytes ?? Math.floor(maxDiskBytes * 0.8));
}

/** Computes the removals for `policy`. Warnings, dry runs and real runs all use this plan. */
export async function planCleanup(inventory: Inventory, policy: CleanupPolicy): Promise<CleanupPlan> {
  const builder = new PlanBuilder(inventory);
  const { now, pruneAfter, runRetention, maxEntries, resetArchiveRetention = pruneAfter } = policy;
  const isOlderThan = (time: number, maxAgeMs: number | false): boolean => maxAgeMs !== false && time < now - maxAgeMs;
  const [systemSessions, userSessions]: [InventorySession[], InventorySession[]] = [[], []];
  await forEachWithYield(inventory.sessions, (session) => builder.addReferences(session));
  await forEachWithYield(inventory.sessions, (session) => {
    const { key, updatedAt, files } = session;
    if (policy.isProtected(key)) return;
    const isSystemSession = isSystemKey(key);
    if (isRunKey(key) && !policy.hasJob(key) && isOlderThan(updatedAt, runRetention))
      builder.removeSession(session, "retention");
    else if (policy.fixMissing && files.length === 0) builder.removeSession(session, "missing");
    else if (!isSystemSession && isShared(session)) return;
    else if (isOlderThan(updatedAt, pruneAfter)) builder.removeSession(session, "pruned");
    else (isSystemSession ? systemSessions : userSessions).push(session);
  });

  const removableSessions = systemSessions.concat(userSessions);
  const excessCount = inventory.sessions.length - builder.plan.sessions.length - maxEntries;
  if (excessCount > policy.tolerance) {
    if (excessCount > removableSessions.length)
      builder.plan.unmetLimits.push(
        `maxEntries is ${maxEntries}, but ${maxEntries + excessCount - removableSessions.length} sessions are protected.`,
      );
    await forEachWithYield(removableSessions.splice(0, excessCount), (session) =>
      builder.removeSession(session, "capped"),
    );
  }

  const removableFiles: StoredFile[] = [];
  await forEachWithYield(inventory.orphans, (file) => {
    const { kind, time, key } = file;
    if (key && isRunKey(key) && isOlderThan(time, runRetention)) builder.deleteFile(file, "retention");
    else if (kind === "transcript" && !isOlderThan(time, ORPHAN_GRACE_MS)) return;
    else if (isOlderThan(time, kind === "reset" ? resetArchiveRetention : pruneAfter))
      builder.deleteFile(file, "pruned");
    else removableFiles.push(file);
  });
  if (builder.plan.bytesAfter > (policy.maxDiskBytes ?? Number.POSITIVE_INFINITY))
    await enforceDiskBudget(builder, removableFiles, removableSessions, getHighWaterBytes(policy));
  return builder.plan;
}

/** Deletes archives and orphans (oldest first), then the files that the plan would archive, then more sessions. */
async function enforceDiskBudget(
  builder: PlanBuilder,
  removableFiles: StoredFile[],
  removableSessions: InventorySession[],
  targetBytes: number,
): Promise<void> {
  const { plan } = builder;
  const freeUntilTarget = <T>(items: T[], freeItem: (item: T) => void): Promise<void> =>
    forEachWithYield(items, (item) => plan.bytesAfter > targetBytes && freeItem(item));
  await freeUntilTarget(
    removableFiles.sort((a, b) => a.time - b.time),
    (file) => builder.deleteFile(file, "disk"),
  );
  await freeUntilTarget(plan.sessions, (item) => builder.skipArchive(item));
  await freeUntilTarget(removableSessions, (session) => builder.removeSession(session, "disk"));
  if (plan.bytesAfter > targetBytes)
    plan.unmetLimits.push(
      `The sessions directory must shrink to ${targetBytes} bytes, but ${plan.bytesAfter} bytes are protected or not managed by Tidemark.`,
    );
}

/** Group, channel and thread sessions have several users, so they are protected. A recovered session may be one. */
function isShared({ key, chatType }: InventorySession): boolean {
  const { kind, isThread } = parseKey(key);
  return (
    /^agent:[^:]+:(global$|recovered:)/.test(key) ||
    isThread ||
    kind === "group" ||
    kind === "channel" ||
    (chatType ?? "direct") !== "direct"
  );
}

class PlanBuilder {
  readonly plan: CleanupPlan;
  /** The number of remaining rows that reference each file. */
  readonly #referenceCounts = new Map<StoredFile, number>();

  constructor({ bytes }: Inventory) {
    this.plan = { sessions: [], files: [], bytesAfter: bytes, unmetLimits: [] };
  }

  addReferences({ files }: InventorySession, delta = 1): void {
    for (const file of files) this.#referenceCounts.set(file, (this.#referenceCounts.get(file) ?? 0) + delta);
  }

  removeSession(session: InventorySession, reason: RemovalReason): void {
    this.addReferences(session, -1);
    const unreferencedFiles = session.files.filter((file) => this.#referenceCounts.get(file) === 0);
    const isArchived = reason === "pruned" || reason === "capped";
    const archives = unreferencedFiles.filter(({ kind }) => isArchived && kind !== "sidecar");
    const deletes = unreferencedFiles.filter((file) => !archives.includes(file));
    for (const { bytes } of deletes) this.plan.bytesAfter -= bytes;
    this.plan.sessions.push({ session, reason, archives, deletes, keepsPins: !isSystemKey(session.key) });
  }

  skipArchive({ archives, deletes }: CleanupPlan["sessions"][number]): void {
    for (const { bytes } of archives) this.plan.bytesAfter -= bytes;
    deletes.push(...archives.splice(0));
  }

  deleteFile(file: StoredFile, reason: RemovalReason): void {
    this.plan.bytesAfter -= file.bytes;
    this.plan.files.push({ file, reason });
  }
}
