import type { Agent } from "../config/config.ts";
import type { Model } from "../models/model.ts";
import type { Clock } from "../platform/clock.ts";
import type { SessionRow } from "../storage/row.ts";
import type { Claim, StoredSession, WriteBatch } from "../storage/storage.ts";
import type { Audience, Entry, EntryDraft, NewEntry } from "../transcript/entry.ts";
import type { RequestOptions } from "../transcript/setup.ts";

export interface SessionRequestOptions extends RequestOptions {
  /**
   * Set if the caller runs its own agent loop. Requests then have no agent prompt or tools, and memory is not flushed.
   */
  externalLoop?: { model?: Model };
  /** The run that supplied these options. */
  runId?: string;
}

/** A read-only view of a session at one point in time. Background work uses it without a claim. */
export interface Snapshot {
  readonly key: string;
  readonly agent: Agent;
  readonly audience: Audience;
  readonly row: SessionRow;
  readonly entries: readonly Entry[];
  readonly bytes: number;
  readonly liveBytes: number;
  /** The options of the latest API request. */
  readonly requestOptions?: SessionRequestOptions;
}

export type SessionWriteDraft = Omit<WriteBatch, "entries"> & { entries?: EntryDraft[] };

/** Implemented by `SessionLoader`. */
interface SessionFactory {
  createSnapshot(key: string, storedSession?: StoredSession): Snapshot;
  createEntryId(): string;
  cacheRequestOptions(key: string, requestOptions: SessionRequestOptions | undefined): void;
}

/** A claimed session: only its holder can write to the transcript. */
export class Session {
  readonly key: string;
  readonly #factory: SessionFactory;
  readonly #clock: Clock;
  readonly #claim: Claim;
  #storedSession: StoredSession | undefined;
  #snapshot: Snapshot;

  constructor(factory: SessionFactory, clock: Clock, claim: Claim, storedSession: StoredSession | undefined) {
    this.key = claim.key;
    this.#factory = factory;
    this.#clock = clock;
    this.#claim = claim;
    this.#storedSession = storedSession;
    this.#snapshot = factory.createSnapshot(this.key, storedSession);
  }

  /** Undefined until the key has a row. */
  get storedSession(): StoredSession | undefined {
    return this.#storedSession;
  }

  get snapshot(): Snapshot {
    return this.#snapshot;
  }

  /** Sets the options of later requests. They are also cached by key, for background work. */
  setRequestOptions(requestOptions: SessionRequestOptions | undefined): void {
    if (requestOptions === this.#snapshot.requestOptions) return;
    this.#factory.cacheRequestOptions(this.key, requestOptions);
    this.#snapshot = { ...this.#snapshot, requestOptions };
  }

  async commit({ entries, ...batch }: SessionWriteDraft): Promise<void> {
    const timestamp = new Date(this.#clock.now()).toISOString();
    const toNewEntry = (draft: EntryDraft): NewEntry => ({
      ...draft,
      id: draft.id ?? this.#factory.createEntryId(),
      timestamp,
    });
    this.#updateState(
      await this.#claim.commit({ ...batch, entries: entries?.length ? entries.map(toNewEntry) : undefined }),
    );
  }

  async remove(options: { archive: boolean }): Promise<string[]> {
    const archives = await this.#claim.remove(options);
    this.#updateState(undefined);
    return archives;
  }

  #updateState(storedSession: StoredSession | undefined): void {
    this.#storedSession = storedSession;
    this.#snapshot = {
      ...this.#factory.createSnapshot(this.key, storedSession),
      requestOptions: this.#snapshot.requestOptions,
    };
  }
}
