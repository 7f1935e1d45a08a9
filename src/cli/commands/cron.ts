import { defineDuration } from "../../config/values.ts";
import type { Connection } from "../../gateway/client.ts";
import { createInputError } from "../../platform/error.ts";
import { toExcerpt } from "../../platform/text.ts";
import type { ListedJob } from "../../schedule/cron.ts";
import { describeSchedule } from "../../schedule/describe-schedule.ts";
import type { LoggedRun } from "../../schedule/scheduler.ts";
import { createUsageError, EXIT_CODES } from "../exit.ts";
import { formatTime } from "../format-message.ts";
import { type GatewayOptions, openGateway } from "../open-gateway.ts";
import { printJson } from "../terminal/print.ts";
import { printTable } from "../terminal/table.ts";

type JobOptionName = "name" | "agent" | "at" | "every" | "cron" | "tz" | "session" | "message" | "systemEvent" | "wake";
type RunOptionName = "model" | "thinking" | "channel" | "to" | "account" | "chatType";

interface CronOptions extends GatewayOptions, Partial<Record<JobOptionName | RunOptionName, string>> {
  deliver?: boolean;
  announce?: boolean;
  enable?: boolean;
  disable?: boolean;
  limit?: number;
  json?: boolean;
}

export async function listJobs(options: CronOptions): Promise<void> {
  await using gateway = await openGateway(options);
  const jobList = await gateway.call("cron.list", { includeDisabled: true });
  for (const problem of jobList.problems) console.error(problem);
  if (jobList.problems.length > 0) process.exitCode = EXIT_CODES.failed;
  if (options.json) printJson(jobList);
  else if (jobList.jobs.length > 0) printJobs(jobList.jobs);
  else console.log("No jobs.");
}

export async function saveJob(idOrName: string | undefined, options: CronOptions): Promise<void> {
  const fields = buildJobFields(options);
  if (!idOrName && !(fields.schedule && fields.payload))
    throw createUsageError("A job needs one of --at, --every and --cron, and one of --message and --system-event.");
  if (Object.keys(fields).length === 0) throw createUsageError("No change was given. Add --help to see the options.");
  const name = options.name ?? toExcerpt(options.message ?? options.systemEvent ?? "", 40);
  await using gateway = await openGateway(options, "write");
  const job = await (idOrName
    ? gateway.call("cron.update", { id: await resolveJobId(gateway, idOrName), patch: fields })
    : gateway.call("cron.add", { ...fields, name }));
  if (!gateway.url) console.error("No gateway is running on this machine, and jobs run only while one is.");
  if (options.json) printJson(job);
  else printJobs([job]);
}

export async function removeJob(idOrName: string, options: CronOptions): Promise<void> {
  await using gateway = await openGateway(options, "write");
  const result = await gateway.call("cron.remove", { id: await resolveJobId(gateway, idOrName) });
  if (options.json) printJson(result);
  else console.log("Removed.");
}

export async function runJobNow(idOrName: string, options: CronOptions): Promise<void> {
  await using gateway = await openGateway(options, "write");
  const result = await gateway.call("cron.run", { id: await resolveJobId(gateway, idOrName) });
  if (result.run?.status !== "ok") process.exitCode = EXIT_CODES.failed;
  if (options.json) printJson(result);
  else printRuns(result.run ? [result.run] : []);
}

export async function listRuns(idOrName: string, options: CronOptions): Promise<void> {
  await using gateway = await openGateway(options);
  const runs = await gateway.call("cron.runs", { id: await resolveJobId(gateway, idOrName), limit: options.limit });
  if (options.json) printJson(runs);
  else if (runs.total > 0) printRuns(runs.entries);
  else console.log("It has not run yet.");
}

async function resolveJobId(gateway: Connection, idOrName: string): Promise<string> {
  const { jobs } = await gateway.call("cron.list", { includeDisabled: true });
  const matchingJobs = jobs.some(({ id }) => id === idOrName)
    ? []
    : jobs.filter(({ name }) => name.toLowerCase() === idOrName.toLowerCase());
  if (matchingJobs.length > 1)
    throw createInputError(`${matchingJobs.length} jobs are named "${idOrName}". Specify the job id.`);
  return matchingJobs[0]?.id ?? idOrName;
}

function buildJobFields(options: CronOptions): Record<string, unknown> {
  const { message, systemEvent, model, thinking, session, channel, to, account, chatType } = options;
  const mode = options.deliver === false ? "none" : options.announce ? "announce" : undefined;
  const turnFields = omitUndefined({ message, model, thinking });
  return (
    omitUndefined({
      name: options.name,
      agentId: options.agent,
      wakeMode: options.wake,
      schedule: buildSchedule(options),
      enabled: options.disable ? false : options.enable,
      sessionTarget: session && (/^(main|isolated|session:.*)$/.test(session) ? session : `session:${session}`),
      payload:
        systemEvent === undefined
          ? turnFields && { kind: "agentTurn", ...turnFields }
          : { kind: "systemEvent", text: systemEvent },
      delivery: omitUndefined({ mode, channel, to, accountId: account, chatType }),
    }) ?? {}
  );
}

function buildSchedule({ at, every, cron, tz }: CronOptions): object | undefined {
  if (tz && (at || every))
    throw createUsageError("--tz goes with --cron. For --at, write the offset: 2027-01-02T09:00+01:00.");
  if (cron || tz) return omitUndefined({ kind: "cron", expr: cron, tz });
  const durationMs = /[a-z]$/i.test(every ?? at ?? "")
    ? defineDuration("m").safeParse((every ?? at)?.replace(/^\+/, "")).data
    : undefined;
  if (at) return { kind: "at", at: durationMs === undefined ? at : new Date(Date.now() + durationMs).toISOString() };
  if (every && durationMs === undefined)
    throw createUsageError(`--every takes a duration, such as 30m, 2h or 1d, not "${every}".`);
  return every ? { kind: "every", everyMs: durationMs } : undefined;
}

function omitUndefined(fields: Record<string, unknown>): Record<string, unknown> | undefined {
  const definedEntries = Object.entries(fields).filter(([, value]) => value !== undefined);
  return definedEntries.length > 0 ? Object.fromEntries(definedEntries) : undefined;
}

function printJobs(jobs: readonly ListedJob[]): void {
  const rows = jobs.map(({ id, name, enabled, schedule, sessionTarget, state }) => {
    const nextRunText = state.runningAtMs
      ? "running"
      : state.nextRunAtMs
        ? formatTime(state.nextRunAtMs)
        : enabled
          ? "-"
          : "disabled";
    return [id, toExcerpt(name, 40), describeSchedule(schedule), nextRunText, state.lastStatus ?? "-", sessionTarget];
  });
  printTable(rows, { header: ["Id", "Name", "Schedule", "Next", "Last", "Session"], optionalColumns: [5, 0, 2] });
}

function printRuns(runs: readonly LoggedRun[]): void {
  const rows = runs.map((run) => [
    formatTime(run.runAtMs ?? run.ts),
    run.status,
    `${run.durationMs} ms`,
    toExcerpt(run.error ?? run.summary ?? "", 200),
  ]);
  printTable(rows, {
    header: ["Started", "Status", "Duration", "Reply or error"],
    alignRight: [2],
    optionalColumns: [2],
  });
}
