import { isRecord } from "../platform/record.ts";
import type { Fields } from "./source.ts";

// Lenient accessors for unvalidated source data. Tidemark's schemas validate the translated result.

export function getValue(value: unknown, path: readonly PropertyKey[]): unknown {
  return path.reduce((parent, key) => Reflect.get(Object(parent), key), value);
}

/** Returns the object at `path`, or `{}` if the value there is not an object. */
export function getFields(value: unknown, ...path: PropertyKey[]): Fields {
  const nestedValue = getValue(value, path);
  return isRecord(nestedValue) ? nestedValue : {};
}

export function toRecords(value: unknown): Fields[] {
  return Array.isArray(value) ? value.filter(isRecord) : [];
}

/** Returns the strings and numbers in the array `value` as strings, and drops other items. */
export function toStrings(value: unknown): string[] {
  const items: unknown[] = Array.isArray(value) ? value : [];
  return items.filter((item) => typeof item === "string" || typeof item === "number").map(String);
}

const MAX_LISTED_NAMES = 10;

/** Returns one report line that lists `names`, or no line if `names` is empty. */
export function formatNameList(label: string, names: readonly string[]): string[] {
  const suffix = names.length > MAX_LISTED_NAMES ? ` and ${names.length - MAX_LISTED_NAMES} more` : "";
  return names.length > 0 ? [`${label}: ${names.slice(0, MAX_LISTED_NAMES).join(", ")}${suffix}.`] : [];
}
