import { z } from "zod";
import { defineSection, nameSchema } from "../../config/values.ts";
import { jobFields } from "../../schedule/job.ts";
import { toWireOutbound } from "../protocols/openclaw/wire-events.ts";
import { defineMethod } from "./method.ts";
import { emptyParamsSchema, resolveKey } from "./params.ts";

/** Clients send either `id` or `jobId`. */
const jobIdParams = { id: z.string().optional(), jobId: z.string().optional() };
const getJobId = ({ id, jobId }: { id?: string; jobId?: string }): string => id ?? jobId ?? "";
/** The values are validated later with the whole job, so that errors can name the job. */
const jobFieldsSchema = defineSection(
  Object.fromEntries(Object.keys(jobFields).map((field) => [field, z.unknown().optional()])),
);

export const CRON_METHODS = {
  "cron.list": defineMethod(
    z.strictObject({ includeDisabled: z.boolean().optional() }),
    async ({ cron }, { includeDisabled }) => {
      const { jobs, problems } = await cron.list();
      const matchingJobs = jobs.filter(({ enabled }) => enabled || includeDisabled);
      return { jobs: matchingJobs, total: matchingJobs.length, problems };
    },
  ),

  "cron.status": defineMethod(emptyParamsSchema, async ({ cron, config }) => {
    const { jobs, problems } = await cron.list();
    const nextRunTimes = jobs.flatMap(({ state }) => state.nextRunAtMs ?? []);
    return {
      enabled: config.cron.enabled,
      jobs: jobs.length,
      nextWakeAtMs: nextRunTimes.length > 0 ? Math.min(...nextRunTimes) : null,
      problems,
    };
  }),

  "cron.add": defineMethod(jobFieldsSchema, ({ cron }, definition) => cron.add(definition as never)),

  "cron.update": defineMethod(z.strictObject({ ...jobIdParams, patch: jobFieldsSchema }), ({ cron }, params) =>
    cron.update(getJobId(params), params.patch),
  ),

  "cron.remove": defineMethod(z.strictObject(jobIdParams), async ({ cron }, params) => {
    await cron.remove(getJobId(params));
    return { ok: true, removed: true };
  }),

  "cron.run": defineMethod(
    z.strictObject({ ...jobIdParams, mode: z.enum(["force", "due"]).optional() }),
    async ({ cron }, params) => {
      const run = await cron.run(getJobId(params), { onlyIfDue: params.mode === "due" });
      return { ok: true, ran: run !== undefined, run };
    },
  ),

  "cron.runs": defineMethod(
    z.strictObject({ ...jobIdParams, limit: z.int().min(1).max(5000).default(50) }),
    async ({ cron }, params) => {
      const entries = await cron.listRuns(getJobId(params));
      return { entries: entries.slice(0, params.limit), total: entries.length };
    },
  ),

  "outbound.list": defineMethod(
    z.strictObject({
      channel: nameSchema.optional(),
      sessionKey: z.string().optional(),
      agentId: z.string().optional(),
    }),
    async (engine, { channel, sessionKey, agentId }) => {
      const records = await engine.outbox.list({
        channel,
        key: sessionKey && resolveKey(engine, { sessionKey, agentId }),
      });
      return { messages: records.slice(0, 200).map(({ key, id, value }) => toWireOutbound(key, id, value)) };
    },
  ),

  "outbound.ack": defineMethod(z.strictObject({ ids: z.array(z.string()).max(1000) }), async ({ outbox }, { ids }) => ({
    acknowledged: await outbox.acknowledge(ids),
  })),
};
