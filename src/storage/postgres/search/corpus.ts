import { sum } from "../../../platform/record.ts";
import { type Audience, getFormatVersion } from "../../../transcript/entry.ts";
import { parseLine, toEntry } from "../../../transcript/line.ts";
import { type SearchableText, toSearchableText } from "../../../transcript/searchable.ts";
import type { Corpus, PassageSource, SearchScope } from "../../search.ts";
import { MAX_MATCHES, STREAM_SIZE } from "../../shared/passages.ts";
import type { Directory } from "../../storage.ts";
import { escapeText, type Sql, unescapeText } from "../database.ts";
import { parseHeader } from "../transcripts.ts";
import { formatStreamMarker } from "./streams.ts";

/** Up to this many stream markers are added to the text query. A larger scope is only filtered after matching. */
const MAX_STREAM_MARKERS = 100;

interface PassageLocation extends Pick<PassageSource, "key" | "start" | "end" | "role" | "time"> {
  agent_id: string;
  audience: Audience;
  entry_id: string;
  position: number;
  header: string | null;
  transcript: number | null;
}

async function readSearchable(sql: Sql, location: PassageLocation): Promise<SearchableText | undefined> {
  const { transcript, position } = location;
  const query = "SELECT line FROM lines WHERE transcript = $1 AND position = $2";
  const [row] = await sql<{ line: string }>(query, transcript, position);
  const fields = parseLine(row?.line ?? "");
  const entry = fields && toEntry(fields, getFormatVersion(parseHeader(location)) === 1 ? position : undefined);
  return entry && toSearchableText(entry);
}

/** Every statement of the corpus is restricted to the stream ids of the scope. */
export async function openCorpus(
  sql: Sql,
  { agentId, audience, keys, excludeNotes }: SearchScope,
  { isComplete, getDirectory }: { isComplete: boolean; getDirectory(agentId: string, audience: Audience): Directory },
): Promise<Corpus> {
  const audienceCondition = audience ? "md5(audience) = md5($2)" : "$2::text IS NULL";
  const streamRows = await sql<{ id: number; size: number }>(
    `SELECT id, size FROM streams WHERE agent_id = coalesce($1, agent_id) AND ${audienceCondition}
     AND ($3::text[] IS NULL OR key = ANY ($3)) AND NOT (is_notes AND $4)`,
    ...[agentId, audience, keys, Boolean(keys || excludeNotes)],
  );
  const streamIds = new Set(streamRows.map(({ id }) => id));
  const scopeCondition = `id / ${STREAM_SIZE} IN (SELECT unnest($2::bigint[]))`;
  // Callers compute ids, such as those of adjacent passages, so each id is checked against the scope.
  const filterToScope = (ids: readonly number[]): number[] =>
    ids.filter((id) => streamIds.has(Math.floor(id / STREAM_SIZE)));
  const queryIds = async (query: string, ...values: unknown[]): Promise<number[]> =>
    (await sql<{ id: number }>(query, ...values)).map(({ id }) => id);
  // Many passages can belong to one large entry, which is read and parsed once per search.
  const entryCache = new Map<string, Promise<SearchableText | undefined>>();
  return {
    isComplete,
    size: sum(streamRows, ({ size }) => size),
    async matchPhrase(terms, { isPrefix }) {
      if (streamIds.size === 0) return [];
      const phrase = `${terms.map((term) => `'${term}'`).join(" <-> ")}${isPrefix ? ":*" : ""}`;
      const query =
        streamIds.size > MAX_STREAM_MARKERS
          ? phrase
          : `(${phrase}) & (${[...streamIds].map(formatStreamMarker).join(" | ")})`;
      // Adding 0 keeps the planner from walking the whole table in the order of its ids.
      return (
        await queryIds(
          `SELECT id FROM passages WHERE terms @@ $1::tsquery AND ${scopeCondition} ORDER BY id + 0 DESC LIMIT ${MAX_MATCHES}`,
          query,
          [...streamIds],
        )
      ).reverse();
    },
    filter: (ids, { roles, since, until }) =>
      queryIds(
        `SELECT id FROM passages WHERE id = ANY ($1) AND time >= coalesce($2::float8, time) AND time <= coalesce($3::float8, time)
         AND ($4::text[] IS NULL OR role = ANY ($4)) ORDER BY id`,
        ...[filterToScope(ids), since, until, roles],
      ),
    getPassages: (ids) =>
      sql(
        "SELECT id, role, time, length, speaker, sitting FROM passages WHERE id = ANY ($1) ORDER BY id",
        filterToScope(ids),
      ),
    findFirstPassageId: async (entryId) =>
      (
        await queryIds(
          `SELECT id FROM passages WHERE entry_id = $1 AND ${scopeCondition} ORDER BY time DESC, id LIMIT 1`,
          escapeText(entryId),
          [...streamIds],
        )
      )[0],
    async readSource(id) {
      const [location] = await sql<PassageLocation>(
        `SELECT s.key, s.agent_id, s.audience, p.entry_id, p.position, start, "end", role, time, header, p.transcript
         FROM passages AS p JOIN streams AS s ON s.id = p.id / ${STREAM_SIZE} LEFT JOIN transcripts AS t ON t.id = p.transcript
         WHERE p.id = ANY ($1)`,
        filterToScope([id]),
      );
      if (!location) return undefined;
      const { key, start, end, role, time } = location;
      const header = parseHeader(location);
      const sourceFields = { key, start, end, sessionId: header?.id ?? "", entryId: unescapeText(location.entry_id) };
      if (role === "note") {
        const text = await getDirectory(location.agent_id, location.audience).read(sourceFields.entryId);
        return text === undefined ? undefined : { ...sourceFields, role, time, text };
      }
      const searchable = await entryCache.getOrInsertComputed(`${location.transcript} ${location.position}`, () =>
        readSearchable(sql, location),
      );
      return searchable && { ...searchable, ...sourceFields };
    },
  };
}
