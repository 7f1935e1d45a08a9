import { distance } from "fastest-levenshtein";

/** Returns the candidate with the smallest case-insensitive edit distance to `word`. */
export function findNearest(word: string, candidates: readonly string[]): string | undefined {
  const normalizedWord = word.slice(0, 64).toLowerCase();
  return candidates
    .map((candidate) => ({ candidate, editDistance: distance(normalizedWord, candidate.toLowerCase()) }))
    .sort((a, b) => a.editDistance - b.editDistance)[0]?.candidate;
}
