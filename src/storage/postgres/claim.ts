import type { Clock } from "../../platform/clock.ts";
import type { Entry, Header } from "../../transcript/entry.ts";
import { formatLine } from "../../transcript/line.ts";
import { isReduced, restoreInBatches } from "../../transcript/reduced-entry.ts";
import type { Fence } from "../fence.ts";
import { parseAgentId } from "../key.ts";
import type { SessionRow } from "../row.ts";
import { buildSuccessorName, buildTranscriptName } from "../shared/file-names.ts";
import { appendToLiveBranch } from "../shared/live-branch-cache.ts";
import { planTranscriptStart } from "../shared/transcript-start.ts";
import { applyBatchToRow, isBranchSwitch, linkEntries } from "../shared/write-batch.ts";
import type { Claim, StoredSession, TranscriptStart, WriteBatch } from "../storage.ts";
import type { Leases } from "./cluster/leases.ts";
import type { Database, Sql } from "./database.ts";
import { checkFence } from "./fencing.ts";
import { completeRuns } from "./inbox.ts";
import type { LiveBranches, PostgresBranch } from "./live-branches.ts";
import { changeRecords, savePins } from "./records.ts";
import { changeRow, readRow, removeRows } from "./rows.ts";
import {
  addTranscript,
  appendLines,
  archiveSession,
  archiveTranscripts,
  findTranscriptBySessionId,
  formatFileName,
  listLinkedTranscripts,
  openTranscript,
  TRANSCRIPT_COLUMNS,
  type TranscriptRow,
} from "./transcripts.ts";

export interface ClaimDependencies {
  database: Database;
  leases: Leases;
  branches: LiveBranches;
  clock: Clock;
}

const COPY_LOCK = "tidemark:postgres:copy-entries";

interface LoadedSession {
  row: SessionRow;
  /** Unset if a cleanup or an import left the row without a transcript. */
  branch?: PostgresBranch;
}

export async function readCurrentSession(
  sql: Sql,
  key: string,
): Promise<{ row: SessionRow; transcript?: TranscriptRow } | undefined> {
  const [result] = await sql<TranscriptRow & { row: string }>(
    `SELECT row, ${TRANSCRIPT_COLUMNS} FROM sessions LEFT JOIN transcripts AS t ON t.id = transcript WHERE md5(sessions.key) = md5($1)`,
    key,
  );
  if (!result) return undefined;
  const { row, ...transcript } = result;
  return { row: JSON.parse(row), transcript: transcript.id === null ? undefined : transcript };
}

export async function loadSession(
  { database, branches }: ClaimDependencies,
  key: string,
): Promise<LoadedSession | undefined> {
  const current = await readCurrentSession(database.query, key);
  return current && { row: current.row, branch: current.transcript && (await branches.loadBranch(current.transcript)) };
}

export function toStoredSession(session: LoadedSession | undefined): StoredSession | undefined {
  const { header, entries = [], liveBytes = 0, transcript } = session?.branch ?? {};
  return session && { row: session.row, header, entries, liveBytes, bytes: transcript?.bytes ?? 0 };
}

/** Writes one session. Each batch is one transaction that checks the claim's fencing token. */
export class PostgresClaim implements Claim {
  readonly key: string;
  readonly #dependencies: ClaimDependencies;
  readonly #fence: string;
  #session?: LoadedSession;

  constructor(key: string, fence: string, dependencies: ClaimDependencies) {
    this.key = key;
    this.#fence = fence;
    this.#dependencies = dependencies;
  }

