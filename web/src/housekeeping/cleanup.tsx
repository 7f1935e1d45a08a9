import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { ResultOf } from "../../../src/gateway/methods/table.ts";
import { formatBytes, pluralize } from "../format.ts";
import { gateway } from "../gateway-client.ts";
import { runAction, showDialog } from "../ui/dialog.tsx";
import { Card, QueryResult } from "../ui/states.tsx";
import { useQuery } from "../use-query.ts";

type CleanupReport = ResultOf<"sessions.cleanup">["stores"][number];

const MAX_LISTED_REMOVALS = 50;
const REASON_LABELS = {
  retention: "an old job run",
  missing: "no transcript",
  pruned: "too old",
  capped: "too many sessions",
  disk: "over the disk budget",
};

export function Cleanup(): VNode {
  const query = useQuery("sessions.cleanup", { allAgents: true, dryRun: true, enforce: true, details: true });
  const [statusText, setStatusText] = useState<string>();
  const applyCleanup = async (preview: CleanupReport): Promise<void> => {
    const text = `This will ${describeCleanup(preview)}. Deleted files cannot be brought back.`;
    if (
      (await showDialog({ title: "Apply the cleanup?", text, submitLabel: "Apply", isDangerous: true })) === undefined
    )
      return;
    setStatusText("Cleaning up…");
    const { stores } = await gateway
      .call("sessions.cleanup", { agent: preview.agentId, enforce: true })
      .finally(() => setStatusText(undefined));
    setStatusText(
      stores
        .map(
          (report) =>
            `Done: ${pluralize(report.beforeCount - report.afterCount, "session")} removed, ${pluralize(report.deletedFiles, "file")} deleted.`,
        )
        .join(" "),
    );
    query.reload();
  };
  return (
    <Card title="Disk and cleanup" aside={<span role="status">{statusText}</span>}>
      <QueryResult query={query}>
        {({ stores }) =>
          stores.map((store) => (
            <div key={store.agentId} class="stack">
              <p class="figure">
                <strong>{formatBytes(store.bytesBefore)}</strong> in {pluralize(store.beforeCount, "session")}
                {stores.length > 1 && ` of ${store.agentId}`}
                {store.diskBudget && `, with a budget of ${formatBytes(store.diskBudget.maxBytes)}`}
              </p>
              <p class="space-between">
                {store.wouldMutate ? `A cleanup would ${describeCleanup(store)}.` : "A cleanup would remove nothing."}
                {store.wouldMutate && (
                  <button type="button" onClick={() => runAction(() => applyCleanup(store))}>
                    Apply cleanup
                  </button>
                )}
              </p>
              {store.unmet.map((limit) => (
                <p key={limit} class="banner rounded">
                  {limit}
                </p>
              ))}
              {store.wouldMutate && <Removals removals={store.removals ?? []} />}
            </div>
          ))
        }
      </QueryResult>
    </Card>
  );
}

function Removals({ removals }: { removals: NonNullable<CleanupReport["removals"]> }): VNode {
  return (
    <ul class="runs" aria-label="What would go">
      {removals.slice(0, MAX_LISTED_REMOVALS).map(({ action, name, reason }) => (
        <li key={name}>
          <span class="tag">{action}</span> <code>{name}</code> <span class="muted">{REASON_LABELS[reason]}</span>
        </li>
      ))}
      {removals.length > MAX_LISTED_REMOVALS && <li class="muted">and {removals.length - MAX_LISTED_REMOVALS} more</li>}
    </ul>
  );
}

function describeCleanup({ beforeCount, afterCount, archivedFiles, deletedFiles }: CleanupReport): string {
  return `remove ${pluralize(beforeCount - afterCount, "session")}, archive ${pluralize(archivedFiles, "file")} and delete ${pluralize(deletedFiles, "file")}`;
}
