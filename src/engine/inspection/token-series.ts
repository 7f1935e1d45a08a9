import type { HistoryStore } from "../../storage/storage.ts";
import { type CompactionReason, getEntryMetadata } from "../../transcript/entry.ts";
import { getPromptTokens } from "../../transcript/message.ts";

export type TokenPoint = {
  time: number;
} /** `cached` is the part of a call's prompt `tokens` that the provider read from its cache. */ & (
  | { kind: "call"; tokens: number; cached: number; isEstimate?: true }
  | { kind: "compaction"; id: string; reason?: CompactionReason; tokensBefore: number; tokens?: number }
);

/** These limits make the cost of a page independent of the transcript's size. */
const MAX_PAGE_ENTRIES = 4000;
const MAX_PAGE_DURATION_MS = 100;

/** Reads a page of the session's context sizes over time, starting from the end. Points are oldest first. */
export async function readTokenSeries(
  storage: HistoryStore,
  key: string,
  startCursor?: string,
): Promise<{ points: TokenPoint[]; nextCursor?: string }> {
  const points: TokenPoint[] = [];
  const deadline = performance.now() + MAX_PAGE_DURATION_MS;
  let entryCount = 0;
  for await (const { entry, getCursor } of storage.walkBranch(key, startCursor ? { cursor: startCursor } : undefined)) {
    if (++entryCount > MAX_PAGE_ENTRIES || (points.length > 0 && performance.now() > deadline))
      return { points: points.reverse(), nextCursor: getCursor() };
    const time = Date.parse(entry.timestamp) || 0;
    if (entry.type === "compaction") {
      const { reason, tokensAfter: tokens } = getEntryMetadata(entry).compaction ?? {};
      points.push({ kind: "compaction", time, id: entry.id, reason, tokensBefore: entry.tokensBefore, tokens });
    } else if (entry.type === "message" && entry.message.role === "assistant") {
      const { usage } = entry.message;
      const { promptEstimate } = getEntryMetadata(entry);
      if (promptEstimate) points.push({ kind: "call", time, tokens: promptEstimate, cached: 0, isEstimate: true });
      else if (getPromptTokens(usage) > 0)
        points.push({ kind: "call", time, tokens: getPromptTokens(usage), cached: usage.cacheRead || 0 });
    }
  }
  return { points: points.reverse() };
}
