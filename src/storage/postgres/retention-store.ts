import type { Clock } from "../../platform/clock.ts";
import { forEachWithYield, splitIntoBatches } from "../../platform/iteration.ts";
import { sum } from "../../platform/record.ts";
import type {
  Inventory,
  InventorySession,
  RemovalHooks,
  RemovalPlan,
  RetentionStore,
  StoredFile,
} from "../retention.ts";
import { type Database, toColumns } from "./database.ts";
import { KEY_IN_LIST } from "./records.ts";
import { removeRows } from "./rows.ts";
import {
  archiveTranscripts,
  buildTranscriptChain,
  formatFileName,
  NAME_COLUMNS,
  type TranscriptName,
  type TranscriptRow,
} from "./transcripts.ts";

type InventoryRow = TranscriptName &
  Pick<TranscriptRow, "id" | "continues" | "bytes"> & { key: string | null; written_at: number };

const BATCH_SIZE = 250;

export class PostgresRetentionStore implements RetentionStore {
  readonly #database: Database;
  readonly #clock: Clock;
  readonly #rowByFile = new WeakMap<StoredFile, InventoryRow>();

  constructor(database: Database, clock: Clock) {
    this.#database = database;
    this.#clock = clock;
  }

  /** Lists transcripts before rows, so that the transcript of a concurrently started session is not an orphan. */
  async listInventory(agentId: string): Promise<Inventory> {
    const { query } = this.#database;
    const transcripts = await query<InventoryRow>(
      `SELECT id, ${NAME_COLUMNS}, key, continues, bytes, written_at FROM transcripts WHERE agent_id = $1`,
      agentId,
    );
    const rows = await query<{ key: string; updated_at: number; transcript: number; chat_type: string | null }>(
      `SELECT key, updated_at, transcript, substring(row FROM '"chatType":"([a-z]+)"') AS chat_type
       FROM sessions WHERE agent_id = $1 ORDER BY updated_at`,
      agentId,
    );
    const transcriptById = new Map<number, InventoryRow & { file: StoredFile }>();
    await forEachWithYield(transcripts, (row) => {
      const file: StoredFile = {
        name: formatFileName(row),
        bytes: row.bytes,
        kind: row.archive_reason ?? "transcript",
        time: row.archived_at ?? row.written_at,
        key: row.archive_reason === "reset" ? (row.key ?? undefined) : undefined,
      };
      transcriptById.set(row.id, { ...row, file });
      this.#rowByFile.set(file, row);
    });
    const orphans = new Set(transcriptById.values().map(({ file }) => file));
    const sessions: InventorySession[] = [];
    await forEachWithYield(rows, ({ key, updated_at: updatedAt, transcript, chat_type: chatType }) => {
      const files = buildTranscriptChain(transcriptById.get(transcript), (id) => transcriptById.get(id)).map(
        ({ file }) => file,
      );
      for (const file of files) orphans.delete(file);
      // The transcript was created after the listing. The placeholder keeps it from counting as missing.
      if (files.length === 0 && transcript !== null)
        files.push({ name: String(transcript), kind: "transcript", bytes: 0, time: 0 });
      sessions.push({ key, updatedAt, chatType, files });
    });
    return { agentId, bytes: sum(transcripts, ({ bytes }) => bytes), sessions, orphans: [...orphans] };
  }

  async remove(_inventory: Inventory, plan: RemovalPlan, { isBusy, onRemoved, signal }: RemovalHooks): Promise<void> {
    const database = this.#database;
    const toRows = (files: StoredFile[]): InventoryRow[] => files.flatMap((file) => this.#rowByFile.get(file) ?? []);
    for (const batch of splitIntoBatches(plan.sessions, BATCH_SIZE)) {
      signal.throwIfAborted();
      const removedItems = await database.transaction(async (sql) => {
        // Takes the sessions' claims, so that no gateway starts a turn in them during the transaction.
        const idleRows = await sql<{ key: string }>(
          `WITH idle AS (
             SELECT key FROM sessions JOIN unnest($1::text[], $2::bigint[]) AS expected (name, time) ON md5(key) = md5(name) AND updated_at = time
             WHERE NOT EXISTS (SELECT FROM inputs WHERE md5(inputs.key) = md5(sessions.key) AND input IS NOT NULL) FOR UPDATE OF sessions SKIP LOCKED),
           claimed AS (
             INSERT INTO claims SELECT md5(key), gen_random_uuid(), now() FROM idle
             ON CONFLICT (id) DO UPDATE SET fence = excluded.fence WHERE claims.until < now() RETURNING id)
           SELECT key FROM idle JOIN claimed ON id = md5(key)`,
          ...toColumns(
            batch.filter(({ session }) => !isBusy(session.key)).map(({ session }) => [session.key, session.updatedAt]),
            2,
          ),
        );
        const keys = idleRows.map(({ key }) => key);
        const items = batch.filter(({ session }) => keys.includes(session.key));
        await removeRows(sql, keys);
        await sql(
          `DELETE FROM pins WHERE ${KEY_IN_LIST}`,
          items.filter(({ keepsPins }) => !keepsPins).map(({ session }) => session.key),
        );
        await archiveTranscripts(sql, toRows(items.flatMap(({ archives }) => archives)), "deleted", this.#clock.now());
        await sql(
          "DELETE FROM transcripts WHERE id = ANY ($1)",
          toRows(items.flatMap(({ deletes }) => deletes)).map(({ id }) => id),
        );
        await sql("DELETE FROM claims WHERE id = ANY (ARRAY(SELECT md5(unnest($1::text[]))))", keys);
        return items;
      });
      for (const { session, archives, deletes } of removedItems)
        for (const name of [session.key, ...[...archives, ...deletes].map(({ name }) => name)]) onRemoved(name);
    }
    for (const batch of splitIntoBatches(toRows(plan.files), BATCH_SIZE)) {
      signal.throwIfAborted();
      // Skips a transcript from which a session has been resumed since the inventory.
      const deletedNames = await database.query<TranscriptName>(
        `DELETE FROM transcripts AS old WHERE id = ANY ($1)
         AND NOT EXISTS (SELECT FROM transcripts WHERE md5(key) = md5(old.key) AND continues = old.id AND archive_reason IS NULL AND is_linked)
         RETURNING ${NAME_COLUMNS}`,
        batch.map(({ id }) => id),
      );
      for (const name of deletedNames) onRemoved(formatFileName(name));
    }
  }
}
