import { buildContextView } from "../../context/context-view.ts";
import type { SessionLoader } from "../../sessions/session-loader.ts";
import { createUnknownSessionError } from "../../storage/shared/walk-session.ts";
import type { HistoryStore, Storage } from "../../storage/storage.ts";
import type { Entry } from "../../transcript/entry.ts";
import { createHistoryMapper, type HistoryItem, readPage } from "./history.ts";

type TimelineMarker = { id: string; timestamp: number } & ({ kind: "branch"; summary: string } | { kind: "silent" });

export type TimelineItem = (HistoryItem | TimelineMarker) & {
  /** How much of the item the next model request contains. */
  seen: "whole" | "part" | "none";
  /** The cursor of a walk that starts at this item. */
  cursor: string;
};

export interface TimelineQuery {
  limit: number;
  cursor?: string;
  /** An entry id: selects the page that contains the entry and a few later items. */
  around?: string;
  /** An earlier session of the key. */
  sessionId?: string;
  /** The id of an earlier session: selects the first page after that session. */
  after?: string;
}

export interface Timeline {
  items: TimelineItem[];
  /** The id of the key's current session. Pages with different values must not be concatenated. */
  currentId: string;
  /** The earlier session that the items are from. */
  sessionId?: string;
  /** The preceding page: in this session, or at the end of the previous session. */
  before?: { cursor?: string; sessionId?: string };
  /** Whether the page ends at the session's current leaf. */
  isLatest: boolean;
}

export interface TimelineDependencies {
  storage: HistoryStore & Pick<Storage, "search">;
  sessionLoader: SessionLoader;
}

const FOLLOWING_PASSAGE_COUNT = 20;
const INDEX_WAIT_TIMEOUT_MS = 500;

/** Reads a history page with branch and silent-reply markers, and each item's visibility to the model. */
export async function readTimeline(
  dependencies: TimelineDependencies,
  key: string,
  query: TimelineQuery,
): Promise<Timeline> {
  const { storage } = dependencies;
  const { limit, cursor, around, after } = query;
  if (after)
    return readTimeline(dependencies, key, { limit, ...(await findFirstPageAfter(storage, key, after, limit)) });
  const session = await dependencies.sessionLoader.readSnapshot(key);
  const currentId = session.row.sessionId;
  // A resumed session has the entries of the one that it resumes, under the same ids.
  const isCurrent = (query.sessionId ?? currentId) === currentId || session.entries.some(({ id }) => id === around);
  const sessionId = isCurrent ? undefined : query.sessionId;
  const view = buildContextView(session.entries, session.agent.userTimezone);
  const visibilityById = new Map(
    view.items.map(({ entry, trim }) => [entry.id, trim ? ("part" as const) : ("whole" as const)]),
  );
  const toHistoryItem = createHistoryMapper(key, { omitImages: true });
  let newestEntryId: string | undefined;
  const readPageFrom = (
    from: Parameters<typeof storage.walkBranch>[1],
  ): Promise<{ items: TimelineItem[]; nextCursor?: string }> => {
    newestEntryId = undefined;
    return readPage(storage.walkBranch(key, from, sessionId), { limit }, (step) => {
      newestEntryId ??= step.entry.id;
      const item = toHistoryItem(step.entry) ?? toMarker(step.entry);
      return item && { ...item, seen: visibilityById.get(item.id) ?? "none", cursor: step.getCursor() };
    });
  };

  // Most targets are recent, so reading the latest page first usually avoids a wait for the index.
  let page = await readPageFrom(cursor ? { cursor } : undefined);
  const isTargetMissing = (): boolean => around !== undefined && !page.items.some(({ id }) => id === around);
  if (around && isTargetMissing())
    page = await readPageFrom({ entryId: await findLaterEntryId(storage, key, around) }).catch(() => page);
  // The later entry may be on another branch.
  if (around && isTargetMissing()) page = await readPageFrom({ entryId: around });

  const previousPage = page.nextCursor
    ? { cursor: page.nextCursor, sessionId }
    : await findPreviousSession(storage, key, sessionId);
  return {
    items: page.items,
    currentId,
    sessionId,
    before: previousPage,
    isLatest: isCurrent && newestEntryId === session.entries.at(-1)?.id,
  };
}

function toMarker(entry: Entry): TimelineMarker | undefined {
  const { id } = entry;
  const timestamp = Date.parse(entry.timestamp);
  if (entry.type === "branch_summary") return { kind: "branch", id, timestamp, summary: entry.summary };
  return entry.type === "message" && entry.message.role === "assistant" ? { kind: "silent", id, timestamp } : undefined;
}

/** Finds an entry shortly after `entryId`. Transcripts are walked backwards, but the search index is in write order. */
function findLaterEntryId(storage: Pick<Storage, "search">, key: string, entryId: string): Promise<string> {
  return storage.search.withCorpus({ keys: [key] }, INDEX_WAIT_TIMEOUT_MS, async (corpus) => {
    const passageId = await corpus.findFirstPassageId(entryId);
    const sourcePassage = passageId === undefined ? undefined : await corpus.readSource(passageId);
    for (let offset = FOLLOWING_PASSAGE_COUNT; passageId !== undefined && offset > 0; offset--) {
      const laterPassage = await corpus.readSource(passageId + offset);
      if (laterPassage && laterPassage.sessionId === sourcePassage?.sessionId) return laterPassage.entryId;
    }
    return entryId;
  });
}

/** Skips empty sessions. Walks the next session's whole branch, because entries link only to their parents. */
async function findFirstPageAfter(
  storage: HistoryStore,
  key: string,
  previousSessionId: string,
  limit: number,
): Promise<Pick<TimelineQuery, "cursor" | "sessionId">> {
  const sessions = await Array.fromAsync(storage.listSessions(key));
  const sessionIndex = sessions.findIndex(({ sessionId }) => sessionId === previousSessionId);
  if (sessionIndex < 0) throw createUnknownSessionError(previousSessionId);
  const toHistoryItem = createHistoryMapper(key);
  for (const { sessionId, walkBranch } of sessions.slice(0, sessionIndex).reverse()) {
    const earliestCursors: string[] = [];
    for await (const { entry, getCursor } of walkBranch()) {
      if (toHistoryItem(entry) ?? toMarker(entry)) earliestCursors.push(getCursor());
      if (earliestCursors.length > limit) earliestCursors.shift();
    }
    if (earliestCursors.length > 0)
      return { sessionId, cursor: earliestCursors.length < limit ? undefined : earliestCursors[0] };
  }
  return {};
}

async function findPreviousSession(
  storage: HistoryStore,
  key: string,
  sessionId: string | undefined,
): Promise<Timeline["before"]> {
  let isNext = false;
  for await (const session of storage.listSessions(key)) {
    if (isNext) return { sessionId: session.sessionId };
    isNext = session.sessionId === (sessionId ?? session.sessionId);
  }
  return undefined;
}
