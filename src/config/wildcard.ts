export interface NameFilter {
  /** Unset allows every name. */
  allow?: readonly string[];
  deny: readonly string[];
}

/** Patterns are case-insensitive, `*` matches any text, and `deny` takes precedence. */
export function isAllowed(name: string, { allow, deny }: NameFilter): boolean {
  const matchesPattern = (pattern: string): boolean =>
    new RegExp(`^${pattern.split("*").map(RegExp.escape).join(".*")}$`, "i").test(name);
  return (!allow || allow.some(matchesPattern)) && !deny.some(matchesPattern);
}
