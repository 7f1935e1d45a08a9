import { sum } from "../platform/record.ts";
import { type Block, type Message, toBlocks } from "../transcript/message.ts";

// A `size` is an uncalibrated token estimate. `calibrateTokens` converts sizes to the tokens of a specific model.

/** The role and the delimiters around each message and tool call. */
const FRAMING_TOKENS = 4;
/** Providers count about 750 to 1,600 tokens for a downscaled image. */
const IMAGE_TOKENS = 1200;

/** A longer text is estimated from evenly spaced samples, because a full pass would block the event loop. */
const MAX_SCANNED_LENGTH = 4_000_000;
const [SAMPLE_COUNT, SAMPLE_LENGTH] = [128, 4096];

const [SPACE, LOWER, UPPER, DIGIT, PUNCTUATION, OTHER] = [0, 1, 2, 3, 4, 5];

/**
 * Approximates a byte-pair tokenizer in one pass: a short word is one token, a long or mixed-case word is several,
 * three digits are one, and non-ASCII text is counted per character.
 */
export function estimateTextTokens(text: string): number {
  if (text.length > MAX_SCANNED_LENGTH) {
    const stride = text.length / SAMPLE_COUNT;
    const samples = Array.from({ length: SAMPLE_COUNT }, (_, index) =>
      text.slice(index * stride).slice(0, SAMPLE_LENGTH),
    );
    return Math.ceil((sum(samples, estimateTextTokens) * stride) / SAMPLE_LENGTH);
  }
  let size = 0;
  let previousKind = OTHER;
  let runIndex = 0;
  for (let index = 0; index < text.length; index++) {
    const code = text.charCodeAt(index);
    const kind = classifyCharacter(code);
    const isSameRun = kind === previousKind || (kind === LOWER && previousKind === UPPER);
    runIndex = isSameRun ? runIndex + 1 : 0;
    previousKind = kind;
    if (kind === LOWER) size += runIndex === 0 ? 1 : runIndex > 5 ? 0.25 : 0;
    else if (kind === UPPER) size += runIndex === 0 ? 1 : 0.3;
    else if (kind === DIGIT) size += runIndex % 3 === 0 ? 1 : 0;
    else if (kind === PUNCTUATION) size += runIndex === 0 ? 0.9 : code === text.charCodeAt(index - 1) ? 0.2 : 0.5;
    else if (kind === SPACE) size += code === 10 ? 0.9 : runIndex === 1 ? 0.5 : runIndex > 1 ? 0.1 : 0;
    else size += estimateNonAsciiTokens(code);
  }
  return Math.ceil(size);
}

function classifyCharacter(code: number): number {
  if (code >= 97 && code <= 122) return LOWER;
  if (code <= 32) return SPACE;
  if (code >= 65 && code <= 90) return UPPER;
  if (code >= 48 && code <= 57) return DIGIT;
  return code < 128 ? PUNCTUATION : OTHER;
}

function estimateNonAsciiTokens(code: number): number {
  // Accented Latin, Greek, Cyrillic, Hebrew and Arabic; then Indic scripts and Thai; then UTF-16 surrogates.
  if (code < 0x900) return 0.45;
  if (code < 0x2000) return 0.7;
  return code >= 0xd800 && code < 0xe000 ? 1.2 : 1;
}

export function estimateMessageTokens(message: Message): number {
  return FRAMING_TOKENS + sum(toBlocks<Block>(message.content), estimateBlockTokens);
}

function estimateBlockTokens(block: Block): number {
  switch (block.type) {
    case "text":
      return estimateTextTokens(block.text);
    case "thinking":
      return estimateTextTokens(block.thinking);
    case "image":
      return IMAGE_TOKENS;
    case "toolCall":
      return FRAMING_TOKENS + estimateTextTokens(`${block.id} ${block.name} ${JSON.stringify(block.arguments)}`);
    default:
      return 0;
  }
}
