import { eastAsianWidth } from "get-east-asian-width";
import { sum } from "../../platform/record.ts";

const SINGLE_WIDTH_PATTERN = /^[ -~█░]*$/;
const EMOJI_PATTERN = /^(?:\p{Emoji_Presentation}|\p{Emoji}\ufe0f)/u;
const UNSPACED_SCRIPT_PATTERN = /^[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]/u;
const ZERO_WIDTH_PATTERN = /^[\p{Mn}\p{Me}\p{Cf}]+$/u;

// Created on first use, because it takes milliseconds to load and most text is ASCII. `string-width` and `wrap-ansi`
// would add that cost, and that of their emoji patterns, to the start of every command.
let segmenter: Intl.Segmenter | undefined;

function splitGraphemes(text: string): string[] {
  if (SINGLE_WIDTH_PATTERN.test(text)) return [...text];
  segmenter ??= new Intl.Segmenter();
  return Array.from(segmenter.segment(text), ({ segment }) => segment);
}

/** Returns the width of `text` in terminal columns. A tab counts as its maximum width. */
export function getTextWidth(text: string): number {
  if (SINGLE_WIDTH_PATTERN.test(text)) return text.length;
  return sum(splitGraphemes(text), getGraphemeWidth);
}

function getGraphemeWidth(grapheme: string): number {
  if (grapheme === "\t") return 8;
  if (EMOJI_PATTERN.test(grapheme)) return 2;
  return ZERO_WIDTH_PATTERN.test(grapheme) ? 0 : eastAsianWidth(grapheme.codePointAt(0) ?? 0);
}

/** Wraps `line` at spaces. Splits a word only if it exceeds `maxWordWidth` or its script has no spaces. */
export function wrapLine(line: string, width: number, maxWordWidth: number = width): string[] {
  const rows: string[] = [];
  let row = "";
  let rowWidth = 0;
  for (const word of line.match(/ +|[^ ]+/g) ?? []) {
    for (const chunk of getTextWidth(word) > maxWordWidth || UNSPACED_SCRIPT_PATTERN.test(word)
      ? splitGraphemes(word)
      : [word]) {
      const chunkWidth = getTextWidth(chunk);
      if (rowWidth > 0 && rowWidth + chunkWidth > width && !chunk.startsWith(" ")) {
        rows.push(row.trimEnd());
        [row, rowWidth] = ["", 0];
      }
      row += chunk;
      rowWidth += chunkWidth;
    }
  }
  return [...rows, row];
}
