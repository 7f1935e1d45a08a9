import { createInputError } from "../platform/error.ts";
import { LIMITS } from "../platform/limits.ts";
import { extractTerms, isUnspaced, splitWords } from "../transcript/terms.ts";
import { STOP_WORDS } from "./stop-words.ts";

/** Terms that must occur consecutively. */
interface Clause {
  terms: string[];
  isPrefix?: boolean;
  /** A quoted phrase, an id or a path. */
  isExact?: boolean;
}

export interface Query {
  clauses: Clause[];
  /** All clauses are exact, so a result must match at least one. */
  isExact: boolean;
  /** Case-folded, for matching a speaker's name. */
  words: ReadonlySet<string>;
  /** The time range of a date in the query. */
  period?: [from: number, to: number];
}

const MAX_CLAUSES = 48;
const QUOTED_PHRASE_PATTERN = /["“„«「]([^"“”„«»「」]+)["”“»」]/g;
const IDENTIFIER_PATTERN =
  /[\p{L}\p{N}][_./\\:@#][^\s]*[\p{L}\p{N}]|^\D*\d[^-]*-.*[\p{L}\p{N}]|^\P{L}*\p{L}[^-]*-\D*\d/u;

/** Double quotes mark a phrase. The query has no other syntax. */
export function parseQuery(text: string): Query {
  if (text.length > LIMITS.queryCharacters)
    throw createInputError(`A query can have ${LIMITS.queryCharacters} characters at most.`);
  const words = splitWords(text);
  if (words.length === 0) throw createInputError("The query is empty: it needs at least one word or number.");
  const tokens = text
    .replace(QUOTED_PHRASE_PATTERN, " ")
    .split(/\s+/)
    .filter((token) => splitWords(token).length > 0);
  const identifiers = tokens.filter(
    (token) => token.length < 400 && IDENTIFIER_PATTERN.test(token) && !splitWords(token).some(isUnspaced),
  );
  const exactClauses = [
    ...Array.from(text.matchAll(QUOTED_PHRASE_PATTERN), ([, phrase = ""]) => phrase),
    ...identifiers,
  ].flatMap(buildPhraseClauses);
  const isExact = exactClauses.length > 0 && identifiers.length === tokens.length;
  const keywords = words.filter((word) => !STOP_WORDS.has(word));
  const wordClauses = isExact ? [] : (keywords.length > 0 ? keywords : words).flatMap(buildWordClauses);
  const uniqueClauses = new Map([...wordClauses, ...exactClauses].map((clause) => [clause.terms.join(" "), clause]));
  return {
    clauses: [...uniqueClauses.values()].slice(-MAX_CLAUSES),
    isExact,
    words: new Set(words),
    period: parsePeriod(text),
  };
}

function buildPhraseClauses(text: string): Clause[] {
  const terms = extractTerms(text);
  // Unspaced text is indexed as bigrams, and may continue after the phrase, so the last term matches as a prefix.
  return terms.length > 0 ? [{ terms, isExact: true, isPrefix: isUnspaced(terms.at(-1) ?? "") }] : [];
}

function buildWordClauses(word: string): Clause[] {
  const terms = extractTerms(word);
  if (!isUnspaced(word)) return [{ terms }];
  if (terms.length === 1) return [{ terms, isPrefix: true }];
  const bigrams = terms.slice(0, -1);
  return [...bigrams.map((bigram) => ({ terms: [bigram] })), ...(bigrams.length > 1 ? [{ terms: bigrams }] : [])];
}

const MONTHS = "january february march april may june july august september october november december".split(" ");
const LONG_DATE_PATTERN = new RegExp(
  `(?:\\b(\\d\\d?)(?:st|nd|rd|th)? (?:of )?)?\\b(${MONTHS.join("|")})(?: (\\d\\d?)(?:st|nd|rd|th)?)?,? ?(\\d{4})\\b`,
  "i",
);

/** `2027-01-02`, `2 January 2027`, `January 2, 2027` or `January 2027`. */
function parsePeriod(text: string): Query["period"] {
  const isoMatch = /\b(\d{4})-(\d\d)(?:-(\d\d))?\b/.exec(text);
  const [, dayBefore, monthName = "", dayAfter, longDateYear] = LONG_DATE_PATTERN.exec(text) ?? [];
  const year = Number(isoMatch?.[1] ?? longDateYear);
  const month = isoMatch ? Number(isoMatch[2]) - 1 : MONTHS.indexOf(monthName.toLowerCase());
  const day = Number(isoMatch ? isoMatch[3] : (dayBefore ?? dayAfter));
  if (!year) return undefined;
  return day
    ? [Date.UTC(year, month, day), Date.UTC(year, month, day + 1)]
    : [Date.UTC(year, month), Date.UTC(year, month + 1)];
}
