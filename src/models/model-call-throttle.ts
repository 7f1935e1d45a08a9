import { setImmediate } from "node:timers";

const MAX_CALLS_PER_ITERATION = 2;

let startedCount = 0;
const waiters: (() => void)[] = [];

/**
 * Starts at most `MAX_CALLS_PER_ITERATION` model calls per event-loop iteration, so that turns resumed by one group
 * commit do not starve socket I/O.
 */
export function throttleModelCall(): Promise<void> | undefined {
  if (startedCount === 0) setImmediate(startNextBatch);
  if (startedCount >= MAX_CALLS_PER_ITERATION) return new Promise((resolve) => waiters.push(resolve));
  startedCount++;
  return undefined;
}

function startNextBatch(): void {
  const batch = waiters.splice(0, MAX_CALLS_PER_ITERATION);
  startedCount = batch.length;
  if (startedCount > 0) setImmediate(startNextBatch);
  for (const resolve of batch) resolve();
}
