export const SILENT_TOKEN = "NO_REPLY";

// These rules apply to the stream, the final reply and the history. Models wrap the token in Markdown, quotes or JSON.
// Quantifiers are bounded and only `SCAN_LENGTH` characters at each end are scanned, so the cost is constant.
const SCAN_LENGTH = 96;
const MARKUP_SOURCE = "[\\s*_`\"'[(]{0,16}";
const LEADING_TOKEN_PATTERN = new RegExp(`^${MARKUP_SOURCE}NO_REPLY(?![\\p{L}\\p{N}]|_[\\p{L}\\p{N}])`, "iu");
const LEADING_MARKUP_PATTERN = new RegExp(`^${MARKUP_SOURCE}`);
const JSON_TOKEN = '{"action":"no_reply"}';
const TRAILING_TOKEN_PATTERN = /\s{0,16}\*{0,3}(?<![\p{L}\p{N}_`"'])NO_REPLY[*.]{0,4}$/iu;
const PARTIAL_TOKEN_PATTERN = /\s{0,16}\*{0,3}(?:(?<![\p{L}\p{N}_`"'])N(?:O(?:_(?:R(?:E(?:PL?)?)?)?)?)?)?$/iu;

export function isSilent(text: string): boolean {
  const prefix = text.trimStart().slice(0, SCAN_LENGTH);
  return LEADING_TOKEN_PATTERN.test(prefix) || normalizeJson(prefix) === JSON_TOKEN;
}

/** Returns "" for a silent reply, and otherwise `text` without trailing tokens. */
export function getVisibleText(text: string): string {
  return isSilent(text) ? "" : removeTrailingTokens(text.trim());
}

/** Returns the displayable part of a partial reply, which is always a prefix of the final visible text. */
export function getVisiblePrefix(text: string): string {
  const prefix = text.trimStart().slice(0, SCAN_LENGTH);
  const canBecomeSilent =
    SILENT_TOKEN.startsWith(prefix.replace(LEADING_MARKUP_PATTERN, "").toUpperCase()) ||
    JSON_TOKEN.startsWith(normalizeJson(prefix));
  if (canBecomeSilent || isSilent(text)) return "";
  return removeTrailingTokens(removeSuffix(text.trim(), PARTIAL_TOKEN_PATTERN));
}

function removeTrailingTokens(text: string): string {
  const strippedText = removeSuffix(text, TRAILING_TOKEN_PATTERN);
  // Some models repeat the token. A fixed number of passes keeps the cost independent of the text length.
  return [1, 2, 3].reduce((remainingText) => removeSuffix(remainingText, TRAILING_TOKEN_PATTERN), strippedText);
}

function removeSuffix(text: string, pattern: RegExp): string {
  const length = pattern.exec(text.slice(-SCAN_LENGTH))?.[0].length ?? 0;
  return text.slice(0, text.length - length).trimEnd();
}

function normalizeJson(text: string): string {
  return text.replace(/\s/g, "").toLowerCase();
}
