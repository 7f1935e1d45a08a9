import { DAY_MS } from "../platform/clock.ts";
import type { Audience } from "../transcript/entry.ts";
import type { Fence } from "./fence.ts";
import type { Address } from "./input.ts";
import type { SessionRow } from "./row.ts";

/** Text that is added to the model's context at the session's next turn. */
export interface Notice {
  text: string;
  /** Such as `cron "Backup"`. */
  source: string;
  at: number;
}

export const OUTBOX_TTL_MS = 7 * DAY_MS;

/** An outbox message. It is retained until a channel or client acknowledges its delivery. */
export interface OutboundMessage {
  address: Address;
  text: string;
  at: number;
}

/** The delivered part of a reply, stored so that a retry after a failure or crash does not duplicate it. */
export interface DeliveryProgress {
  address: Address;
  /** The channel's id of the message that shows the unfinished reply. */
  draft?: string;
  /** The number of chunks of the final reply that the channel has accepted. */
  parts: number;
}

export interface JobState {
  /** The schedule from which `nextRunAtMs` was computed. */
  schedule: string;
  nextRunAtMs?: number;
  /** When `nextRunAtMs` was computed. */
  scheduledAtMs?: number;
  /** How often `nextRunAtMs` was recomputed after the clock was set back. Run ids include it, as times then repeat. */
  clockEpoch?: number;
  /** A run that has started and is not yet logged. It is resumed after a crash. */
  running?: { runId: string; startedAt: number; isForced?: boolean };
  lastRunAtMs?: number;
  lastStatus?: "ok" | "error" | "skipped";
  lastError?: string;
  consecutiveErrors?: number;
  consecutiveSkipped?: number;
  lastFailureAlertAtMs?: number;
}

/** Counts the recovery attempts of a run during which the process crashed again. */
export interface RecoveryAttempts {
  tries: number;
  /** The number of `tries` made in isolation, with no other interrupted run active. */
  alone: number;
}

interface RecordValues {
  /** Keyed by run id. */
  recovery: RecoveryAttempts;
  /** A pending memory flush after a reset, keyed by the id of the session that ended. */
  flush: { row: SessionRow; audience: Audience; tries: number };
  notice: Notice;
  outbound: OutboundMessage;
  /** A pending delivery: a run whose outcome must go to the outbox, keyed by run id. */
  awaited: { address: Address };
  sending: DeliveryProgress;
  job: JobState;
  /** A run that counts against a person's quota, keyed by person id and run id. */
  scheduledRun: { startedAt: number };
  heartbeat: { lastAt: number; failures: number };
  /** An idempotency key that has been used. */
  seen: true;
  /**
   * A history prefix that a caller may resend, keyed by its hash, which is also the id of its last entry. `prompt` is
   * the hash of the caller's system prompt at that time.
   */
  point: { runId: string; prompt?: string };
  /** The session's current history prefix. A session has at most one. */
  head: { runId: string; prompt?: string };
  /** A hash of the settings with which the keys of all chats were last checked. */
  identityCheckpoint: string;
}

/** Drop it after adding rows with old timestamps, so that the next start checks the keys of all chats. */
export const IDENTITY_CHECKPOINT = { kind: "identityCheckpoint", key: "agent:main:main", id: "all" } as const;

export type RecordKind = keyof RecordValues;

/** A small value stored for a session key. A put with the same `kind`, `key` and `id` replaces it. */
export type StoredRecord<Kind extends RecordKind = RecordKind> = {
  [K in Kind]: { kind: K; key: string; id: string; value: RecordValues[K]; expiresAt?: number };
}[Kind];

/** `drop` is applied before `put`. A drop without `id` removes all records of that `kind` and `key`. */
export interface RecordChange {
  drop?: readonly { kind: RecordKind; key: string; id?: string }[];
  put?: readonly StoredRecord[];
}

export interface Records {
  /** Oldest first. */
  list<Kind extends RecordKind>(kind: Kind, key?: string): Promise<StoredRecord<Kind>[]>;
  /** Returns the most recent records with `id` under any key, newest first. */
  find<Kind extends RecordKind>(kind: Kind, id: string): Promise<StoredRecord<Kind>[]>;
  change(change: RecordChange, fence?: Fence): Promise<void>;
}

/** Record kinds that belong to one session, and are dropped when it is reset or removed. */
export const SESSION_RECORD_KINDS = ["notice", "point", "head"] as const;
