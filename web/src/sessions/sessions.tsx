import type { VNode } from "preact";
import { useEffect, useLayoutEffect, useState } from "preact/hooks";
import type { WireSession } from "../../../src/gateway/protocols/openclaw/wire-types.ts";
import { formatAge, formatCost, formatTime, getSessionKind, getSessionTitle, pluralize } from "../format.ts";
import { formatHref } from "../route.ts";
import { runAction } from "../ui/dialog.tsx";
import { Icon } from "../ui/icon.tsx";
import { ContextMeter, EmptyState, QueryResult } from "../ui/states.tsx";
import { useQuery } from "../use-query.ts";
import { createSession, SessionMenu } from "./actions.tsx";
import { FirstRun } from "./first-run.tsx";
import { SearchResults } from "./search-results.tsx";

const PAGE_SIZE = 50;
const SEARCH_DEBOUNCE_MS = 150;

export function Sessions(): VNode {
  // `history.state` stores `search` and `offset`, so that back navigation restores them.
  const [{ search, offset }, setListParams] = useState<{ search: string; offset: number }>(
    history.state ?? { search: "", offset: 0 },
  );
  const [inputText, setInputText] = useState(search);
  useLayoutEffect(() => history.replaceState({ search, offset }, ""), [search, offset]);
  useEffect(() => {
    const timer = setTimeout(
      () => inputText.trim() === search || setListParams({ search: inputText.trim(), offset: 0 }),
      SEARCH_DEBOUNCE_MS,
    );
    return () => clearTimeout(timer);
  }, [inputText, search]);
  const query = useQuery(
    "sessions.list",
    { limit: PAGE_SIZE, offset, search: search || undefined },
    // Reloading on `tick` refreshes the relative times.
    ({ event, payload }) =>
      event === "sessions.changed" || event === "tick" || (event === "agent" && payload.stream === "lifecycle"),
  );
  const { totalCount = 0, defaults } = query.data ?? {};
  const changePage = (pageDelta: number): void => setListParams({ search, offset: offset + pageDelta * PAGE_SIZE });
  return (
    <>
      <header class="bar">
        <h1>Sessions</h1>
        <label class="search">
          <Icon name="search" />
          <input
            type="search"
            aria-label="Search"
            placeholder="Filter by name, or search what was said"
            value={inputText}
            onInput={(event) => setInputText(event.currentTarget.value)}
          />
        </label>
        <button type="button" class="primary" onClick={() => runAction(createSession)}>
          <Icon name="plus" /> New
        </button>
      </header>
      <div class="scroll page">
        {defaults?.modelProvider === "offline" && !search && <FirstRun isOpen={totalCount < 2} />}
        <QueryResult query={query}>
          {({ sessions, defaults }) =>
            sessions.length > 0 ? (
              <SessionTable sessions={sessions} contextWindow={defaults.contextTokens} />
            ) : search ? (
              <p class="muted">No session has that in its name.</p>
            ) : (
              <EmptyState title="No sessions yet">
                <a href={formatHref({ view: "conversation", key: "main" })}>Start the main conversation</a>
              </EmptyState>
            )
          }
        </QueryResult>
        {(totalCount > PAGE_SIZE || offset > 0) && (
          <p class="pager">
            <span class="muted">
              {offset + 1}–{Math.min(totalCount, offset + PAGE_SIZE)} of {pluralize(totalCount, "session")}
            </span>
            <button type="button" disabled={offset === 0} onClick={() => changePage(-1)}>
              Newer
            </button>
            <button type="button" disabled={offset + PAGE_SIZE >= totalCount} onClick={() => changePage(1)}>
              Older
            </button>
          </p>
        )}
        {search && <SearchResults query={search} />}
      </div>
    </>
  );
}

function SessionTable({ sessions, contextWindow }: { sessions: WireSession[]; contextWindow: number | null }): VNode {
  return (
    <table class="list" aria-label="Sessions">
      <thead>
        <tr>
          <th>Session</th>
          <th class="wide">Kind</th>
          <th class="wide">Channel</th>
          <th class="wider">Model</th>
          <th>Active</th>
          <th>Context</th>
          <th class="wide right">Compactions</th>
          <th class="wide right">Cost</th>
          <th>
            <span class="visually-hidden">Actions</span>
          </th>
        </tr>
      </thead>
      <tbody>
        {sessions.map((session) => (
          <tr key={session.key}>
            <td class="name">
              <a href={formatHref({ view: "conversation", key: session.key })} title={session.key}>
                <bdi>{getSessionTitle(session)}</bdi>
              </a>
              <small class="narrow">
                {[getSessionKind(session), session.channel, session.model].filter(Boolean).join(" · ")}
              </small>
            </td>
            <td class="wide">
              <span class="tag">{getSessionKind(session)}</span>
            </td>
            <td class="wide">{session.channel ?? session.lastChannel ?? "–"}</td>
            <td class="wider">{session.model}</td>
            <td title={formatTime(session.updatedAt ?? 0)}>
              {session.hasActiveRun ? <span class="running">running</span> : formatAge(session.updatedAt ?? 0)}
            </td>
            <td>
              <ContextMeter usedTokens={session.totalTokens} windowTokens={session.contextTokens ?? contextWindow} />
            </td>
            <td class="wide right">{session.compactionCount || "–"}</td>
            <td class="wide right">{formatCost(session.estimatedCostUsd)}</td>
            <td class="actions">
              <SessionMenu session={session} />
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}
