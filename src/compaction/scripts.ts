/**
 * Character class content for scripts whose words touch an identifier without a space. Korean is included because its
 * particles are suffixes.
 */
export const UNSPACED_SCRIPTS = String.raw`\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}ーｰ\p{sc=Hangul}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}`;

/** A character class, for the `v` flag: a letter, mark or digit of any other script. */
export const SPACED_CHAR = String.raw`[[\p{L}\p{M}\p{N}]--[${UNSPACED_SCRIPTS}]]`;
