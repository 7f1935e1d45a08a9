import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { TokenPoint } from "../../../src/engine/inspection/token-series.ts";
import type { Section } from "../../../src/transcript/entry.ts";
import { formatCount, formatTime, pluralize } from "../format.ts";
import { gateway } from "../gateway-client.ts";
import { formatHref, navigateTo } from "../route.ts";
import { runAction } from "../ui/dialog.tsx";
import { Markdown } from "../ui/markdown.tsx";
import { Card, EmptyState, QueryResult } from "../ui/states.tsx";
import { useQuery } from "../use-query.ts";

const REASON_LABELS = {
  manual: "on request",
  "auto-threshold": "at the threshold",
  "overflow-retry": "after an overflow",
};

const SECTION_STYLES: Record<Section["name"], [part: string, title: string] | undefined> = {
  summary: ["summary", "Summary"],
  digest: ["summary", "Digest, made without a model"],
  "recent turns": ["summary", "Last turns"],
  request: ["summary", "Open request"],
  memory: ["memory", "Memory notes"],
  carried: ["carried", "Carried word for word"],
  pins: ["pins", "Pins"],
  hint: undefined,
};

export function Compactions({ sessionKey, points }: { sessionKey: string; points: TokenPoint[] }): VNode {
  const compactions = points.filter((point) => point.kind === "compaction").reverse();
  const [selectedId, setSelectedId] = useState<string>();
  const expandedId = selectedId ?? compactions[0]?.id;
  return (
    <Card title="Compactions">
      {compactions.length === 0 && (
        <EmptyState title="None so far">The model still sees this whole session.</EmptyState>
      )}
      {compactions.map(({ id, time, reason, tokensBefore, tokens }) => (
        <div key={id} class="compaction">
          <button
            type="button"
            class="quiet"
            aria-expanded={id === expandedId}
            onClick={() => setSelectedId(id === expandedId ? "" : id)}
          >
            <b>
              {formatCount(tokensBefore)}
              {tokens ? ` → ${formatCount(tokens)}` : ""} tokens
            </b>
            <span class="muted">{[formatTime(time), reason && REASON_LABELS[reason]].filter(Boolean).join(", ")}</span>
          </button>
          {id === expandedId && <CompactionDetail checkpoint={{ key: sessionKey, checkpointId: id }} />}
        </div>
      ))}
    </Card>
  );
}

function CompactionDetail({ checkpoint }: { checkpoint: { key: string; checkpointId: string } }): VNode {
  const forkSession = async (): Promise<void> =>
    navigateTo({ view: "conversation", key: (await gateway.call("sessions.compaction.branch", checkpoint)).key });
  return (
    <QueryResult query={useQuery("sessions.compaction.explain", checkpoint)}>
      {({ sections, span }) => (
        <div class="stack">
          <p class="space-between">
            {span ? (
              <span>
                It replaced{" "}
                <a href={formatHref({ view: "conversation", key: checkpoint.key, at: span.lastId })}>
                  {pluralize(span.messages, "message")}
                </a>
                , from {formatTime(span.from)} on.
              </span>
            ) : (
              <span>It shortened the summary before it.</span>
            )}
            <button type="button" onClick={() => runAction(forkSession)}>
              Fork from before it
            </button>
          </p>
          {sections.map(({ name, text }) => {
            const [part, title] = SECTION_STYLES[name] ?? [];
            return (
              title && (
                <div key={name} class={`section part-${part}`}>
                  <h3>{title}</h3>
                  <Markdown text={text} />
                </div>
              )
            );
          })}
        </div>
      )}
    </QueryResult>
  );
}
