import { LRUCache } from "lru-cache";
import { type Config, getAgent } from "../config/config.ts";
import type { Clock } from "../platform/clock.ts";
import { parseAgentId } from "../storage/key.ts";
import type { Claim, RowStore, SessionStore, StoredSession } from "../storage/storage.ts";
import { type Entry, getEntryMetadata } from "../transcript/entry.ts";
import { resolveAudience } from "./audience.ts";
import { Session, type SessionRequestOptions, type Snapshot } from "./session.ts";

export interface SessionLoaderDependencies {
  config: Config;
  storage: SessionStore & RowStore;
  clock: Clock;
  /** Returns a UUID. */
  newId(): string;
}

const MAX_CACHED_REQUEST_OPTIONS = 1000;

/** Builds writable sessions and read-only snapshots from stored data and the cached request options of each key. */
export class SessionLoader {
  readonly #dependencies: SessionLoaderDependencies;
  readonly #requestOptions = new LRUCache<string, SessionRequestOptions>({ max: MAX_CACHED_REQUEST_OPTIONS });

  constructor(dependencies: SessionLoaderDependencies) {
    this.#dependencies = dependencies;
  }

  async loadSession(claim: Claim): Promise<Session> {
    return new Session(this, this.#dependencies.clock, claim, await claim.load());
  }

  /** For a session whose transcript is unreadable. The result supports only a reset. */
  async loadWithoutTranscript(claim: Claim): Promise<Session> {
    const { storage, clock } = this.#dependencies;
    const row = await storage.getRow(claim.key);
    return new Session(this, clock, claim, row && { row, entries: [], bytes: 0, liveBytes: 0 });
  }

  /** Reads without a claim. A key that has no session gives an empty snapshot. */
  async readSnapshot(key: string): Promise<Snapshot> {
    return this.createSnapshot(key, await this.#dependencies.storage.readSession(key));
  }

  createSnapshot(key: string, storedSession?: StoredSession): Snapshot {
    const { config } = this.#dependencies;
    const requestOptions = this.#requestOptions.get(key);
    return {
      key,
      agent: getAgent(config, parseAgentId(key)),
      audience: storedSession?.header?.tidemark?.audience ?? resolveAudience(config, key),
      row: storedSession?.row ?? { sessionId: "", updatedAt: 0 },
      entries: storedSession?.entries ?? [],
      bytes: storedSession?.bytes ?? 0,
      liveBytes: storedSession?.liveBytes ?? 0,
      requestOptions:
        requestOptions && isFromLatestRun(requestOptions, storedSession?.entries) ? requestOptions : undefined,
    };
  }

  cacheRequestOptions(key: string, requestOptions: SessionRequestOptions | undefined): void {
    if (requestOptions) this.#requestOptions.set(key, requestOptions);
    else this.#requestOptions.delete(key);
  }

  /** Returns 12 hex digits. The 8 that pi uses would collide within 100,000 entries. */
  createEntryId(): string {
    return this.#dependencies.newId().slice(-12);
  }
}

/** Another gateway may have run a later turn, with request options that this process has not cached. */
function isFromLatestRun({ runId }: SessionRequestOptions, entries: readonly Entry[] = []): boolean {
  if (runId === undefined) return true;
  const lastRunEntry = entries.findLast((entry) => getEntryMetadata(entry).runs);
  return lastRunEntry !== undefined && getEntryMetadata(lastRunEntry).runs?.[0] === runId;
}
