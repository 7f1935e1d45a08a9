import { open } from "node:fs/promises";
import type { SQLInputValue } from "node:sqlite";
import type { Audience } from "../../../transcript/entry.ts";
import { parseLine, toEntry } from "../../../transcript/line.ts";
import { type SearchRole, toSearchableText } from "../../../transcript/searchable.ts";
import type { Corpus, Passage, PassageFilter, PassageSource, SearchScope } from "../../search.ts";
import { MAX_MATCHES, STREAM_SIZE } from "../../shared/passages.ts";
import { buildWhereClause, type SqliteConnection } from "../sqlite/connection.ts";

export interface CorpusSources {
  readNote(agentId: string, audience: Audience, path: string): Promise<string | undefined>;
  /** Called when a transcript has changed since it was indexed. */
  onStale(key: string): void;
}

interface PassageLocation extends Pick<PassageSource, "key" | "sessionId" | "entryId" | "start" | "end" | "time"> {
  role: SearchRole;
  agentId: string;
  audience: Audience;
  path: string;
  offset: number;
  bytes: number;
  position: number;
}

/** Up to this many streams are queried one range at a time. More are filtered in a single scan. */
const MAX_RANGE_QUERIES = 24;
const JSON_VALUES_SQL = "(SELECT value FROM json_each(?))";

/** The streams of one scope. Every statement is confined to their row ids. */
export class IndexCorpus implements Corpus {
  isComplete = true;
  readonly size: number;
  readonly #connection: SqliteConnection;
  readonly #sources: CorpusSources;
  readonly #streams: Set<number>;

  constructor(
    connection: SqliteConnection,
    { agentId, audience, keys, excludeNotes }: SearchScope,
    sources: CorpusSources,
  ) {
    const { where, values } = buildWhereClause("size > 0", {
      [`key IN ${JSON_VALUES_SQL}`]: keys && JSON.stringify(keys),
      "audience = ?": audience,
      "agent_id = ?": agentId,
      "is_notes = ?": keys || excludeNotes ? 0 : undefined,
    });
    const query = `SELECT json_group_array(id) AS ids, total(size) AS size FROM (SELECT * FROM streams WHERE ${where} ORDER BY id)`;
    const totals = connection.get<{ ids: string; size: number }>(query, ...values);
    this.#connection = connection;
    this.#sources = sources;
    this.#streams = new Set(JSON.parse(totals?.ids ?? "[]"));
    this.size = totals?.size ?? 0;
  }

  async matchPhrase(terms: readonly string[], { isPrefix }: { isPrefix?: boolean }): Promise<number[]> {
    // Terms are letters and digits, so inside quotes none can be read as syntax.
    const phrase = `"${terms.join(" ")}"${isPrefix ? "*" : ""}`;
    const streams = [...this.#streams];
    const queryStreamRange = (
      firstStream = 0,
      lastStream = 0,
      streamFilter = "",
      ...filterValues: string[]
    ): number[] => {
      const matchSql = `SELECT rowid FROM terms(?) WHERE rowid >= ? AND rowid < ? ${streamFilter} ORDER BY rowid DESC LIMIT ${MAX_MATCHES}`;
      const bounds = [firstStream, lastStream + 1].map((stream) => BigInt(stream * STREAM_SIZE));
      return this.#queryIds(
        `SELECT json_group_array(rowid) AS ids FROM (${matchSql})`,
        phrase,
        ...bounds,
        ...filterValues,
      ).reverse();
    };
    if (streams.length <= MAX_RANGE_QUERIES) return streams.flatMap((stream) => queryStreamRange(stream, stream));
    return queryStreamRange(
      streams[0],
      streams.at(-1),
      `AND rowid / ${STREAM_SIZE} IN ${JSON_VALUES_SQL}`,
      JSON.stringify(streams),
    );
  }

  async filter(ids: readonly number[], { roles, since, until }: PassageFilter): Promise<number[]> {
    const sql = `SELECT json_group_array(id) AS ids FROM passages WHERE id IN (SELECT value FROM json_each(?1))
      AND time >= coalesce(?2, time) AND time <= coalesce(?3, time) AND (?4 IS NULL OR instr(?4, role))`;
    return this.#queryIds(sql, this.#serializeIdsInScope(ids), since ?? null, until ?? null, roles?.join() ?? null);
  }

  async getPassages(ids: readonly number[]): Promise<Passage[]> {
    return this.#connection.all(
      `SELECT id, role, time, length, speaker, sitting FROM passages WHERE id IN ${JSON_VALUES_SQL}`,
      this.#serializeIdsInScope(ids),
    );
  }

  async findFirstPassageId(entryId: string): Promise<number | undefined> {
    const sql = `SELECT min(id) AS id FROM passages WHERE entry_id = ? AND id / ${STREAM_SIZE} IN ${JSON_VALUES_SQL} GROUP BY file ORDER BY time DESC`;
    return this.#connection.get<{ id: number }>(sql, entryId, JSON.stringify([...this.#streams]))?.id;
  }

  async readSource(id: number): Promise<PassageSource | undefined> {
    const location = this.#connection.get<PassageLocation>(
      `SELECT key, agent_id AS agentId, audience, session_id AS sessionId, path, entry_id AS entryId,
        p.offset, bytes, p.position, start, end, role, time
        FROM passages AS p JOIN files ON files.id = file JOIN streams ON streams.id = stream WHERE p.id IN ${JSON_VALUES_SQL}`,
      this.#serializeIdsInScope([id]),
    );
    if (!location) return undefined;
    const { key, sessionId, entryId, start, end, role, time, agentId, audience, path } = location;
    const reference = { key, sessionId, entryId, start, end };
    if (role === "note") {
      const text = await this.#sources.readNote(agentId, audience, path).catch(() => undefined);
      return text === undefined ? undefined : { ...reference, role, time, text };
    }
    const fields = parseLine(await readLine(location).catch(() => ""));
    const entry = fields && toEntry(fields, fields.id === entryId ? undefined : location.position);
    const searchableText = entry?.id === entryId ? toSearchableText(entry) : undefined;
    if (searchableText?.time !== time) this.#sources.onStale(key);
    return searchableText && { ...searchableText, ...reference };
  }

  /** Callers compute ids, such as those of neighbouring passages, so each id is checked against the scope. */
  #serializeIdsInScope(ids: readonly number[]): string {
    return JSON.stringify(ids.filter((id) => this.#streams.has(Math.floor(id / STREAM_SIZE))));
  }

  #queryIds(sql: string, ...values: SQLInputValue[]): number[] {
    return JSON.parse(this.#connection.get<{ ids: string }>(sql, ...values)?.ids ?? "[]");
  }
}

async function readLine({ path, offset, bytes }: PassageLocation): Promise<string> {
  await using file = await open(path);
  const { buffer, bytesRead } = await file.read(Buffer.allocUnsafe(bytes), 0, bytes, offset);
  return buffer.toString("utf8", 0, bytesRead);
}
