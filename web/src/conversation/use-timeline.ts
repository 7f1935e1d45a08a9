import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { ConnectionLost } from "../../../src/gateway/connection.ts";
import type { ParamsOf, ResultOf } from "../../../src/gateway/methods/table.ts";
import { describeError } from "../../../src/platform/error.ts";
import { type ClientEvent, gateway } from "../gateway-client.ts";
import { createCoalescingLoader } from "../use-query.ts";

type TimelinePage = ResultOf<"sessions.timeline">;
export type TimelineItem = TimelinePage["items"][number] & { sessionId?: string };
export type TimelineRow = TimelineItem | { kind: "reset"; id: string };

export interface Timeline extends Omit<TimelinePage, "items"> {
  rows: TimelineRow[];
}

interface TimelineQuery {
  timeline?: Timeline;
  error?: string;
  reload(): void;
  loadOlder(before: Timeline["before"]): void;
  loadNewer(): void;
}

const RELOAD_INTERVAL_MS = 40;

/** Loads a session's history. Events only trigger a reload, so a repeated event cannot duplicate a message. */
export function useTimeline(key: string, initialQuery: { around?: string; sessionId?: string }): TimelineQuery {
  const [state, setState] = useState<{ timeline?: Timeline; error?: string }>({});
  const timelineRef = useRef<Timeline | undefined>(undefined);
  const actions = useMemo(() => {
    let updateQueue = Promise.resolve();
    /** Serializes updates, so that each page is merged into the result of the previous update. */
    const enqueueUpdate = (
      updateTimeline: (timeline: Timeline | undefined) => Promise<Timeline | undefined>,
    ): Promise<void> => {
      updateQueue = updateQueue.then(async () => {
        try {
          timelineRef.current = await updateTimeline(timelineRef.current);
          setState({ timeline: timelineRef.current });
        } catch (error) {
          if (!(error instanceof ConnectionLost))
            setState({ timeline: timelineRef.current, error: describeError(error) });
        }
      });
      return updateQueue;
    };
    const fetchPage = async (query: Omit<ParamsOf<"sessions.timeline">, "key">): Promise<Timeline> => {
      const { items, ...page } = await gateway.call("sessions.timeline", { key, ...query });
      return { ...page, rows: items.map((item) => ({ ...item, sessionId: page.sessionId })) };
    };
    return {
      ...createCoalescingLoader(
        () =>
          enqueueUpdate(async (timeline) =>
            !timeline
              ? fetchPage(initialQuery)
              : timeline.isLatest
                ? mergeNewerPage(timeline, await fetchPage({}))
                : timeline,
          ),
        RELOAD_INTERVAL_MS,
      ),
      loadOlder: (before: Timeline["before"]) =>
        enqueueUpdate(async (timeline) => {
          if (!timeline || !before || timeline.before !== before) return timeline;
          const page = await fetchPage(before);
          const shouldOmitReset = before.cursor || timeline.rows[0]?.kind === "reset";
          const resetRows = shouldOmitReset ? [] : [createResetRow(before.sessionId)];
          return { ...timeline, before: page.before, rows: concatRows(page.rows, resetRows, timeline.rows) };
        }),
      loadNewer: () =>
        enqueueUpdate(async (timeline) => {
          const lastRow = timeline?.rows.findLast((row) => row.kind !== "reset");
          if (!timeline || !lastRow) return fetchPage({});
          const { id, sessionId } = lastRow;
          let page = await fetchPage({ around: id, sessionId });
          // `around` uses the search index, which may lag and contains only entries with text.
          if (page.rows.at(-1)?.id === id) page = await fetchPage({ sessionId });
          if (page.rows.at(-1)?.id !== id || !sessionId) return mergeNewerPage(timeline, page);
          page = await fetchPage({ after: sessionId });
          if (page.currentId !== timeline.currentId) return page;
          return {
            ...page,
            before: timeline.before,
            rows: concatRows(timeline.rows, [createResetRow(sessionId)], page.rows),
          };
        }),
    };
  }, [key]);
  useEffect(() => {
    actions.reload();
    const unsubscribe = gateway.on((event) => shouldReloadTimeline(event, key) && actions.reload());
    return () => {
      unsubscribe();
      actions.stop();
    };
  }, [actions]);
  return { ...state, ...actions };
}

function createResetRow(sessionId: string | undefined): TimelineRow {
  return { kind: "reset", id: `reset ${sessionId}` };
}

/** Removes duplicates, because a resumed session shares its first entries with the session that it resumes. */
function concatRows(earlierRows: TimelineRow[], separatorRows: TimelineRow[], laterRows: TimelineRow[]): TimelineRow[] {
  const laterIds = new Set(laterRows.map(({ id }) => id));
  return [...earlierRows.filter(({ id }) => !laterIds.has(id)), ...separatorRows, ...laterRows];
}

function shouldReloadTimeline({ event, payload }: ClientEvent, key: string): boolean {
  if (event === "connected") return true;
  if (event === "chat") return payload.sessionKey === key && (payload.state !== "delta" || payload.seq <= 2);
  return (
    (event === "sessions.changed" || (event === "agent" && payload.stream !== "thinking")) && payload.sessionKey === key
  );
}

/** Drops the older rows if `page` does not overlap them, or if a new compaction may have changed their `seen`. */
function mergeNewerPage(timeline: Timeline, page: Timeline): Timeline {
  const overlapIndex = timeline.rows.findIndex(({ id }) => id === page.rows[0]?.id);
  const isNewCompaction = (row: TimelineRow): boolean =>
    row.kind === "compaction" && !timeline.rows.some(({ id }) => id === row.id);
  if (
    overlapIndex < 0 ||
    timeline.currentId !== page.currentId ||
    (timeline.isLatest && page.rows.some(isNewCompaction))
  )
    return page;
  return { ...page, before: timeline.before, rows: [...timeline.rows.slice(0, overlapIndex), ...page.rows] };
}
