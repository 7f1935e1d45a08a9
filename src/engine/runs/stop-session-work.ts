import type { CompactionScheduler } from "../../compaction/background/compaction-scheduler.ts";
import type { FlushScheduler } from "../../memory/flush-scheduler.ts";
import { RunAbortedError } from "../../queue/run-outcome.ts";
import type { SessionQueueRegistry } from "../../queue/session-queue-registry.ts";

export interface SessionWorkServices {
  queues: SessionQueueRegistry;
  compactions: CompactionScheduler;
  flushes: FlushScheduler;
}

/** Resolves when `key` has no turn and no background work left. The caller must block new input. */
export async function stopAllWork({ queues, compactions, flushes }: SessionWorkServices, key: string): Promise<void> {
  const abortReason = new RunAbortedError("rpc");
  await queues.cancel(key, abortReason);
  // A queued command can start background work, whose completion wakes the session queue.
  do {
    compactions.discard(key, abortReason);
    await flushes.waitForFlushes(key);
  } while (await queues.waitForDrain(key));
}
