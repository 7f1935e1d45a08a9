import type { VNode } from "preact";
import { getSessionTitle } from "./format.ts";
import { gateway } from "./gateway-client.ts";
import { Housekeeping } from "./housekeeping/housekeeping.tsx";
import logoUrl from "./mark.svg";
import { formatHref, type Route, routeStore } from "./route.ts";
import { SessionPage } from "./sessions/session-page.tsx";
import { Sessions } from "./sessions/sessions.tsx";
import { SignIn } from "./sign-in.tsx";
import { useStore } from "./store.ts";
import { Dialogs } from "./ui/dialog.tsx";
import { Icon } from "./ui/icon.tsx";
import { isSessionChange, useQuery } from "./use-query.ts";

export function App(): VNode {
  const status = useStore(gateway.status);
  const route = useStore(routeStore);
  if (status === "signed-out") return <SignIn />;
  return (
    <div class="shell">
      <Navigation route={route} />
      <main tabIndex={-1}>
        {status === "reconnecting" && (
          <p class="banner" role="status">
            The gateway cannot be reached. Reconnecting…
          </p>
        )}
        {"key" in route ? (
          <SessionPage key={route.key} route={route} />
        ) : route.view === "sessions" ? (
          <Sessions />
        ) : (
          <Housekeeping />
        )}
      </main>
      <Dialogs />
    </div>
  );
}

function Navigation({ route }: { route: Route }): VNode {
  const { data } = useQuery("sessions.list", { limit: 12 }, isSessionChange);
  return (
    <nav aria-label="Main">
      <button type="button" class="skip" onClick={() => document.querySelector("main")?.focus()}>
        Skip to the content
      </button>
      <span class="brand">
        <img src={logoUrl} alt="" /> <span>Tidemark</span>
      </span>
      {(["sessions", "housekeeping"] as const).map((view) => (
        <a
          key={view}
          class="nav-item"
          href={formatHref({ view })}
          aria-current={route.view === view ? "page" : undefined}
        >
          <Icon name={view} /> {view === "sessions" ? "Sessions" : "Housekeeping"}
        </a>
      ))}
      <div class="recent">
        {data?.sessions.length ? <h2>Recent</h2> : null}
        {data?.sessions.map((session) => (
          <a
            key={session.key}
            href={formatHref({ view: "conversation", key: session.key })}
            aria-current={"key" in route && route.key === session.key ? "page" : undefined}
          >
            <bdi>{getSessionTitle(session)}</bdi>
          </a>
        ))}
      </div>
      <button type="button" class="quiet nav-item sign-out" aria-label="Sign out" onClick={gateway.signOut}>
        <Icon name="signOut" /> <span>Sign out</span>
      </button>
    </nav>
  );
}
