import { z } from "zod";
import type { Config } from "../config/config.ts";
import { defineDuration } from "../config/values.ts";
import { formatLocalTime } from "../platform/clock.ts";
import { createInputError } from "../platform/error.ts";
import { toExcerpt } from "../platform/text.ts";
import { isSystemKey } from "../sessions/key.ts";
import { parseAgentId } from "../storage/key.ts";
import { defineTool, type Tool, type ToolContext } from "../tools/tool.ts";
import type { Sender } from "../transcript/entry.ts";
import type { Cron, ListedJob } from "./cron.ts";
import { describeSchedule } from "./describe-schedule.ts";
import { WEBCHAT } from "./recipient.ts";
import { resolveJobAudience } from "./run-job.ts";
import { getNextRunTime, type Schedule, scheduleSchema } from "./schedule.ts";

const MIN_INTERVAL_MS = 5 * 60_000;
const optionalString = z.string().optional();
const argumentsSchema = z.object({
  action: z.enum(["add", "list", "cancel"]),
  text: optionalString,
  at: optionalString,
  every: optionalString,
  cron: optionalString,
  id: optionalString,
});

/** Jobs run in the session that created them, so they have no more access than that session. */
export function createScheduleTool(config: Config, getCron: () => Cron): Tool {
  return defineTool({
    name: "schedule",
    description:
      "Reminders and recurring tasks for this chat. add takes text and one of: at (local ISO time), every (such as 2h), cron.",
    args: argumentsSchema,
    async run(call, context) {
      const { sessionKey, audience, input, hasUnprivilegedSender, timeZone } = context;
      if (!input?.policy.editsSchedule || isSystemKey(sessionKey))
        throw createInputError("Only a person's message can change the schedule.");
      const cron = getCron();
      const jobs = (await cron.list()).jobs.filter(
        (job) => job.agentId === parseAgentId(sessionKey) && resolveJobAudience(config, job) === audience,
      );
      const formatJob = ({ id, name, schedule, state: { nextRunAtMs } }: ListedJob): string =>
        `${id}: ${name} (${[schedule.kind !== "at" && describeSchedule(schedule), nextRunAtMs && `due ${formatLocalTime(nextRunAtMs, timeZone)}`].filter(Boolean).join(", ")})`;
      if (call.action === "list") return jobs.map(formatJob).join("\n") || "Nothing is scheduled.";
      if (call.action === "add") {
        if (!config.cron.enabled) throw createInputError("Jobs are turned off here.");
        if (jobs.length >= config.cron.maxJobsPerAudience)
          throw createInputError(`There can be ${config.cron.maxJobsPerAudience} jobs at most. Cancel one first.`);
        return `Scheduled ${formatJob(await addJob(cron, call, context))}`;
      }
      const job = jobs.find(({ id }) => id === call.id);
      if (!job) throw createInputError("There is no such job here. list gives the ids.");
      if (hasUnprivilegedSender && job.askedBy !== getCreatorId(input.sender))
        throw createInputError("Only an owner can cancel someone else's job.");
      await cron.remove(job.id);
      return `Cancelled ${formatJob(job)}`;
    },
  });
}

/** A job without `askedBy` is the operator's, so non-owners without an id share one id, and one quota. */
function getCreatorId({ id, isOwner }: Sender): string | undefined {
  return id ?? (isOwner ? undefined : "anonymous");
}

function addJob(
  cron: Cron,
  call: z.infer<typeof argumentsSchema>,
  { sessionKey, input, timeZone }: ToolContext,
): Promise<ListedJob> {
  const { text = "" } = call;
  if (!text.trim() || text.length > 2000)
    throw createInputError("add needs a text of up to 2,000 characters: what to do or say then.");
  const { channel = WEBCHAT, chatId: to, accountId, threadId, chatType } = input?.address ?? {};
  return cron.add(
    {
      name: toExcerpt(text, 80),
      agentId: parseAgentId(sessionKey),
      askedBy: input && getCreatorId(input.sender),
      schedule: parseSchedule(call, timeZone),
      sessionTarget: `session:${sessionKey}`,
      payload: { kind: "systemEvent", text },
      delivery: { channel, to, accountId, threadId, chatType },
    },
    { claimedKey: sessionKey },
  );
}

function parseSchedule({ at, every, cron }: z.infer<typeof argumentsSchema>, timeZone: string | undefined): Schedule {
  if ([at, every, cron].filter(Boolean).length !== 1)
    throw createInputError("add needs exactly one of at, every and cron.");
  if (at) return { kind: "at", at };
  const everyMs = defineDuration("m").safeParse(every).data;
  if (every && everyMs === undefined) throw createInputError("every is a length of time, such as 30m, 2h or 1d.");
  const schedule: Schedule = cron ? { kind: "cron", expr: cron } : { kind: "every", everyMs: everyMs ?? 0 };
  // `Cron.add` reports the error of an invalid schedule.
  if (!scheduleSchema.safeParse(schedule).success) return schedule;
  for (let [previousRunAtMs, runCount] = [0, 0]; runCount < 30; runCount++) {
    const nextRunAtMs = getNextRunTime({ id: "", schedule }, previousRunAtMs, timeZone) ?? Number.POSITIVE_INFINITY;
    if (runCount > 0 && nextRunAtMs - previousRunAtMs < MIN_INTERVAL_MS)
      throw createInputError("A job can run every five minutes at most.");
    if (nextRunAtMs === Number.POSITIVE_INFINITY) break;
    previousRunAtMs = nextRunAtMs;
  }
  return schedule;
}