  async load(): Promise<StoredSession | undefined> {
    this.#session = await loadSession(this.#dependencies, this.key);
    return toStoredSession(this.#session);
  }

  commit(batch: WriteBatch): Promise<StoredSession | undefined> {
    const preservedEntries = batch.start && batch.start.kind !== "fresh" ? batch.start.copiedEntries : [];
    // Restoring entries uses a second connection during the transaction, so concurrent copies could exhaust the pool.
    return preservedEntries.some(isReduced)
      ? navigator.locks.request(COPY_LOCK, () => this.#commit(batch))
      : this.#commit(batch);
  }

  async #commit(batch: WriteBatch): Promise<StoredSession | undefined> {
    const { key } = this;
    const { database, branches, clock } = this.#dependencies;
    const now = clock.now();
    const {
      row,
      transcript,
      base,
      live: liveEntries,
    } = await this.#runFenced(
      async (sql) => {
        const newSession = batch.start && (await this.#startTranscript(sql, batch.start, now));
        const base = newSession ?? this.#session?.branch;
        const preservedEntries = newSession?.preservedEntries ?? [];
        const entries = [
          ...preservedEntries,
          ...linkEntries(batch.entries ?? [], (preservedEntries.at(-1) ?? base?.entries.at(-1))?.id ?? null),
        ];
        let transcript = base?.transcript;
        let liveEntries: readonly Entry[] = base?.entries ?? [];
        let headerLines = newSession ? [{ text: JSON.stringify(newSession.header) }] : [];
        await restoreInBatches(entries, async (entryBatch) => {
          if (!transcript || headerLines.length + entryBatch.length === 0) return;
          const firstEnd = transcript.length + headerLines.length + 1;
          const newLines = entryBatch.map((entry, index) => ({
            entry,
            entryId: entry.id,
            text: formatLine(entry).trimEnd(),
            end: firstEnd + index,
          }));
          transcript = await appendLines(sql, transcript, [...headerLines, ...newLines], now);
          liveEntries = appendToLiveBranch(liveEntries, openTranscript(database.query, transcript), newLines);
          headerLines = [];
        });

        let row = newSession?.row ?? this.#session?.row;
        if (row && (newSession || batch.row)) {
          const current = await readRow(sql, key, "FOR UPDATE");
          row = await changeRow(sql, key, [current, applyBatchToRow(current, row, batch)], now, transcript?.id);
        }
        if (batch.pins) await savePins(sql, key, batch.pins);
        if (batch.records) await changeRecords(sql, batch.records);
        await completeRuns(sql, key, batch.completions ?? [], { keepInput: false });
        return { row, transcript, base, live: liveEntries };
      },
      { isDurable: !batch.recoverable, fence: batch.fence },
    );
    const isAnotherBranch = isBranchSwitch(batch.entries ?? []);
    const branch =
      base &&
      transcript &&
      (isAnotherBranch
        ? await branches.loadBranch(transcript)
        : branches.cacheBranch(transcript, base.header, liveEntries));
    this.#session = row && { row, branch };
    return toStoredSession(this.#session);
  }

  remove(options: { archive: boolean }): Promise<string[]> {
    this.#session = undefined;
    return this.#runFenced(async (sql) => {
      const transcripts = options.archive ? await listLinkedTranscripts(sql, this.key) : [];
      await removeRows(sql, [this.key]);
      await savePins(sql, this.key, []);
      return archiveTranscripts(sql, transcripts, "deleted", this.#dependencies.clock.now());
    });
  }

  release(): Promise<void> {
    return this.#dependencies.leases.release(this.key, this.#fence);
  }

  #runFenced<T>(callback: (sql: Sql) => Promise<T>, options?: { isDurable: boolean; fence?: Fence }): Promise<T> {
    const { database, leases } = this.#dependencies;
    return database.transaction(async (sql) => {
      if (options?.fence) await checkFence(sql, leases, options.fence);
      await leases.assertHeld(sql, this.key, this.#fence);
      return callback(sql);
    }, options);
  }

  /** Inserts the next transcript without lines, and archives the session that it replaces. */
  async #startTranscript(
    sql: Sql,
    start: TranscriptStart,
    now: number,
  ): Promise<{ row: SessionRow; transcript: TranscriptRow; header: Header; entries: []; preservedEntries: Entry[] }> {
    const { key } = this;
    const { sessionId, kind } = start;
    const { transcript: oldTranscript, header: oldHeader } = this.#session?.branch ?? {};
    const archiveName =
      oldTranscript && kind !== "successor" ? await archiveSession(sql, key, oldTranscript, now) : undefined;
    const resumedTranscript =
      kind === "resumed" ? findTranscriptBySessionId(await listLinkedTranscripts(sql, key), start.source) : undefined;
    const predecessor = kind === "successor" ? oldTranscript : resumedTranscript;
    if (kind === "successor") await sql("UPDATE transcripts SET is_last = false WHERE id = $1", oldTranscript?.id);
    const parent = kind === "fork" ? (await readCurrentSession(sql, start.source))?.transcript : predecessor;
    const stem = kind === "fresh" ? buildTranscriptName(key, sessionId) : buildSuccessorName(sessionId, now);
    const {
      header,
      entries: preservedEntries,
      row,
    } = planTranscriptStart(start, {
      key,
      now,
      cwd: "",
      sessionFile: stem,
      parentSession: parent && formatFileName(parent),
      previous: { row: this.#session?.row ?? (await readRow(sql, key)), header: oldHeader },
      archiveName,
    });
    const transcript = await addTranscript(sql, {
      agentId: parseAgentId(key),
      name: { stem },
      key,
      header,
      continues: predecessor?.id,
      isLinked: true,
      now,
    });
    return { row: { ...row, sessionFile: transcript.stem }, transcript, header, entries: [], preservedEntries };
  }
}
