import { formatSender } from "../context/stamp.ts";
import type { Clock } from "../platform/clock.ts";
import { toExcerpt } from "../platform/text.ts";
import type { SessionQueueRegistry } from "../queue/session-queue-registry.ts";
import type { Fence } from "../storage/fence.ts";
import type { Input, SystemTrigger } from "../storage/input.ts";

interface SystemRunRequest extends Pick<Input, "runId" | "text" | "thinkingLevel" | "timeoutMs"> {
  machine: SystemTrigger;
  /** Such as `cron "Backup"`. */
  source: string;
  /** Whether `text` was written by an owner. */
  isTrusted: boolean;
  /** The sender who wrote `text`. The run's usage is charged to this sender. */
  askedBy?: string;
}

/** `name` is untrusted, so it is quoted like a sender name. */
export function formatSource(kind: string, name: string): string {
  return `${kind} ${formatSender({ name: toExcerpt(name, 60), isOwner: false })}`;
}

/** Resolves when the input is durable. Idempotent per `runId`. */
export async function startSystemRun(
  { queues, clock }: { queues: Pick<SessionQueueRegistry, "accept">; clock: Clock },
  key: string,
  { source, isTrusted, askedBy, ...input }: SystemRunRequest,
  fence?: Fence,
): Promise<void> {
  const sender = { id: askedBy, isOwner: isTrusted, system: source };
  await queues.accept(key, { ...input, sender, queueMode: "followup", receivedAt: clock.now() }, fence);
}
