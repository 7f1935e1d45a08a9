import { DAY_MS } from "../platform/clock.ts";
import { sum } from "../platform/record.ts";
import type { Corpus, Passage, PassageFilter } from "../storage/search.ts";
import type { Query } from "./query.ts";

export interface ScoredPassage {
  id: number;
  score: number;
}

interface ClauseMatches {
  /** Ascending. */
  ids: number[];
  weight: number;
}

/** The minimum number of top passages to score fully, before their neighbours are added. */
const SEED_COUNT = 80;
/**
 * The weight of a term for a passage that lacks it, by the offset of the nearest passage that has it. An answer rarely
 * repeats the words of its question.
 */
const NEIGHBOUR_WEIGHTS = new Map([
  [-1, 0.6],
  [-2, 0.45],
  [1, 0.4],
  [2, 0.3],
]);
/** Added for a term anywhere in the same segment, since a segment tends to stay on topic. */
const SAME_SEGMENT_WEIGHT = 0.2;
const SPEAKER_BOOST = 1.4;
const PERIOD_BOOST = 1.8;
const EXACT_MATCH_BOOST = 2;
/** The margins before and after a queried period. Users often report an event days after it happened. */
const PERIOD_MARGINS_MS = [DAY_MS, 7 * DAY_MS] as const;
/** A summary duplicates its messages less precisely, so it ranks lower. */
const ROLE_WEIGHTS = { user: 1, assistant: 1, note: 1, toolResult: 0.9, summary: 0.7 };

/** Returns passages by descending score. Each clause is weighted by its inverse document frequency, as in BM25. */
export async function rankPassages(
  corpus: Corpus,
  query: Query,
  filter: PassageFilter,
  limit: number,
): Promise<ScoredPassage[]> {
  const matches: ClauseMatches[] = [];
  for (const { terms, isPrefix, isExact } of query.clauses) {
    const ids = await corpus.matchPhrase(terms, { isPrefix });
    const idf = Math.log(1 + (corpus.size - ids.length + 0.5) / (ids.length + 0.5));
    if (ids.length > 0) matches.push({ ids, weight: idf * (isExact ? EXACT_MATCH_BOOST : 1) });
  }
  const directScores = new Map<number, number>();
  for (const { ids, weight } of matches)
    for (const id of ids) directScores.set(id, (directScores.get(id) ?? 0) + weight);

  const isFiltered = filter.roles || filter.since !== undefined || filter.until !== undefined;
  const filterIds = (ids: number[], passageFilter = filter): Promise<number[]> | number[] =>
    isFiltered || passageFilter !== filter ? corpus.filter(ids, passageFilter) : ids;
  const seeds = selectTopIds(await filterIds([...directScores.keys()]), directScores, Math.max(SEED_COUNT, limit * 3));
  const period = query.period && {
    since: query.period[0] - PERIOD_MARGINS_MS[0],
    until: query.period[1] + PERIOD_MARGINS_MS[1],
  };
  if (period)
    seeds.push(...selectTopIds(await filterIds([...directScores.keys()], period), directScores, SEED_COUNT / 2));
  // A keyword query returns only direct matches, so neighbours are added only for a longer query.
  const isQuestion = !query.isExact && query.words.size > 3;
  const candidateIds = isQuestion
    ? seeds.flatMap((id) => [id, ...NEIGHBOUR_WEIGHTS.keys().map((offset) => id - offset)])
    : seeds;
  const passages = await corpus.getPassages(await filterIds([...new Set(candidateIds)]));

  const matchesBySegment = groupMatchesBySegment(passages, matches);
  const scoredPassages = passages.map((passage): ScoredPassage => {
    const segmentMatches = matchesBySegment.get(passage.sitting);
    const getMatchFactor = (match: ClauseMatches): number =>
      computeProximity(match.ids, passage) + (segmentMatches?.has(match) ? SAME_SEGMENT_WEIGHT : 0);
    const isInPeriod = period && passage.time >= period.since && passage.time <= period.until;
    const isSpeaker = passage.speaker?.split(" ").some((name) => query.words.has(name));
    const score =
      sum(matches, (match) => match.weight * getMatchFactor(match)) *
      computeLengthWeight(passage.length) *
      ROLE_WEIGHTS[passage.role] *
      (isSpeaker ? SPEAKER_BOOST : 1) *
      (isInPeriod ? PERIOD_BOOST : 1);
    return { id: passage.id, score };
  });
  return scoredPassages.sort((a, b) => b.score - a.score || b.id - a.id);
}

/** Returns the `limit` highest-scoring `ids`. Ties go to the last ones. */
function selectTopIds(ids: number[], scores: ReadonlyMap<number, number>, limit: number): number[] {
  if (ids.length <= limit) return ids;
  // Sorting numbers and then picking is several times faster than sorting ids by their scores.
  const minScore = Float64Array.from(ids, (id) => scores.get(id) ?? 0).sort()[ids.length - limit] ?? 0;
  const higherIds = ids.filter((id) => (scores.get(id) ?? 0) > minScore);
  return [...higherIds, ...ids.filter((id) => scores.get(id) === minScore).slice(higherIds.length - limit)];
}

function computeProximity(ids: readonly number[], { id, sitting }: Passage): number {
  const index = findLowerBound(ids, id);
  const [previousId, nextId] = [ids[index - 1] ?? -1, ids[index] ?? -1];
  if (nextId === id) return 1;
  return Math.max(
    previousId >= sitting ? (NEIGHBOUR_WEIGHTS.get(previousId - id) ?? 0) : 0,
    NEIGHBOUR_WEIGHTS.get(nextId - id) ?? 0,
  );
}

/** Maps each segment to the clauses that match between its start and its last passage in `passages`. */
function groupMatchesBySegment(
  passages: readonly Passage[],
  matches: readonly ClauseMatches[],
): Map<number, Set<ClauseMatches>> {
  const segmentEndIds = new Map<number, number>();
  for (const { id, sitting } of passages) segmentEndIds.set(sitting, Math.max(id, segmentEndIds.get(sitting) ?? 0));
  const findMatchesInRange = (start: number, end: number): Set<ClauseMatches> =>
    new Set(matches.filter(({ ids }) => (ids[findLowerBound(ids, start)] ?? end + 1) <= end));
  return new Map(Array.from(segmentEndIds, ([start, end]) => [start, findMatchesInRange(start, end)]));
}

/** Rises slowly, since a longer passage is more likely to hold a fact, and falls at lengths that match by chance. */
function computeLengthWeight(termCount: number): number {
  return Math.min(termCount + 1, 60) ** 0.15 / Math.max(1, termCount / 120) ** 0.2;
}

function findLowerBound(sortedIds: readonly number[], id: number): number {
  let [low, high] = [0, sortedIds.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if ((sortedIds[middle] ?? 0) < id) low = middle + 1;
    else high = middle;
  }
  return low;
}
