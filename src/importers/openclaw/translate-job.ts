import { z } from "zod";
import { jobFields } from "../../schedule/job.ts";
import { getFields } from "../lenient-fields.ts";
import { pruneToSchema } from "../prune-to-schema.ts";
import type { Fields } from "../source.ts";
import { parseAddressId } from "./translate-senders.ts";

const jobSchema = z.strictObject({ ...jobFields, id: z.unknown(), createdAtMs: z.number().optional() });

/** Returns the job, disabled, and a list of changes. `mapSessionKey` maps a source key to its target key. */
export function translateJob(
  sourceJob: Fields,
  mapSessionKey: (key: string) => string,
): { job: Fields; changes: string[] } {
  const { state: _state, updatedAtMs: _updatedAtMs, jobId, sessionKey, ...job } = structuredClone(sourceJob);
  const changes: string[] = [];
  Object.assign(job, { id: job.id ?? jobId, enabled: false });
  const { payload, delivery, schedule } = {
    payload: getFields(job.payload),
    delivery: getFields(job.delivery),
    schedule: getFields(job.schedule),
  };

  if (job.sessionTarget === "current") {
    job.sessionTarget = sessionKey ? `session:${sessionKey}` : "isolated";
    changes.push(`sessionTarget "current" is now ${sessionKey ? "the session that created it" : '"isolated"'}`);
  }
  const [, key] = /^session:(.+)$/.exec(String(job.sessionTarget)) ?? [];
  if (key) job.sessionTarget = `session:${mapSessionKey(key)}`;
  if (typeof schedule.atMs === "number") job.schedule = { kind: "at", at: new Date(schedule.atMs).toJSON() };

  if (delivery.mode === "webhook") {
    job.delivery = { mode: "none" };
    changes.push("its result is no longer sent to a webhook");
  } else if (delivery.to && (delivery.channel ?? "last") === "last") {
    job.delivery = { mode: "none" };
    changes.push("its result is not sent, as delivery.to names no channel");
  } else if (delivery.to) {
    const [chatId, topicId] = parseAddressId(String(delivery.to), String(delivery.channel)).split(":topic:");
    const isChannel = /(^|:)channel:/.test(String(delivery.to));
    Object.assign(delivery, { to: chatId }, topicId && { threadId: topicId }, isChannel && { chatType: "channel" });
  }
  const removedPaths: string[] = [];
  if (job.sessionTarget && job.sessionTarget !== "isolated") {
    if (payload.kind === "agentTurn" || delivery.to) job.wakeMode = "now";
    if (payload.model && delete payload.model) removedPaths.push("payload.model");
  }
  removedPaths.push(...pruneToSchema(jobSchema, job));
  if (removedPaths.length > 0) changes.push(`it no longer has ${removedPaths.join(", ")}`);
  return { job, changes };
}
