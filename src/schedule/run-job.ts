import type { Config } from "../config/config.ts";
import type { Clock } from "../platform/clock.ts";
import { describeError } from "../platform/error.ts";
import { toExcerpt } from "../platform/text.ts";
import { isStorageFailure } from "../queue/run-outcome.ts";
import type { RunRegistry } from "../queue/run-registry.ts";
import type { SessionQueueRegistry } from "../queue/session-queue-registry.ts";
import { resolveAudience } from "../sessions/audience.ts";
import { getMainKey } from "../sessions/key.ts";
import { buildNoticeChange } from "../sessions/notices.ts";
import { SILENT_TOKEN } from "../sessions/silent-token.ts";
import type { Fence } from "../storage/fence.ts";
import type { FailureKind, Outcome } from "../storage/input.ts";
import type { RecordStore, RowStore } from "../storage/storage.ts";
import type { Audience } from "../transcript/entry.ts";
import { getJobSessionKey, type Job } from "./job.ts";
import { getExplicitRecipient, resolveRecipient } from "./recipient.ts";
import { formatSource, startSystemRun } from "./start-system-run.ts";

export interface JobRunDependencies {
  config: Config;
  storage: RowStore & RecordStore;
  queues: Pick<SessionQueueRegistry, "accept">;
  runs: Pick<RunRegistry, "waitForOutcome">;
  clock: Clock;
  newId(): string;
}

export interface RunResult {
  status: "ok" | "error" | "skipped";
  error?: string;
  errorKind?: FailureKind;
  summary?: string;
  /** `unknown` means that the reply is in the outbox. */
  deliveryStatus: "unknown" | "not-delivered" | "not-requested";
  sessionKey: string;
  sessionId?: string;
}

/** Returns the audience of the job's session or, for an isolated job, of its recipient. */
export function resolveJobAudience(config: Config, job: Job): Audience {
  if (job.sessionTarget !== "isolated") return resolveAudience(config, getJobSessionKey(config, job));
  const recipient = job.delivery.mode === "announce" ? getExplicitRecipient(config, job.delivery) : undefined;
  return recipient ? resolveAudience(config, recipient.key) : "owner";
}

/** Rejects a run's writes after its job is removed, which deletes the job's state record. */
export function getJobFence({ id }: Job): Fence {
  return { record: { kind: "job", key: id, id: "" } };
}

/** Idempotent per `runId`. Throws if `signal` aborts or storage fails. */
export async function runJob(
  dependencies: JobRunDependencies,
  job: Job,
  runId: string,
  signal: AbortSignal,
): Promise<RunResult> {
  const { config, storage, runs } = dependencies;
  const { id, name, payload, delivery } = job;
  const key = getJobSessionKey(config, job);
  const isIsolated = job.sessionTarget === "isolated";
  const [source, topic] = [formatSource("cron", name), `cron:${id}`];
  const text = payload.kind === "agentTurn" ? payload.message : payload.text;
  const { model, thinking, timeoutSeconds } = payload.kind === "agentTurn" ? payload : {};
  const baseResult = {
    sessionKey: key,
    deliveryStatus: delivery.mode === "none" ? "not-requested" : "not-delivered",
  } as const;
  const isTrusted = !job.askedBy || config.session.owners.includes(job.askedBy);
  if (!isTrusted && resolveJobAudience(config, job) === "owner" && config.session.dmScope !== "main")
    return { ...baseResult, status: "skipped", error: `${job.askedBy} asked for it, and is no longer an owner.` };
  try {
    if (!isIsolated && job.wakeMode === "next-heartbeat") {
      await storage.records.change(
        await buildNoticeChange(dependencies, key, { text, source, topic }),
        getJobFence(job),
      );
      return { ...baseResult, status: "ok", summary: toExcerpt(text, 500), deliveryStatus: "not-requested" };
    }
    const chatRecipient =
      delivery.mode === "none"
        ? undefined
        : await resolveRecipient(dependencies, isIsolated ? getMainKey(config, job.agentId) : key, delivery);
    // A reminder uses the key of the session that created it, which the chat id alone may not route to.
    const recipient = chatRecipient && job.askedBy ? { ...chatRecipient, key } : chatRecipient;
    const replyInstruction = recipient
      ? `Your reply is sent to the chat. If there is nothing to say, reply with ${SILENT_TOKEN}.`
      : "Nobody is sent your reply.";
    await startSystemRun(
      dependencies,
      key,
      {
        ...{
          runId,
          source,
          text: `${text}\n\n[This scheduled job is due now. ${replyInstruction}]`,
          isTrusted,
          askedBy: job.askedBy,
        },
        ...{ thinkingLevel: thinking, timeoutMs: timeoutSeconds && timeoutSeconds * 1000 },
        machine: {
          kind: "cron",
          to: recipient,
          model,
          topic,
          isolatedFor: isIsolated ? resolveJobAudience(config, job) : undefined,
        },
      },
      getJobFence(job),
    );
    const outcome = await runs.waitForOutcome(key, runId, signal);
    const deliveryFields = recipient && outcome.kind === "replied" && { deliveryStatus: "unknown" as const };
    return {
      ...baseResult,
      ...toRunResult(outcome),
      ...deliveryFields,
      sessionId: (await storage.getRow(key))?.sessionId,
    };
  } catch (error) {
    signal.throwIfAborted();
    // The run may already be in the inbox, so a retry with another id would duplicate it.
    if (isStorageFailure(error)) throw error;
    return { ...baseResult, status: "error", error: describeError(error) };
  }
}

function toRunResult(outcome: Outcome): Pick<RunResult, "status" | "error" | "errorKind" | "summary"> {
  if (outcome.kind === "failed") return { status: "error", error: outcome.error, errorKind: outcome.errorKind };
  if (outcome.kind === "aborted")
    return { status: outcome.reason === "interrupt" ? "error" : "skipped", error: `Stopped (${outcome.reason}).` };
  return { status: "ok", summary: outcome.kind === "replied" ? toExcerpt(outcome.text, 500) : undefined };
}
