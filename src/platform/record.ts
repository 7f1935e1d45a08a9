export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function pick<T extends object, K extends keyof T>(source: T, keys: readonly K[]): Partial<Pick<T, K>> {
  const subset: Partial<Pick<T, K>> = {};
  for (const key of keys) if (source[key] !== undefined) subset[key] = source[key];
  return subset;
}

/** Use it for an untrusted `name`, so that `constructor` and `__proto__` return undefined. */
export function getOwnProperty<Value>(table: Readonly<Record<string, Value>>, name: string): Value | undefined {
  return Object.hasOwn(table, name) ? table[name] : undefined;
}

export function sum<T>(items: Iterable<T>, getValue: (item: T) => number): number {
  let total = 0;
  for (const item of items) total += getValue(item);
  return total;
}

/** Returns undefined unless `text` is a valid JSON object. */
export function parseObject(text: string): Record<string, unknown> | undefined {
  try {
    const value: unknown = JSON.parse(text);
    return isRecord(value) ? value : undefined;
  } catch {
    return undefined;
  }
}
