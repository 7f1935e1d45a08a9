import { takeStart } from "../platform/text.ts";

/** Returns one page of `text`. `continuationHint` gives the model the next offset, if there is one. */
export function getPage(
  text: string,
  offset: number,
  maxChars: number,
): { start: number; page: string; continuationHint?: string } {
  const start = Math.max(0, Math.floor(offset));
  const page = takeStart(text.slice(start), maxChars);
  const nextOffset = start + page.length;
  return {
    start,
    page,
    continuationHint:
      nextOffset < text.length
        ? `[${text.length - nextOffset} more characters. Read on with offset ${nextOffset}.]`
        : undefined,
  };
}
