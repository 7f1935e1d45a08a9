import { setTimeout as sleep } from "node:timers/promises";
import { getErrorCode } from "../platform/error.ts";
import { FileStorage, type FileStorageOptions } from "./files/file-storage.ts";
import type { Storage } from "./storage.ts";

export interface OpenStorage extends Storage {
  /** Records the gateway's `url` for CLI commands on this machine. */
  publishUrl(url: string): void;
}

export interface StorageOptions extends FileStorageOptions {
  /** How long to wait for the state directory's lock, whose owner may be a command that is about to exit. */
  lockTimeoutMs?: number;
}

/** Opens the configured back end. The Postgres code is loaded only if it is used. */
export async function openStorage({ lockTimeoutMs = 0, ...options }: StorageOptions): Promise<OpenStorage> {
  const deadline = performance.now() + lockTimeoutMs;
  for (;;) {
    try {
      return await openBackEnd(options);
    } catch (error) {
      if (getErrorCode(error) !== "state_in_use" || performance.now() >= deadline) throw error;
      await sleep(50);
    }
  }
}

async function openBackEnd(options: FileStorageOptions): Promise<OpenStorage> {
  if (options.config.storage.url === undefined || options.sessionsDir) return FileStorage.open(options);
  return (await import("./postgres/postgres-storage.ts")).PostgresStorage.open(options);
}
