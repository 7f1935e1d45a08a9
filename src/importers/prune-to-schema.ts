import { z } from "zod";
import { getValue } from "./lenient-fields.ts";
import type { Fields } from "./source.ts";

type Path = PropertyKey[];

interface PruneOptions {
  /** Returns the ancestor to remove instead of `path`, if removing only `path` would change its meaning. */
  getRemovalPath?(path: Path): Path;
  /** Returns whether to keep `value` although the schema rejects it. */
  isTolerated?(value: unknown): boolean;
}

/** Removes from `value` what `schema` rejects. Returns only the paths, because the values may be secrets. */
export function pruneToSchema(
  schema: z.ZodType,
  value: Fields,
  { getRemovalPath, isTolerated }: PruneOptions = {},
): string[] {
  const removedPaths: string[] = [];
  for (;;) {
    const issue = schema.safeParse(value).error?.issues.find(({ path }) => !isTolerated?.(getValue(value, path)));
    if (!issue) return removedPaths;
    const invalidPath = issue.code === "unrecognized_keys" ? [...issue.path, ...issue.keys.slice(0, 1)] : issue.path;
    const path = getRemovalPath?.(invalidPath) ?? invalidPath;
    // If a required field is missing, remove its nearest existing ancestor.
    const removedPath = path
      .map((_, depth) => path.slice(0, path.length - depth))
      .find((prefix) => removeAtPath(value, prefix));
    if (!removedPath) return removedPaths;
    removedPaths.push(z.core.toDotPath(removedPath));
  }
}

/** Returns whether `path` existed. */
export function removeAtPath(value: unknown, path: Path): boolean {
  const parent: object = Object(getValue(value, path.slice(0, -1)));
  const lastKey = path.at(-1) ?? "";
  if (!Object.hasOwn(parent, lastKey)) return false;
  if (Array.isArray(parent)) parent.splice(Number(lastKey), 1);
  else Reflect.deleteProperty(parent, lastKey);
  return true;
}
