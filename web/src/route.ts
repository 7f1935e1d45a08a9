import { Store } from "./store.ts";

export type Route =
  | { view: "sessions" | "housekeeping" }
  /** The URL parameter `at` is the id of the entry to scroll to, and `in` is the id of the session that contains it. */
  | { view: "conversation" | "context"; key: string; at?: string; in?: string };

export function formatHref(route: Route): string {
  const { view, ...params } = route;
  const definedParams = Object.entries(params).filter((param): param is [string, string] => param[1] !== undefined);
  return `#/${view}${definedParams.length > 0 ? `?${new URLSearchParams(definedParams)}` : ""}`;
}

export function navigateTo(route: Route): void {
  location.hash = formatHref(route);
}

function parseRoute(): Route {
  const [, view, query] = /^#\/(\w+)\??(.*)$/.exec(location.hash) ?? [];
  const { key, ...params } = Object.fromEntries(new URLSearchParams(query));
  if (key && (view === "conversation" || view === "context")) return { view, key, at: params.at, in: params.in };
  return { view: view === "housekeeping" ? view : "sessions" };
}

export const routeStore = new Store(parseRoute());
addEventListener("hashchange", () => routeStore.set(parseRoute()));
