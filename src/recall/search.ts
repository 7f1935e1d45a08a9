import { takeEnd, takeStart } from "../platform/text.ts";
import type { PassageFilter, PassageSource, SearchIndex, SearchScope } from "../storage/search.ts";
import { extractTerms } from "../transcript/terms.ts";
import { parseQuery, type Query } from "./query.ts";
import { rankPassages } from "./rank.ts";

export interface SearchRequest extends PassageFilter {
  query: string;
  limit: number;
  snippetLength: number;
  /** How long to wait for the latest messages to be indexed. */
  waitMs: number;
  /** Ids of entries that the caller already has. */
  excludedEntryIds?: ReadonlySet<string>;
}

export interface SearchHit extends Omit<PassageSource, "text" | "start" | "end"> {
  snippet: string;
  /** The snippet's offset in the entry's text. `length` is the length of that text. */
  offset: number;
  length: number;
  score: number;
}

export interface SearchResult {
  hits: SearchHit[];
  /** Part of the scope is not indexed yet, so `hits` may be incomplete. */
  indexing: boolean;
  /** The error that blocks indexing. */
  indexFailure?: string;
}

export function searchHistory(index: SearchIndex, scope: SearchScope, request: SearchRequest): Promise<SearchResult> {
  const query = parseQuery(request.query);
  const { limit, excludedEntryIds } = request;
  return index.withCorpus(scope, request.waitMs, async (corpus) => {
    const rankedPassages = await rankPassages(corpus, query, request, limit);
    const hits = new Map<string, SearchHit>();
    // One source at a time, as each can be as large as a transcript line.
    for (const { id, score } of rankedPassages) {
      if (hits.size >= limit) break;
      const source = await corpus.readSource(id);
      if (!source || excludedEntryIds?.has(source.entryId)) continue;
      // A long entry has several passages.
      const hitKey = `${source.entryId} ${source.role === "note" ? source.start : source.time}`;
      if (hits.has(hitKey)) continue;
      const { text, start: _start, end: _end, ...metadata } = source;
      const hit = { ...metadata, ...extractSnippet(source, query, request.snippetLength), length: text.length, score };
      // The snippet is a V8 substring, which retains the whole text; the clone does not.
      hits.set(hitKey, structuredClone(hit));
    }
    return { hits: [...hits.values()], indexing: !corpus.isComplete, indexFailure: corpus.failure };
  });
}

/** Returns the window of the passage that best matches `query`. */
function extractSnippet(
  { text, start, end }: PassageSource,
  query: Query,
  maxLength: number,
): { snippet: string; offset: number } {
  const passage = text.slice(start, end);
  const startIndex =
    passage.length <= maxLength
      ? 0
      : Math.min(findBestWindowStart(passage, query, maxLength), passage.length - maxLength);
  const excerpt = takeStart(takeEnd(passage, passage.length - startIndex), maxLength);
  const isTruncated = startIndex + excerpt.length < passage.length;
  return {
    snippet: `${startIndex > 0 ? "…" : ""}${excerpt.replace(/\s+/g, " ").trim()}${isTruncated ? "…" : ""}`,
    offset: start + startIndex,
  };
}

function findBestWindowStart(passage: string, { clauses }: Query, windowLength: number): number {
  // Windows overlap by half, so that a match of up to `step` characters lies entirely within one.
  const step = Math.floor(windowLength / 2);
  const windows = Array.from({ length: Math.ceil(passage.length / step) }, (_, index) => {
    const terms = ` ${extractTerms(passage.slice(index * step, index * step + windowLength)).join(" ")} `;
    return clauses.map((clause) => terms.includes(` ${clause.terms.join(" ")}${clause.isPrefix ? "" : " "}`));
  });
  const counts = clauses.map((_, clause) => windows.filter((clauseMatches) => clauseMatches[clause]).length);
  const scores = windows.map((clauseMatches) =>
    clauseMatches.reduce((score, isMatch, clause) => score + (isMatch ? 1 / (counts[clause] ?? 1) : 0), 0),
  );
  return scores.indexOf(Math.max(...scores)) * step;
}
