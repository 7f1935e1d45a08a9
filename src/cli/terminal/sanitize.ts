const UNSAFE_CHARACTER_PATTERN = /[[\p{Cc}\p{Bidi_Control}]--[\n\t]]/gv;

/** Removes control and bidi characters, so that untrusted text cannot control the terminal or reorder a line. */
export function sanitizeText(text: string): string {
  return text.replace(UNSAFE_CHARACTER_PATTERN, "");
}

/** Escapes the characters that `sanitizeText` removes, which is lossless in JSON. */
export function sanitizeJson(json: string): string {
  return json.replace(UNSAFE_CHARACTER_PATTERN, (character) =>
    character === "\r" ? "" : `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}
