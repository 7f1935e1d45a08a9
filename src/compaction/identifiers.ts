import { forEachWithYield } from "../platform/iteration.ts";
import { extractUrls } from "./extract-urls.ts";
import {
  KNOWN_EXTENSIONS,
  NUMBER_PATTERNS,
  PHRASE_PATTERNS,
  QUANTITY_PATTERN,
  REFERENCE_PATTERNS,
} from "./identifier-patterns.ts";
import { SPACED_CHAR, UNSPACED_SCRIPTS } from "./scripts.ts";

/** A `quantity` is a date, time, amount or short number. A `symbol` is a name from source code. */
export type IdentifierKind = "reference" | "symbol" | "quantity";

const MAX_WORD_LENGTH = 300;
/** A tool result is often JSON that has more JSON in a string. */
const MAX_JSON_DEPTH = 3;
const JSON_STRING_PATTERN = /(?<!\\)"(?:[^"\\\n]|\\.)*"/g;
/** Brackets belong to a word in a route directory such as `/[id]/`, and in a copy's name such as `scan (2).pdf`. */
const WORD_PATTERN =
  /[\p{L}\p{N}_~./@#$%\\](?:[\p{L}\p{M}\p{N}\u200c_~./:@%#?&=+$\\-]|(?<=\/)[([]{1,2}[\w.-]{1,40}[)\]]{1,2}(?=[/.])| ?[(（]\d{1,3}[)）](?=\.\w))*/gu;
const PLAIN_WORD_PATTERN = /^\p{L}[\p{Ll}\p{M}]*[.:?]?$/u;
const UNSPACED_PATTERN = new RegExp(`[${UNSPACED_SCRIPTS}]`, "v");
const UNSPACED_RUN_PATTERN = new RegExp(`[${UNSPACED_SCRIPTS}]+`, "v");
/** Matches where unspaced text ends a file name or a path, or where a new path starts. */
const PATH_BOUNDARY_PATTERN = new RegExp(
  String.raw`(?<=\.[A-Za-z][A-Za-z\d]{0,9})(?=[${UNSPACED_SCRIPTS}])|(?<=[${UNSPACED_SCRIPTS}])(?=[~.]{1,2}\/|[A-Z]:\\)|(?=\/(?:etc|var|usr|home|tmp|opt|srv|mnt|data|Users)\/)(?<=(?:^|[A-Za-z\d])[${UNSPACED_SCRIPTS}]{1,100})`,
  "v",
);
const LEADING_TEXT_PATTERN = new RegExp(String.raw`^[${UNSPACED_SCRIPTS}]+(?=\/?[\w.\-]+[\/.])`, "v");
const TRAILING_TEXT_PATTERN = new RegExp(String.raw`(?<=[A-Za-z\d])[${UNSPACED_SCRIPTS}][^\/\\]*$`, "v");
const FILE_NAME_PATTERN = new RegExp(String.raw`[\p{L}\p{M}\p{N}_\)）\]]\.(?:${KNOWN_EXTENSIONS})$`, "iv");
const FILE_OR_HOST_PATTERN =
  /[\p{L}\p{M}\p{N}_\-]{2}\.(?:[a-z][a-z\d]{0,3}|[A-Z][A-Z\d]{1,3}|local|internal|cloud|online|store|email|рф)$|^\.(?:env|git|ssh|aws|\w+(?:rc|ignore|config|profile))(?:\.\w+)?$/v;
const LOCATION_SUFFIX_PATTERN = /(:\d+){1,2}(:.*)?$/;
const PORT_OR_TAG_PATTERN = /^[a-z][\w./-]*:(?:\d{2,5}|v?\d+\.\d[\w.-]*|latest)$/i;
const HANDLE_PATTERN = new RegExp(
  String.raw`^@${SPACED_CHAR}[\p{L}\p{M}\p{N}_.\-]+$|^#${SPACED_CHAR}(?:${SPACED_CHAR}|[_\-])*$|^[\w.\/\-]+#\d+$`,
  "v",
);
const VERSION_PATTERN =
  /^(?:[\w@/.-]+@|[vV])\d+(?:\.[\dx]+)*(?:[-+.]?\w+)?(?:[-+.][\w.+-]+)?$|^\d+\.\d+(?:\.[\dx]|-?[a-z]+\.?\d)[\w.+-]*$/;
const SHORT_NUMBER_PATTERN = /^(?!(?:19|20)\d\d$)\p{Nd}{4}$|^\d{1,3}0{3,}$|^\d+(?:[.,]\d+)$/u;
const EXACT_QUANTITY_PATTERN = new RegExp(`^(?:${QUANTITY_PATTERN.source})$`, "v");
const MEMBER_ACCESS_PATTERN = /^[A-Za-z_$]*(?:\.[A-Za-z_$]{3,})+$/;
const SYMBOL_PATTERN = /^[A-Za-z_$][\w$]{2,63}$/;

/** Yields the identifiers in `text` verbatim. Runs in time linear in the length of `text`. */
export function* extractIdentifiers(text: string): Generator<string> {
  let { urls, remainder } = extractUrls(decodeJsonStrings(text));
  yield* urls;
  for (const pattern of PHRASE_PATTERNS) {
    for (const [phrase] of remainder.matchAll(pattern)) if (phrase.includes(" ")) yield phrase;
  }
  for (const pattern of [...REFERENCE_PATTERNS, QUANTITY_PATTERN, ...NUMBER_PATTERNS]) {
    const matches: string[] = [];
    remainder = remainder.replace(pattern, (match) => {
      matches.push(match);
      return "\n";
    });
    yield* matches;
  }
  for (const { 0: word, index } of remainder.matchAll(WORD_PATTERN)) {
    if (word.length < 2) continue;
    if (UNSPACED_PATTERN.test(word)) yield* extractFromUnspacedText(word);
    else if (word.length > MAX_WORD_LENGTH || PLAIN_WORD_PATTERN.test(word)) continue;
    // A member access such as `path.join(` has the form of a file name.
    else if (
      MEMBER_ACCESS_PATTERN.test(word) &&
      !FILE_NAME_PATTERN.test(word) &&
      (remainder[index + word.length] === "(" || /^(?:this|self)\./.test(word))
    ) {
      yield* word.split(".").filter(isSymbol);
    } else yield* extractFromWord(word);
  }
}

/**
 * Compiles the patterns with a yield after each, because a first scan that compiles them all blocks the event loop.
 * V8 compiles once for Latin-1 and once for UTF-16 text, directly to native code for over 1,000 characters.
 */
export async function compileIdentifierPatterns(): Promise<void> {
  const patterns = [...PHRASE_PATTERNS, ...REFERENCE_PATTERNS, QUANTITY_PATTERN, ...NUMBER_PATTERNS];
  for (const character of " \u2003")
    await forEachWithYield(patterns, (pattern) => character.repeat(1001).search(pattern));
}

export function classifyIdentifier(identifier: string): IdentifierKind {
  if (SHORT_NUMBER_PATTERN.test(identifier) || EXACT_QUANTITY_PATTERN.test(identifier)) return "quantity";
  return isSymbol(identifier) && !isOpaqueId(identifier) ? "symbol" : "reference";
}

/** Resolves the escapes in JSON string literals, also in JSON that is truncated or embedded in other text. */
function decodeJsonStrings(text: string, depth = 0): string {
  if (depth === MAX_JSON_DEPTH || !text.includes("\\")) return text;
  return text.replace(JSON_STRING_PATTERN, (literal: string, index: number) => {
    const isJsonValue = /(?:^|[[{]|["\d\]}el][:,])\s*$/.test(text.slice(Math.max(0, index - 40), index));
    const isUnescapedPath = /\b[A-Z]:\\[^\\]|^"\\\\[^\\]/.test(literal);
    if (!isJsonValue || isUnescapedPath || !literal.includes("\\")) return literal;
    try {
      return `"${decodeJsonStrings(JSON.parse(literal), depth + 1)}"`;
    } catch {
      return literal;
    }
  });
}

/** A file name in unspaced text has no detectable start, so the preceding words are included to avoid truncating it. */
function* extractFromUnspacedText(text: string): Generator<string> {
  if (!/[\p{ASCII}\p{Nd}]/u.test(text)) return;
  for (const chunk of text
    .split(PATH_BOUNDARY_PATTERN)
    .flatMap((part) => part.split(/[=?&]|:(?=\P{ASCII})|(?<=\P{ASCII}):/u))) {
    const word = chunk.length <= MAX_WORD_LENGTH ? trimPunctuation(chunk) : "";
    const strippedWord = word.replace(LEADING_TEXT_PATTERN, "");
    if (FILE_NAME_PATTERN.test(word)) {
      yield word;
      if (strippedWord !== word && /^\/?[A-Za-z]\w{2}/.test(strippedWord)) yield strippedWord;
    } else if (/^(?:[~.]{0,2}\/|[A-Z]:\\|\\\\)[A-Za-z]/.test(strippedWord)) {
      const path = strippedWord.replace(TRAILING_TEXT_PATTERN, "");
      yield path;
      yield* extractFromUnspacedText(strippedWord.slice(path.length));
    } else if (word.startsWith("@") && word.length <= 12) yield word;
    else {
      const parts = chunk.split(UNSPACED_RUN_PATTERN).filter(({ length }) => length > 1 && length <= MAX_WORD_LENGTH);
      for (const part of parts) yield* extractFromWord(part);
    }
  }
}

function* extractFromWord(text: string): Generator<string> {
  const token = trimPunctuation(text);
  const baseToken = token.replace(LOCATION_SUFFIX_PATTERN, "");
  if (HANDLE_PATTERN.test(token) || (PORT_OR_TAG_PATTERN.test(token) && !FILE_NAME_PATTERN.test(baseToken))) {
    yield token;
    return;
  }
  const parts = (/[./]/.test(baseToken) ? baseToken : token).split(/[=&?]|(?=#)|:(?!(?<=\b[A-Z]:)\/|\\)/);
  for (const part of parts) {
    const word = trimPunctuation(/^#\d+$/.test(part) ? part : part.replace(/^#/, ""));
    if (isReference(word) || SHORT_NUMBER_PATTERN.test(word)) yield word;
    else yield* word.split(/[^\p{L}\p{M}\p{N}_$]/u).filter((segment) => isSymbol(segment) || /^\d{5,}$/.test(segment));
  }
}

/** Removes sentence punctuation and Markdown emphasis. */
function trimPunctuation(word: string): string {
  const trimmedWord = word.replace(/^(\.{3,}|[-+])+|[.:?+\\-]+$/g, "");
  return /^(_{1,2}|~~)(?!\w+$)(.+?)\1$/.exec(trimmedWord)?.[2] ?? trimmedWord;
}

function isReference(word: string): boolean {
  if (HANDLE_PATTERN.test(word) || VERSION_PATTERN.test(word) || FILE_NAME_PATTERN.test(word)) return true;
  if (!/[/\\]/.test(word)) return FILE_OR_HOST_PATTERN.test(word) || isOpaqueId(word);
  if (/^(?:\.\.?|~)\/\w/.test(word)) return true;
  // Excludes "and/or", fractions and escape sequences, and includes case numbers such as "2027/0042".
  if (/^[\p{Lu}\d/.-]+$/u.test(word) && /\d{3}/.test(word)) return word.length >= 6;
  const hasPathSyntax = /^[~./@%$]|^[a-z]:|^\\\\|[._-]/i.test(word) || word.split(/[/\\]/).length > 2;
  return word.length >= 4 && /\p{L}{2}/u.test(word) && hasPathSyntax;
}

/** An id mixes digits with letters, unlike "10000ms" or "utf8". A booking code can consist of capitals only. */
function isOpaqueId(word: string): boolean {
  if (!/^[\p{L}\p{N}_.-]+$/u.test(word)) return false;
  if (/^\p{Lu}[\p{Lu}\d]+-\d+$|^\p{Nd}{5,}$|^\p{Lu}{1,3}\d{3,}$|^\d+(?:[.-]\d+){2,}$/u.test(word)) return true;
  if (/^eyJ[\w-]+\.[\w-]+\.[\w-]+$/.test(word)) return true;
  if (word.length < 5 || (word.includes(".") && !/\d\.\d/.test(word))) return false;
  return (
    (word.replace(/\D/g, "").length > 1 && /\p{L}.*\d|^\d{3,}-?\p{Lu}+$/u.test(word)) ||
    /^(?=.*[A-Z])[A-Z\d]{6}$|^(?=.*\d)[A-Z\d-]{6,}$|^[A-Z]{6}[A-Z\d]{2}XXX$/.test(word) ||
    /^(?=.*\d)[a-f\d]{7,}$|^[a-f]{8,}$/.test(word)
  );
}

/** A word with an inner capital or an underscore, which prose would not have. */
function isSymbol(word: string): boolean {
  return SYMBOL_PATTERN.test(word) && /[a-z\d][A-Z]|[A-Z]{2}[a-z]{2}|_[A-Za-z]/.test(word);
}
