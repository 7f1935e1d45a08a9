/** Returns the text that `RowQuery.search` is matched against. Postgres stores it, so a change needs a migration. */
export function buildFilterText(key: string, labelDisplayNameAndSubject: readonly unknown[]): string {
  return normalizeFilterText([key, ...labelDisplayNameAndSubject].join(" "));
}

/** NFKC in lower case. U+034F divides long runs of combining marks, on which `normalize` takes quadratic time. */
export function normalizeFilterText(text: string): string {
  return text
    .replace(/[\p{M}\uff9e\uff9f]{30}/gu, "$&\u034f")
    .normalize("NFKC")
    .toLowerCase()
    .replaceAll("ς", "σ");
}
