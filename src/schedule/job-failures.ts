import type { Config } from "../config/config.ts";
import type { Clock } from "../platform/clock.ts";
import { isFutureTimestamp } from "../platform/clock-step-filter.ts";
import { toExcerpt } from "../platform/text.ts";
import { getMainKey } from "../sessions/key.ts";
import { isOwner } from "../sessions/route.ts";
import { canSend } from "../sessions/send-policy.ts";
import { type JobState, OUTBOX_TTL_MS, type StoredRecord } from "../storage/records.ts";
import type { RowStore } from "../storage/storage.ts";
import type { Job } from "./job.ts";
import { getExplicitRecipient, resolveRecipient } from "./recipient.ts";
import { type RunResult, resolveJobAudience } from "./run-job.ts";

type RetrySettings = Config["cron"]["retry"];

/** Matched against `errorKind` and the error text, because only some categories have an `errorKind`. */
const ERROR_PATTERNS: Record<NonNullable<RetrySettings["retryOn"]>[number], RegExp> = {
  rate_limit: /^rate_limit /,
  timeout: /^timeout |timed? ?out/i,
  overloaded: /overloaded|\b529\b/i,
  network: /connection|network|socket|fetch failed|terminated|\bE(CONN|NOTFOUND|AI_AGAIN)/i,
  server_error: /\b5\d\d\b|server.error/i,
};

/** Returns the delay before a failed one-off job is retried, or undefined for no retry. */
export function getRetryDelayMs(
  retry: RetrySettings,
  { errorKind, error }: RunResult,
  failureCount: number,
): number | undefined {
  const { maxAttempts, backoffMs, retryOn } = retry;
  const isRetryable = retryOn?.some((kind) => ERROR_PATTERNS[kind].test(`${errorKind} ${error}`)) ?? true;
  if (failureCount === 0 || failureCount > maxAttempts || !isRetryable) return undefined;
  return backoffMs[failureCount - 1] ?? backoffMs.at(-1);
}

/** Returns the outbox record of the alert, if one is due. `state` is the job's state after the run. */
export async function buildFailureAlert(
  dependencies: { config: Config; storage: RowStore; clock: Clock },
  job: Job,
  state: JobState,
  runId: string,
): Promise<StoredRecord<"outbound"> | undefined> {
  const { config, storage, clock } = dependencies;
  const { failureAlert: globalSettings, failureDestination } = config.cron;
  const jobSettings = job.failureAlert;
  if (jobSettings === false || !(jobSettings || (globalSettings.enabled ?? failureDestination))) return undefined;
  const { after, cooldownMs, includeSkipped } = { ...globalSettings, ...jobSettings };
  const isSkipped = state.lastStatus === "skipped";
  const count = (isSkipped ? includeSkipped && state.consecutiveSkipped : state.consecutiveErrors) || 0;
  const isLastAttempt = state.nextRunAtMs === undefined;
  const now = clock.now();
  const lastAlertAt = state.lastFailureAlertAtMs;
  const isInCooldown =
    lastAlertAt !== undefined && !isFutureTimestamp(lastAlertAt, now) && now < lastAlertAt + cooldownMs;
  if (count < (isLastAttempt ? 1 : after) || isInCooldown) return undefined;

  const destination = jobSettings?.channel ? jobSettings : failureDestination;
  const target = {
    ...destination,
    accountId: jobSettings?.accountId ?? destination?.accountId ?? globalSettings.accountId,
  };
  const mainKey = getMainKey(config, job.agentId);
  // If the configured channel has no known chat, fall back to the owner's last chat.
  const { key, address } = await resolveRecipient(dependencies, mainKey, target).catch(() =>
    resolveRecipient(dependencies, mainKey, {}),
  );
  if (!canSend(config.session.sendPolicy, { key, address, row: await storage.getRow(key) })) return undefined;
  // The error may contain paths and accounts, and the job name may be a user's private reminder.
  const isForOwner =
    !getExplicitRecipient(config, target) ||
    (address.chatType === "direct" && isOwner(config, { ...address, senderId: address.chatId }));
  const statusText = `${isSkipped ? "was skipped" : "failed"}${count > 1 ? ` ${count} times in a row` : ""}`;
  const name = isForOwner && resolveJobAudience(config, job) === "owner" ? JSON.stringify(job.name) : job.id;
  const text = isForOwner
    ? `⚠️ The job ${name} ${statusText}: ${toExcerpt(state.lastError ?? "", 300)}`
    : `⚠️ The job ${name} ${statusText}. tidemark cron runs has the cause.`;
  return {
    kind: "outbound",
    key,
    id: `alert:${runId}`,
    value: { address, text, at: now },
    expiresAt: now + OUTBOX_TTL_MS,
  };
}
