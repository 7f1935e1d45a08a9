import { findJsonLimitViolation } from "./json-limits.ts";
import { LIMITS } from "./limits.ts";

/** A double preserves every decimal number that has at most 15 digits and an exponent of at most two digits. */
const LONG_NUMBER_PATTERN = /[\d.]{16}|\d[eE][+-]?\d{3}/;

/** A cheap filter: false means that `JSON.parse` rounds no number in `json`. */
export function hasLongNumber(json: string): boolean {
  // A reviver is recursive. Deeper text is refused by the depth limit of its input.
  return LONG_NUMBER_PATTERN.test(json) && !findJsonLimitViolation(json, LIMITS.lineDepth);
}

/** Like `JSON.parse`, but each number whose digits a double would change becomes `convert(source, rounded)`. */
export function parseExactJson(
  json: string,
  convert: (source: string, rounded: number) => unknown = (source) => JSON.rawJSON(source),
): unknown {
  if (!hasLongNumber(json)) return JSON.parse(json);
  return JSON.parse(json, (_key, value: unknown, { source = "" }: { source?: string } = {}) =>
    typeof value === "number" && String(value) !== source && LONG_NUMBER_PATTERN.test(source)
      ? convert(source, value)
      : value,
  );
}

/** Like `JSON.stringify`, but writes a `bigint` as a JSON number. */
export function stringifyExactJson(value: unknown): string {
  return JSON.stringify(value, (_key, item: unknown) => (typeof item === "bigint" ? JSON.rawJSON(String(item)) : item));
}
