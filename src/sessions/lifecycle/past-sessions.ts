import { toExcerpt } from "../../platform/text.ts";
import type { HistoryStore, PastSession, WalkItem } from "../../storage/storage.ts";
import type { Entry } from "../../transcript/entry.ts";
import { getContentText } from "../../transcript/message.ts";
import type { Snapshot } from "../session.ts";

export interface PastSessionSummary extends PastSession {
  /** The timestamp of the last entry. `lastMessage` is an excerpt of the last user message. */
  endedAt: number;
  lastMessage: string;
}

/** Yields the sessions of `key` before the current one, newest first. Skips those of another audience. */
export async function* listPastSessions(
  storage: HistoryStore,
  { key, row, audience }: Snapshot,
  idPrefix = "",
): AsyncGenerator<PastSessionSummary> {
  for await (const session of storage.listSessions(key)) {
    if (session.sessionId === row.sessionId || (session.audience ?? audience) !== audience) continue;
    if (!session.sessionId.startsWith(idPrefix)) continue;
    let endedAt: number | undefined;
    let lastMessage: string | undefined;
    for await (const { entry } of session.walkBranch()) {
      endedAt ??= Date.parse(entry.timestamp) || session.startedAt;
      if (entry.type === "branch_summary") lastMessage = "(taken back)";
      if (entry.type !== "message" || entry.message.role !== "user") continue;
      lastMessage = toExcerpt(getContentText(entry.message.content), 60);
      break;
    }
    if (endedAt !== undefined && lastMessage !== undefined) yield { ...session, endedAt, lastMessage };
  }
}

export async function* iterateEntries(walk: AsyncIterable<WalkItem>): AsyncGenerator<Entry> {
  for await (const { entry } of walk) yield entry;
}
