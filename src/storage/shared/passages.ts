import { HOUR_MS } from "../../platform/clock.ts";
import { takeStart } from "../../platform/text.ts";
import type { SearchableText } from "../../transcript/searchable.ts";
import { extractTerms, foldText } from "../../transcript/terms.ts";
import type { Passage } from "../search.ts";

/** A passage id is `streamId * STREAM_SIZE` plus its index in the stream, so a stream is one range of ids. */
export const STREAM_SIZE = 2 ** 24;
/** A term with more matches barely affects ranking, which the query's rarer terms then determine. */
export const MAX_MATCHES = 50_000;

/** Long entries are split, so that a hit in a large tool result is ranked and quoted like any other. */
const PASSAGE_CHARACTERS = 3000;
/** Long enough that a phrase or path that spans a boundary is complete in one of the two passages. */
const OVERLAP_CHARACTERS = 200;
const SEGMENT_GAP_MS = HOUR_MS;

/** The speaker's name is tokenised with every passage of an entry. */
const MAX_SPEAKER_LENGTH = 200;

export interface TokenizedRange {
  start: number;
  end: number;
  terms: string[];
}

export interface NewPassage extends Passage, TokenizedRange {}

/** Splits `text` between `from` and `to` into overlapping ranges, and tokenises one per iteration. */
export function* tokenizeRanges(
  { text, speaker = "" }: SearchableText,
  from = 0,
  to = text.length,
): Generator<TokenizedRange> {
  const prefix = text.startsWith(speaker) ? "" : `${takeStart(speaker, MAX_SPEAKER_LENGTH)} `;
  for (let start = from; start < to;) {
    const end =
      to - start < PASSAGE_CHARACTERS * 1.2 ? to : Math.min(to, findWordBoundary(text, start + PASSAGE_CHARACTERS));
    yield { start, end, terms: extractTerms(prefix + text.slice(start, end)) };
    start = end === to ? to : getNextRangeStart(text, end);
  }
}

/** Returns the start of the range that follows the one ending at `previousEnd`. */
export function getNextRangeStart(text: string, previousEnd: number): number {
  return findWordBoundary(text, previousEnd - OVERLAP_CHARACTERS);
}

/** Returns the first word boundary within 80 characters after `index`, or else `index`. */
function findWordBoundary(text: string, index: number): number {
  return index + Math.max(0, text.slice(index, index + 80).search(/[\s",]/));
}

/** Appends passages to a stream: the entries of one key and audience, or the notes of one audience. */
export class PassageSplitter {
  size: number;
  readonly #firstId: number;
  #lastPassage?: Pick<Passage, "time" | "sitting">;

  constructor(streamId: number, size: number, lastPassage: Pick<Passage, "time" | "sitting"> | undefined) {
    this.#firstId = streamId * STREAM_SIZE;
    this.size = size;
    this.#lastPassage = lastPassage;
  }

  splitText(searchable: SearchableText, from?: number, to?: number): Generator<NewPassage> {
    return this.assignIds(searchable, tokenizeRanges(searchable, from, to));
  }

  /** Appends already tokenised `ranges` of one text to the stream. */
  *assignIds({ role, time, speaker }: SearchableText, ranges: Iterable<TokenizedRange>): Generator<NewPassage> {
    const segmentStartId =
      this.#lastPassage && Math.abs(time - this.#lastPassage.time) < SEGMENT_GAP_MS
        ? this.#lastPassage.sitting
        : this.#firstId + this.size;
    this.#lastPassage = { time, sitting: segmentStartId };
    const foldedSpeaker = speaker === undefined ? null : foldText(takeStart(speaker, MAX_SPEAKER_LENGTH));
    for (const { start, end, terms } of ranges) {
      if (this.size >= STREAM_SIZE) return;
      yield {
        id: this.#firstId + this.size++,
        start,
        end,
        role,
        time,
        length: terms.length,
        speaker: foldedSpeaker,
        sitting: segmentStartId,
        terms,
      };
    }
  }
}

/** Splits a note into lines for indexing. Their time is the date in `name`, or else `modifiedAt`. */
export function splitNoteLines(
  name: string,
  text: string,
  modifiedAt: number,
): IteratorObject<[searchable: SearchableText, from: number, to: number]> {
  const time = Date.parse(`${/\d{4}-\d\d-\d\d/.exec(name)?.[0]}T12:00Z`) || Math.round(modifiedAt);
  return text.matchAll(/\S.*/g).map((line) => [{ role: "note", text, time }, line.index, line.index + line[0].length]);
}
