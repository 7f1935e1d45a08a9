import type { VNode } from "preact";
import type { ResultOf } from "../../../src/gateway/methods/table.ts";
import { sum } from "../../../src/platform/record.ts";
import { formatCount, pluralize } from "../format.ts";

/** The bar's segments in request order: id, title, and the names of the `report.parts` that each one sums. */
const CONTEXT_PARTS = [
  ["system", "System and tools", ["system prompt", "tools"]],
  ["summary", "Summary", ["summary", "digest", "recent turns", "request"]],
  ["memory", "Memory", ["memory"]],
  ["carried", "Carried", ["carried"]],
  ["pins", "Pins", ["pins"]],
  ["tail", "Kept tail", ["user messages", "replies"]],
  ["results", "Tool results", ["tool results"]],
] as const;

export function WindowBar({ report }: { report: ResultOf<"sessions.context"> }): VNode {
  const { tokens, window, isFlushOn, flushAt, compactAt, isReported, shortened, model } = report;
  const formatWindowPercent = (tokenCount: number): string =>
    `${Math.max(0, Math.min(100, (100 * tokenCount) / window))}%`;
  const parts = CONTEXT_PARTS.map(([id, title, names]) => ({
    ...{ id, title },
    tokens: sum(report.parts, (part) => (names.some((name) => name === part.name) ? part.tokens : 0)),
  }));
  return (
    <>
      <p class="figure">
        <strong>
          {isReported ? "" : "~"}
          {tokens.toLocaleString("en")}
        </strong>{" "}
        of {window.toLocaleString("en")} tokens for {model}
        {shortened > 0 && `, with ${pluralize(shortened, "message")} shortened`}
      </p>
      {tokens > window && <p class="muted">That is more than fits, and has to be compacted first.</p>}
      <div class="window">
        <div class="parts">
          {parts.map(
            ({ id, title, tokens }) =>
              tokens > 0 && (
                <span
                  key={id}
                  class={`part-${id}`}
                  title={`${title}: ${tokens}`}
                  style={{ flex: `0 0 ${formatWindowPercent(tokens)}` }}
                />
              ),
          )}
        </div>
        {isFlushOn && (
          <span class="threshold above" style={{ left: formatWindowPercent(flushAt) }}>
            <span>Memory flush at {formatCount(Math.max(0, flushAt))}</span>
          </span>
        )}
        <span class="threshold below" style={{ left: formatWindowPercent(compactAt) }}>
          <span>Compaction at {formatCount(compactAt)}</span>
        </span>
      </div>
      <ul class="legend">
        {parts.map(({ id, title, tokens }) => (
          <li key={id}>
            <i class={`part-${id}`} /> {title} <b>{formatCount(tokens)}</b>
          </li>
        ))}
      </ul>
    </>
  );
}
