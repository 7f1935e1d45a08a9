import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";

/** The process that owns a state directory. Informational only: the lock is in owner-lock.ts. */
export interface Owner {
  pid: number;
  /** Set once a gateway listens. */
  url?: string;
}

function getOwnerPath(stateDir: string): string {
  return join(stateDir, "owner.json");
}

export function readOwner(stateDir: string): Owner | undefined {
  try {
    const owner: Owner = JSON.parse(readFileSync(getOwnerPath(stateDir), "utf8"));
    // Signal 0 only tests whether the process exists.
    process.kill(owner.pid, 0);
    return owner;
  } catch {
    return undefined;
  }
}

export function writeOwner(stateDir: string, url: string | undefined): void {
  const owner: Owner = { pid: process.pid, url };
  writeFileSync(getOwnerPath(stateDir), JSON.stringify(owner), { mode: 0o600 });
}

export function removeOwner(stateDir: string): void {
  if (readOwner(stateDir)?.pid === process.pid) rmSync(getOwnerPath(stateDir), { force: true });
}
