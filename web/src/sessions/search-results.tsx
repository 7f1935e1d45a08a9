import type { VNode } from "preact";
import { formatTime, getSessionTitle } from "../format.ts";
import { formatHref } from "../route.ts";
import { Card, EmptyState, QueryResult } from "../ui/states.tsx";
import { useQuery } from "../use-query.ts";

function SessionTitle({ sessionKey: key }: { sessionKey: string }): string {
  return getSessionTitle(useQuery("sessions.describe", { key }).data?.session ?? { key });
}

export function SearchResults({ query }: { query: string }): VNode {
  const searchQuery = useQuery("sessions.search", { query, limit: 20 });
  const words = query.toLowerCase().match(/[\p{L}\p{N}]{2,}/gu) ?? [];
  const highlightMatches = (snippet: string): unknown[] =>
    snippet
      .split(/([\p{L}\p{N}]+)/u)
      .map((part) => (words.some((word) => part.toLowerCase().startsWith(word)) ? <mark>{part}</mark> : part));
  const reloadButton = searchQuery.data?.indexing && (
    <button type="button" class="quiet" onClick={searchQuery.reload}>
      Still indexing. Search again
    </button>
  );
  return (
    <Card title="In messages and notes" aside={reloadButton}>
      <QueryResult query={searchQuery}>
        {({ results }) =>
          results.length === 0 ? (
            <EmptyState title="Nothing was found" />
          ) : (
            <ul class="matches">
              {results.map(({ sessionKey: key, sessionId, messageId, role, timestamp, snippet }) => (
                <li key={`${key} ${messageId} ${snippet}`}>
                  <a
                    href={formatHref(
                      role === "note"
                        ? { view: "context", key, at: messageId }
                        : { view: "conversation", key, at: messageId, in: sessionId },
                    )}
                  >
                    <small>
                      <bdi>{role === "note" ? messageId : <SessionTitle sessionKey={key} />}</bdi> ·{" "}
                      {role === "toolResult" ? "tool result" : role} · {formatTime(timestamp)}
                    </small>
                    <span>{highlightMatches(snippet)}</span>
                  </a>
                </li>
              ))}
            </ul>
          )
        }
      </QueryResult>
    </Card>
  );
}
