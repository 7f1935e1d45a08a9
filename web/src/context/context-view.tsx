import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { ResultOf } from "../../../src/gateway/methods/table.ts";
import { gateway } from "../gateway-client.ts";
import { runAction } from "../ui/dialog.tsx";
import { Card, QueryResult } from "../ui/states.tsx";
import { createSessionChangeFilter, useQuery } from "../use-query.ts";
import { Compactions } from "./compactions.tsx";
import { Notes, Pins } from "./memory.tsx";
import { TokenChart } from "./token-chart.tsx";
import { WindowBar } from "./window-bar.tsx";

export function ContextView({
  sessionKey: key,
  notePath,
  flushResult,
}: {
  sessionKey: string;
  notePath?: string;
  flushResult?: string;
}): VNode {
  const contextQuery = useQuery("sessions.context", { key }, createSessionChangeFilter(key));
  const tokensQuery = useQuery("sessions.tokens", { key }, createSessionChangeFilter(key));
  // Loading an earlier page freezes the series, because a reloaded latest page might not be contiguous with it.
  const [frozenSeries, setFrozenSeries] = useState<ResultOf<"sessions.tokens">>();
  const [isCompacting, setCompacting] = useState(false);
  const seriesQuery = { ...tokensQuery, data: frozenSeries ?? tokensQuery.data };
  const { points = [], nextCursor: cursor } = seriesQuery.data ?? {};

  const loadEarlierPage = async (): Promise<void> => {
    const page = await gateway.call("sessions.tokens", { key, cursor });
    setFrozenSeries({ ...page, points: [...page.points, ...points] });
  };
  const compactSession = async (): Promise<void> => {
    setCompacting(true);
    const result = await gateway.call("sessions.compact", { key }).finally(() => setCompacting(false));
    setFrozenSeries(undefined);
    if (!result.compacted) throw new Error(result.reason);
  };
  return (
    <div class="scroll page">
      <Card
        title="What the model sees"
        aside={
          <button type="button" disabled={isCompacting} onClick={() => runAction(compactSession)}>
            {isCompacting ? "Compacting…" : "Compact now"}
          </button>
        }
      >
        <QueryResult query={contextQuery}>{(report) => <WindowBar report={report} />}</QueryResult>
      </Card>
      <Card
        title="Tokens over time"
        aside={
          cursor && (
            <button type="button" onClick={() => runAction(loadEarlierPage)}>
              Show earlier
            </button>
          )
        }
      >
        <QueryResult query={seriesQuery}>
          {() => <TokenChart points={points} compactAt={contextQuery.data?.compactAt} />}
        </QueryResult>
      </Card>
      <div class="columns uneven">
        <Compactions sessionKey={key} points={points} />
        <div class="stack">
          <Pins sessionKey={key} />
          <Notes sessionKey={key} initialPath={notePath} flushResult={flushResult} />
        </div>
      </div>
    </div>
  );
}
