import { z } from "zod";
import { escapeMarkers } from "../context/escape-markers.ts";
import { estimateTextTokens } from "../context/estimate.ts";
import { DAY_MS } from "../platform/clock.ts";
import { createInputError } from "../platform/error.ts";
import { toExcerpt } from "../platform/text.ts";
import { formatSource } from "../recall/format-source.ts";
import { openEntry } from "../recall/open-entry.ts";
import { type SearchHit, searchHistory } from "../recall/search.ts";
import type { PassageSource } from "../storage/search.ts";
import { getPage } from "./page.ts";
import { defineTool, type Tool } from "./tool.ts";

const INDEX_WAIT_TIMEOUT_MS = 10_000;
const MAX_HITS = 10;
const MAX_RESULT_TOKENS = 1500;
const SNIPPET_LENGTH = 400;
const NEIGHBOUR_EXCERPT_LENGTH = 300;

const recallTool = defineTool({
  name: "recall",
  description: "Search all earlier messages, tool results and notes. Dates are YYYY-MM-DD.",
  args: z.object({ query: z.string(), since: z.string().optional(), until: z.string().optional() }),
  async run({ query, since, until }, { searchIndex, scope, timeZone, maxChars, turnEntryIds }) {
    const period = { since: parseDate(since), until: until ? (parseDate(until) ?? 0) + DAY_MS : undefined };
    const request = {
      query,
      ...period,
      limit: MAX_HITS,
      snippetLength: SNIPPET_LENGTH,
      waitMs: INDEX_WAIT_TIMEOUT_MS,
      excludedEntryIds: turnEntryIds,
    };
    const { hits, indexing } = await searchHistory(searchIndex, scope, request);
    const formatHit = (hit: SearchHit): string => {
      const offsetHint = hit.length > SNIPPET_LENGTH ? ` (at offset ${hit.offset} of ${hit.length})` : "";
      return `[${formatSource(hit, timeZone)}] id ${hit.entryId}${offsetHint}\n${escapeMarkers(hit.snippet)}`;
    };
    let remainingTokens = Math.min(MAX_RESULT_TOKENS, maxChars / 6);
    const formattedHits = hits.map(formatHit).filter((text, hitIndex) => {
      remainingTokens -= estimateTextTokens(text);
      return hitIndex === 0 || remainingTokens >= 0;
    });
    return [
      ...formattedHits,
      formattedHits.length === 0 && "Nothing was found.",
      indexing && "Older messages are still being indexed.",
    ]
      .filter(Boolean)
      .join("\n\n");
  },
});

const recallOpenTool = defineTool({
  name: "recall_open",
  description: "Read an earlier entry word for word, in pages.",
  args: z.object({ id: z.string(), offset: z.number().optional() }),
  async run({ id, offset = 0 }, { searchIndex, scope, timeZone, maxChars }) {
    const { entry, previousEntry, nextEntry } = await openEntry(searchIndex, scope, id.trim(), INDEX_WAIT_TIMEOUT_MS);
    const { start, page, continuationHint } = getPage(entry.text, offset, maxChars);
    if (start >= entry.text.length) throw createInputError(`The entry has only ${entry.text.length} characters.`);
    const formatNeighbour = (label: string, neighbour: PassageSource | undefined): string | undefined =>
      neighbour &&
      `${label}: [${formatSource(neighbour, timeZone)}] id ${neighbour.entryId}\n${escapeMarkers(toExcerpt(neighbour.text, NEIGHBOUR_EXCERPT_LENGTH))}`;
    return [
      start === 0 && formatNeighbour("Before it", previousEntry),
      `[${formatSource(entry, timeZone)}] id ${entry.entryId}\n${escapeMarkers(page)}`,
      continuationHint ?? formatNeighbour("After it", nextEntry),
    ]
      .filter(Boolean)
      .join("\n\n");
  },
});

function parseDate(date: string | undefined): number | undefined {
  if (!date) return undefined;
  if (!/^\d{4}-\d\d-\d\d/.test(date) || !Date.parse(date.slice(0, 10)))
    throw createInputError(`"${date}" is not a date like 2027-01-02.`);
  return Date.parse(date.slice(0, 10));
}

export const RECALL_TOOLS: readonly Tool[] = [recallTool, recallOpenTool];
