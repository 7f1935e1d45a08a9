import { createInputError, TidemarkError } from "./error.ts";
import { LIMITS, MB } from "./limits.ts";

export class TooLargeError extends TidemarkError {
  constructor(subject: string, maxBytes: number) {
    const size = maxBytes % MB === 0 ? `${maxBytes / MB} MB` : `${maxBytes} bytes`;
    super("invalid_request", `${subject} is larger than ${size}.`);
  }
}

const [QUOTE, COMMA, BACKSLASH] = [0x22, 0x2c, 0x5c];
const [OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT] = [0x5b, 0x5d, 0x7b, 0x7d];

/**
 * Describes the limit that `json` exceeds, if any. Call it before parsing: 25 MB of `[{},{},…]` parse into a gigabyte
 * of objects, and `JSON.parse` accepts a depth that `JSON.stringify` cannot write.
 */
export function findJsonLimitViolation(
  json: string,
  maxDepth: number,
  maxValueCount = Number.POSITIVE_INFINITY,
): string | undefined {
  let [depth, valueCount] = [0, 1];
  for (let index = 0; index < json.length; index++) {
    const code = json.charCodeAt(index);
    if (code === QUOTE) index = findStringEnd(json, index);
    else if (code === CLOSE_ARRAY || code === CLOSE_OBJECT) depth--;
    else if (code === COMMA || code === OPEN_ARRAY || code === OPEN_OBJECT) {
      if (code !== COMMA && ++depth > maxDepth) return describeDepthViolation(maxDepth);
      if (++valueCount > maxValueCount) return `has more than ${maxValueCount} JSON values`;
    }
  }
  return undefined;
}

function findStringEnd(json: string, start: number): number {
  for (let index = json.indexOf('"', start + 1); index >= 0; index = json.indexOf('"', index + 1)) {
    let backslashCount = 0;
    while (json.charCodeAt(index - 1 - backslashCount) === BACKSLASH) backslashCount++;
    if (backslashCount % 2 === 0) return index;
  }
  return json.length;
}

/** Throws if `value` exceeds the limits of one stored message. A huge value is rejected without being serialised. */
export function checkStorable(subject: string, value: unknown): void {
  const createSizeError = (): Error => new TooLargeError(subject, LIMITS.messageBytes);
  let [length, valueCount] = [0, 0];
  const visit = (item: unknown, depth: number): void => {
    length += typeof item === "string" ? item.length + 1 : 1;
    if (length > LIMITS.messageBytes) throw createSizeError();
    if (++valueCount > LIMITS.jsonValues)
      throw createInputError(`${subject} has more than ${LIMITS.jsonValues} JSON values.`);
    if (typeof item !== "object" || item === null) return;
    if (depth > LIMITS.jsonDepth) throw createInputError(`${subject} ${describeDepthViolation(LIMITS.jsonDepth)}.`);
    for (const [name, child] of Object.entries(item)) {
      if (!Array.isArray(item)) length += name.length;
      visit(child, depth + 1);
    }
  };
  visit(value, 1);
  // Below a megabyte, JSON escaping cannot expand the text past the limit.
  if (length > MB && Buffer.byteLength(JSON.stringify(value)) > LIMITS.messageBytes) throw createSizeError();
}

function describeDepthViolation(maxDepth: number): string {
  return `is nested more than ${maxDepth} levels deep`;
}
