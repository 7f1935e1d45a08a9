import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { ResultOf } from "../../../src/gateway/methods/table.ts";
import { describeSchedule } from "../../../src/schedule/describe-schedule.ts";
import { formatAge, formatTime } from "../format.ts";
import { type ClientEvent, gateway } from "../gateway-client.ts";
import { formatHref } from "../route.ts";
import { runAction } from "../ui/dialog.tsx";
import { Card, EmptyState, QueryResult } from "../ui/states.tsx";
import { useQuery } from "../use-query.ts";

type Job = ResultOf<"cron.list">["jobs"][number];

const shouldReloadJobs = ({ event }: ClientEvent): boolean => event === "sessions.changed" || event === "tick";

export function Jobs(): VNode {
  const query = useQuery("cron.list", { includeDisabled: true }, shouldReloadJobs);
  return (
    <Card title="Jobs">
      <QueryResult query={query}>
        {({ jobs }) =>
          jobs.length === 0 ? (
            <EmptyState title="No jobs">
              <span>
                Ask for a reminder in a conversation, or run <code>tidemark cron add</code>.
              </span>
            </EmptyState>
          ) : (
            jobs.map((job) => <JobView key={job.id} job={job} onChange={query.reload} />)
          )
        }
      </QueryResult>
    </Card>
  );
}

function JobView({ job, onChange }: { job: Job; onChange(): void }): VNode {
  const { id, name, enabled, schedule, state, payload } = job;
  const [isOpen, setOpen] = useState(false);
  const [isRunning, setRunning] = useState(false);
  const runJob = async (): Promise<void> => {
    setRunning(true);
    await runAction(() => gateway.call("cron.run", { id }));
    setRunning(false);
    setOpen(true);
    onChange();
  };
  const nextRunLabel = !enabled ? "paused" : state.nextRunAtMs && `next ${formatAge(state.nextRunAtMs)}`;
  return (
    <div class="job">
      <div class="space-between">
        <button type="button" class="quiet" aria-expanded={isOpen} onClick={() => setOpen(!isOpen)}>
          <b>{name}</b>
          <span class="muted">{[describeSchedule(schedule), nextRunLabel].filter(Boolean).join(", ")}</span>
          {state.lastStatus && <span class={`tag ${state.lastStatus}`}>{state.lastStatus}</span>}
        </button>
        <span class="buttons">
          <button type="button" disabled={isRunning} onClick={runJob}>
            {isRunning || state.runningAtMs ? "Running…" : "Run now"}
          </button>
          <button
            type="button"
            onClick={() =>
              runAction(() => gateway.call("cron.update", { id, patch: { enabled: !enabled } })).then(onChange)
            }
          >
            {enabled ? "Pause" : "Resume"}
          </button>
        </span>
      </div>
      {isOpen && <pre>{payload.kind === "agentTurn" ? payload.message : payload.text}</pre>}
      {isOpen && <JobRuns key={state.lastRunAtMs} id={id} />}
    </div>
  );
}

function JobRuns({ id }: { id: string }): VNode {
  return (
    <QueryResult query={useQuery("cron.runs", { id, limit: 10 })}>
      {({ entries }) => (
        <ul class="runs" aria-label="Runs">
          {entries.length === 0 && <li class="muted">It has not run yet.</li>}
          {entries.map(({ runId, runAtMs, durationMs, status, error, summary, sessionKey: key }) => (
            <li key={runId}>
              <span class={`tag ${status}`}>{status}</span>
              <a href={formatHref({ view: "conversation", key })}>{formatTime(runAtMs)}</a>
              <span class="muted">{(durationMs / 1000).toFixed(1)} s</span>
              <span class="plain">{error ?? summary}</span>
            </li>
          ))}
        </ul>
      )}
    </QueryResult>
  );
}
