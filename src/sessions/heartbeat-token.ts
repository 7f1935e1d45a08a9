export const HEARTBEAT_TOKEN = "HEARTBEAT_OK";

const MAX_PASSES = 16;
const MARKUP_SOURCE = "(?:[\\s*_`~]|</?\\w{1,10}>){0,16}";
const EDGE_TOKEN_PATTERN = new RegExp(
  `^${MARKUP_SOURCE}${HEARTBEAT_TOKEN}(?![\\p{L}\\p{N}])${MARKUP_SOURCE}[.!:]?|${MARKUP_SOURCE}${HEARTBEAT_TOKEN}${MARKUP_SOURCE}\\W{0,4}$`,
  "gu",
);

/** Removes the token from both ends of `text`. Returns "" if at most `ackMaxChars` characters remain after that. */
export function removeHeartbeatToken(text: string, ackMaxChars: number): string {
  let remainingText = text;
  // Some models repeat the token. Each pass scans the whole text, so the passes are limited.
  for (let pass = 0; pass < MAX_PASSES && remainingText.includes(HEARTBEAT_TOKEN); pass++) {
    const strippedText = remainingText.replace(EDGE_TOKEN_PATTERN, "").trim();
    if (strippedText === remainingText) break;
    if (strippedText.length <= ackMaxChars) return "";
    remainingText = strippedText;
  }
  return remainingText;
}
