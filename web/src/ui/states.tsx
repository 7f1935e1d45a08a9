import type { ComponentChildren, VNode } from "preact";
import { useEffect, useRef } from "preact/hooks";
import type { Query } from "../use-query.ts";

/** Renders `children` with the query's data, or else its loading or error state. */
export function QueryResult<Data>({
  query,
  children,
}: {
  query: Query<Data>;
  children(data: Data): ComponentChildren;
}): ComponentChildren {
  if (query.error) return <ErrorState error={query.error} onRetry={query.reload} />;
  return query.data === undefined ? <LoadingState /> : children(query.data);
}

export function LoadingState(): VNode {
  return (
    <p class="state loading" role="status">
      Loading…
    </p>
  );
}

export function ErrorState({ error, onRetry }: { error: string; onRetry(): void }): VNode {
  return (
    <p class="state failure" role="alert">
      {error}{" "}
      <button type="button" onClick={onRetry}>
        Try again
      </button>
    </p>
  );
}

export function EmptyState({ title, children }: { title: string; children?: ComponentChildren }): VNode {
  return (
    <p class="state empty">
      <strong>{title}</strong>
      {children}
    </p>
  );
}

/** Calls `onLoadMore` when scrolled near the viewport, and checks again whenever `page` changes. */
export function LoadMoreButton({
  label,
  page,
  onLoadMore,
}: {
  label: string;
  page: unknown;
  onLoadMore(): void;
}): VNode {
  const buttonRef = useRef<HTMLButtonElement>(null);
  useEffect(() => {
    const root = buttonRef.current?.closest(".scroll");
    const observer = new IntersectionObserver(
      (entries) => entries.at(-1)?.isIntersecting && buttonRef.current?.click(),
      {
        root,
        rootMargin: "600px",
      },
    );
    if (buttonRef.current) observer.observe(buttonRef.current);
    return () => observer.disconnect();
  }, [page]);
  return (
    <button ref={buttonRef} type="button" class="quiet more" onClick={onLoadMore}>
      {label}
    </button>
  );
}

export function Card({
  title,
  aside,
  children,
}: {
  title: string;
  aside?: ComponentChildren;
  children: ComponentChildren;
}): VNode {
  return (
    <section class="card" aria-label={title}>
      <header>
        <h2>{title}</h2>
        {aside}
      </header>
      {children}
    </section>
  );
}

export function ContextMeter({
  usedTokens,
  windowTokens,
}: {
  usedTokens: number | undefined;
  windowTokens: number | null | undefined;
}): VNode {
  if (usedTokens === undefined || !windowTokens) return <span class="muted">–</span>;
  const percent = Math.min(100, Math.round((100 * usedTokens) / windowTokens));
  return (
    <span class="meter" title={`${usedTokens} of ${windowTokens} tokens`}>
      <span class="track">
        <span class={percent >= 75 ? "high" : ""} style={{ width: `${percent}%` }} />
      </span>
      {percent}%
    </span>
  );
}
