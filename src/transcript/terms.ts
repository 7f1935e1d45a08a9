import { stemmer } from "stemmer";
import { BASE_FORMS } from "./irregular.ts";

// The tokeniser of both the index and queries. A change to its output requires a new index version.

/** Scripts that put no spaces between words, and Korean, whose words have their particles attached. */
const UNSPACED_SCRIPTS =
  "\\p{sc=Han}\\p{sc=Hiragana}\\p{sc=Katakana}ー\\p{sc=Hangul}\\p{sc=Thai}\\p{sc=Lao}\\p{sc=Khmer}\\p{sc=Myanmar}";
/**
 * Exceeds any word in a passage. An unbounded repetition overflows the regex engine's stack on megabytes of letters.
 */
const WORD_LENGTH_QUANTIFIER = "{1,100000}";
const WORD_PATTERN = new RegExp(
  `[[\\p{L}\\p{N}\\p{M}]&&[${UNSPACED_SCRIPTS}]]${WORD_LENGTH_QUANTIFIER}|[[\\p{L}\\p{N}\\p{M}]--[${UNSPACED_SCRIPTS}]]${WORD_LENGTH_QUANTIFIER}`,
  "gv",
);
const UNSPACED_START_PATTERN = new RegExp(`^[${UNSPACED_SCRIPTS}]`, "u");
const ASCII_WORD_PATTERN = /[a-z0-9]+/g;
const MAX_TERM_LENGTH = 64;
const MAX_CACHED_STEMS = 50_000;

/**
 * Combining marks after the 30th of a sequence, the limit of Unicode's Stream-Safe Text Format. Normalisation sorts each
 * sequence in quadratic time. U+FF9E and U+FF9F are letters that decompose into marks.
 */
const EXCESS_MARKS_PATTERN = /(?<=[\p{M}\uff9e\uff9f]{30})[\p{M}\uff9e\uff9f]{1,1000}/gu;

const PLAIN_LETTERS: Record<string, string> = { ß: "ss", æ: "ae", œ: "oe", ø: "o", ł: "l", đ: "d", ı: "i", ς: "σ" };
const stemCache = new Map<string, string>();

/** Lower-cases `text`, removes accents, and maps compatibility forms such as full-width letters to plain ones. */
export function foldText(text: string): string {
  if (!/\P{ASCII}/u.test(text)) return text.toLowerCase();
  return text
    .replace(EXCESS_MARKS_PATTERN, "")
    .normalize("NFKD")
    .toLowerCase()
    .replace(/[\u0300-\u036f]|[\u05b0-\u05bd]|[\u064b-\u0652]/g, "")
    .replace(/[ßæœøłđıς]/g, (letter) => PLAIN_LETTERS[letter] ?? letter)
    .normalize("NFC");
}

export function splitWords(text: string): string[] {
  const foldedText = foldText(text);
  return foldedText.match(/\P{ASCII}/u.test(foldedText) ? WORD_PATTERN : ASCII_WORD_PATTERN) ?? [];
}

export function isUnspaced(word: string): boolean {
  return word.charCodeAt(0) > 127 && UNSPACED_START_PATTERN.test(word);
}

/**
 * Returns the search terms of `text` in order: English stems, and character bigrams for unspaced scripts, which match
 * words of any length without a dictionary.
 */
export function extractTerms(text: string): string[] {
  const terms: string[] = [];
  for (const word of splitWords(text)) {
    if (isUnspaced(word))
      [...word].forEach((character, index, characters) => void terms.push(character + (characters[index + 1] ?? "")));
    else terms.push(stemWord(word));
  }
  return terms;
}

function stemWord(word: string): string {
  let stem = stemCache.get(word);
  if (stem === undefined) {
    stem = /^[a-z]{3,30}$/.test(word)
      ? stemmer(BASE_FORMS.get(word) ?? word)
      : word.slice(0, MAX_TERM_LENGTH).toWellFormed();
    if (word.length > MAX_TERM_LENGTH) return stem;
    if (stemCache.size >= MAX_CACHED_STEMS) stemCache.clear();
    // A V8 substring retains its parent string; the clone does not.
    stemCache.set(structuredClone(word), structuredClone(stem));
  }
  return stem;
}
