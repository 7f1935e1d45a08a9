import { linkSync, readFileSync, rmSync, unlinkSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import type { SessionSettings } from "../../../config/session-schema.ts";
import { getErrorCode, TidemarkError } from "../../../platform/error.ts";
import type { Log } from "../../../platform/log.ts";
import { FILE_MODE, statIfExists } from "../disk.ts";

export interface LockPolicy {
  limits: SessionSettings["writeLock"];
  log: Log;
  payload: LockPayload;
  /** Aborts the wait for a lock at shutdown. */
  signal: AbortSignal;
}

interface LockHolder {
  pid?: number;
  createdAt?: string;
  starttime?: number;
}

/** A holder writes its payload right after it creates the file. */
const EMPTY_LOCK_GRACE_MS = 5000;
const POLL_INTERVAL_MS = 25;
const PROCESS_START_TIME = readProcessStartTime(process.pid);

/**
 * Runs `write` under `<transcriptPath>.lock`, which other programs also honour. `write` is synchronous, so the lock is
 * never held across an `await`, and a lock with this process's pid was left by an earlier process.
 */
export async function withWriteLock<T>(
  transcriptPath: string,
  policy: LockPolicy,
  abortSignal: AbortSignal | undefined,
  write: () => T,
): Promise<T> {
  const path = `${transcriptPath}.lock`;
  const deadline = performance.now() + policy.limits.acquireTimeoutMs;
  for (let hasWarned = false; !tryLock(path, policy.payload);) {
    const holder = readHolder(path);
    const ageMs = getLockAgeMs(path, holder);
    if (isStale(holder, ageMs, policy.limits.staleMs)) {
      rmSync(path, { force: true });
      continue;
    }
    const holderName = holder.pid ? `process ${holder.pid}` : "another program";
    if (ageMs > policy.limits.maxHoldMs && !hasWarned) {
      policy.log.warn({}, `${path} has been held by ${holderName} for ${Math.round(ageMs / 1000)} s.`);
      hasWarned = true;
    }
    if (abortSignal?.aborted) throw new TidemarkError("session_busy", `Session busy: ${holderName} holds ${path}.`);
    if (performance.now() >= deadline) {
      const timeoutDescription = `session.writeLock.acquireTimeoutMs (${policy.limits.acquireTimeoutMs} ms)`;
      throw new TidemarkError(
        "session_busy",
        `Session busy: ${holderName} held ${path} for longer than ${timeoutDescription}.`,
      );
    }
    await sleep(POLL_INTERVAL_MS, undefined, { signal: policy.signal });
  }
  try {
    return write();
  } finally {
    unlinkSync(path);
  }
}

/**
 * Creates each lock as a hard link to one prepared file. A lock then always has its payload, and a write avoids
 * creating a file, which costs about as much as the sync.
 */
export class LockPayload {
  readonly #path: string;
  #writtenAt = 0;
  #canLink = true;

  constructor(path: string) {
    this.#path = path;
  }

  /** Throws `EEXIST` if the lock is taken. */
  createLock(lockPath: string): void {
    try {
      if (this.#canLink) linkSync(this.#refreshPayloadFile(), lockPath);
    } catch (error) {
      // Some file systems have no hard links, and a sessions directory may be on another file system.
      if (!["EPERM", "EXDEV", "ENOTSUP", "ENOSYS"].includes(getErrorCode(error) ?? "")) throw error;
      this.#canLink = false;
    }
    if (!this.#canLink) writePayload(lockPath);
  }

  remove(): void {
    rmSync(this.#path, { force: true });
  }

  /** Rewrites a payload older than one second, because other programs compute a lock's age from it. */
  #refreshPayloadFile(): string {
    if (Math.abs(Date.now() - this.#writtenAt) < 1000) return this.#path;
    this.remove();
    writePayload(this.#path);
    this.#writtenAt = Date.now();
    return this.#path;
  }
}

function writePayload(path: string): void {
  const holder: LockHolder = { pid: process.pid, createdAt: new Date().toISOString(), starttime: PROCESS_START_TIME };
  writeFileSync(path, JSON.stringify(holder), { flag: "wx", mode: FILE_MODE });
}

function tryLock(path: string, payload: LockPayload): boolean {
  try {
    payload.createLock(path);
    return true;
  } catch (error) {
    if (getErrorCode(error) === "EEXIST") return false;
    throw error;
  }
}

function readHolder(path: string): LockHolder {
  try {
    return { ...JSON.parse(readFileSync(path, "utf8")) };
  } catch {
    return {};
  }
}

export function isStaleLock(path: string, staleMs: number): boolean {
  const holder = readHolder(path);
  return isStale(holder, getLockAgeMs(path, holder), staleMs);
}

function getLockAgeMs(path: string, { createdAt = "" }: LockHolder): number {
  return Date.now() - (Date.parse(createdAt) || (statIfExists(path)?.mtimeMs ?? 0));
}

function isStale({ pid, starttime }: LockHolder, ageMs: number, staleMs: number): boolean {
  if (typeof pid !== "number" || pid <= 0) return ageMs > EMPTY_LOCK_GRACE_MS;
  const isPidReused = starttime !== undefined && (readProcessStartTime(pid) ?? starttime) !== starttime;
  return pid === process.pid || !isProcessAlive(pid) || isPidReused || ageMs > staleMs;
}

function isProcessAlive(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return getErrorCode(error) === "EPERM";
  }
}

/** Reads field 22 of Linux's `/proc/<pid>/stat`, which distinguishes processes that reuse a pid. */
function readProcessStartTime(pid: number): number | undefined {
  try {
    const stat = readFileSync(`/proc/${pid}/stat`, "utf8");
    return Number(stat.slice(stat.lastIndexOf(")") + 2).split(" ")[19]);
  } catch {
    return undefined;
  }
}
