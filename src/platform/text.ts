/** At most the first `length` UTF-16 code units, without splitting a surrogate pair. */
export function takeStart(text: string, length: number): string {
  return text.slice(0, Math.max(0, splitsSurrogatePair(text, length) ? length - 1 : length));
}

/** At most the last `length` UTF-16 code units, without splitting a surrogate pair. */
export function takeEnd(text: string, length: number): string {
  const start = Math.max(0, text.length - length);
  return text.slice(splitsSurrogatePair(text, start) ? start + 1 : start);
}

/** Collapses whitespace, and truncates to one line of at most `length` code units. */
export function toExcerpt(text: string, length: number): string {
  // A V8 substring retains its parent string; the clone does not.
  const line = structuredClone(takeStart(text, length * 4))
    .replace(/\s+/g, " ")
    .trim();
  return line.length > length || text.length > length * 4 ? `${takeStart(line, length - 1)}…` : line;
}

function splitsSurrogatePair(text: string, index: number): boolean {
  return (text.codePointAt(index - 1) ?? 0) > 0xffff;
}

/** Drops a byte-order mark, and throws on bytes that are not UTF-8. */
export function decodeUtf8(bytes: Uint8Array): string {
  return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
}

export function pluralize(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

export function formatCount(count: number): string {
  if (count < 1000) return String(count);
  if (count >= 999_500) return `${Number((count / 1e6).toFixed(1))}M`;
  return `${Number((count / 1000).toFixed(count < 10_000 ? 1 : 0))}k`;
}

/** The suffix to append to `writtenText`. A `text` that does not extend it follows as a new paragraph. */
export function computeTextDelta(writtenText: string, text: string): string {
  if (text.startsWith(writtenText)) return text.slice(writtenText.length);
  return writtenText.startsWith(text) ? "" : `\n\n${text}`;
}

/** Adapts cumulative text, which a retry can replace, to an output that can only append. `onDelta` never gets "". */
export function createTextAppender(onDelta: (delta: string) => void): (text: string) => void {
  let writtenText = "";
  return (text) => {
    const delta = computeTextDelta(writtenText, text);
    if (!delta) return;
    writtenText = text;
    onDelta(delta);
  };
}
