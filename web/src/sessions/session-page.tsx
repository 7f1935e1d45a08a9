import type { VNode } from "preact";
import { useEffect } from "preact/hooks";
import { ContextView } from "../context/context-view.tsx";
import { Conversation } from "../conversation/conversation.tsx";
import { getSessionTitle } from "../format.ts";
import { formatHref, type Route } from "../route.ts";
import { Menu } from "../ui/menu.tsx";
import { ContextMeter, QueryResult } from "../ui/states.tsx";
import { useQuery } from "../use-query.ts";
import { SessionMenu } from "./actions.tsx";
import { Settings } from "./settings.tsx";

export function SessionPage({ route }: { route: Extract<Route, { key: string }> }): VNode {
  // The result also contains the canonical session key, which events use.
  const query = useQuery(
    "sessions.describe",
    { key: route.key },
    ({ event, payload }) =>
      (event === "sessions.changed" || (event === "agent" && payload.stream === "lifecycle")) &&
      payload.sessionKey.endsWith(route.key),
  );
  const session = query.data?.session ?? undefined;
  const key = query.data?.key ?? route.key;
  const title = getSessionTitle(session ?? { key });
  useEffect(() => {
    document.title = `${title} · Tidemark`;
    return () => {
      document.title = "Tidemark";
    };
  }, [title]);
  return (
    <>
      <header class="bar session-bar">
        <div class="title">
          <h1>
            <bdi>{title}</bdi>
          </h1>
          <small>
            {session?.model}{" "}
            {session?.totalTokens !== undefined && (
              <ContextMeter usedTokens={session.totalTokens} windowTokens={session.contextTokens} />
            )}
          </small>
        </div>
        <nav class="tabs" aria-label="Session">
          {(["conversation", "context"] as const).map((view) => (
            <a key={view} href={formatHref({ view, key })} aria-current={route.view === view ? "page" : undefined}>
              {view === "context" ? "Context" : "Conversation"}
            </a>
          ))}
        </nav>
        <Menu icon="sliders" label="Settings">
          {() => <Settings sessionKey={key} session={session} />}
        </Menu>
        {session && <SessionMenu session={session} />}
      </header>
      <QueryResult query={query}>
        {() =>
          route.view === "context" ? (
            <ContextView sessionKey={key} notePath={route.at} flushResult={session?.memoryFlushResult} />
          ) : (
            <Conversation key={route.at} sessionKey={key} session={session} anchor={route} />
          )
        }
      </QueryResult>
    </>
  );
}
