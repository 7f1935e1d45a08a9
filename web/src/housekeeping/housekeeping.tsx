import type { VNode } from "preact";
import type { UsageTotals } from "../../../src/models/usage-tracking.ts";
import { formatCost, formatCount, pluralize } from "../format.ts";
import { Card, QueryResult } from "../ui/states.tsx";
import { isSessionChange, useQuery } from "../use-query.ts";
import { Cleanup } from "./cleanup.tsx";
import { Jobs } from "./jobs.tsx";

const PERIODS = [
  ["today", "Today"],
  ["month", "This month"],
  ["total", "In all"],
] as const;

export function Housekeeping(): VNode {
  const statusQuery = useQuery("status", {}, isSessionChange);
  return (
    <>
      <header class="bar">
        <h1>Housekeeping</h1>
      </header>
      <div class="scroll page">
        {statusQuery.data?.warnings.map((warning) => (
          <p key={warning} class="banner rounded">
            {warning}
          </p>
        ))}
        <Jobs />
        <Card title="Spending">
          <QueryResult query={statusQuery}>
            {({ usage }) =>
              usage.map((agentUsage) => (
                <div key={agentUsage.agentId} class="stack">
                  {usage.length > 1 && <h3>{agentUsage.agentId}</h3>}
                  <div class="columns three">
                    {PERIODS.map(([period, title]) => (
                      <UsageSummary key={period} title={title} usage={agentUsage[period]} />
                    ))}
                  </div>
                </div>
              ))
            }
          </QueryResult>
        </Card>
        <Cleanup />
      </div>
    </>
  );
}

function UsageSummary({ title, usage }: { title: string; usage: UsageTotals }): VNode {
  const { calls, costUsd, inputTokens, outputTokens, unpricedCalls, byPurpose } = usage;
  return (
    <div class="amount">
      <small>{title}</small>
      <p class="figure">
        <strong>{costUsd ? formatCost(costUsd) : calls > 0 && unpricedCalls === calls ? "No price" : "$0"}</strong>
      </p>
      <small>
        {formatCount(inputTokens)} tokens in, {formatCount(outputTokens)} out
        {costUsd > 0 && unpricedCalls > 0 && `, ${pluralize(unpricedCalls, "call")} without a price`}
      </small>
      {byPurpose.map((purposeUsage) => (
        <small key={purposeUsage.purpose} class="space-between">
          <span>
            {purposeUsage.purpose}: {pluralize(purposeUsage.calls, "call")}
          </span>
          {purposeUsage.costUsd > 0 && formatCost(purposeUsage.costUsd)}
        </small>
      ))}
    </div>
  );
}
