import type { Clock } from "./clock.ts";

/**
 * Returns whether `promise` resolved within `timeoutMs`, and rejects if it rejected by then. It is not cancelled.
 * Without a `clock`, the timer keeps the process alive.
 */
export async function waitWithTimeout(timeoutMs: number, promise: Promise<unknown>, clock?: Clock): Promise<boolean> {
  const { promise: timeout, resolve } = Promise.withResolvers<false>();
  using cleanup = new DisposableStack();
  if (clock) cleanup.defer(clock.startTimer(timeoutMs, () => resolve(false)));
  else cleanup.use(setTimeout(resolve, timeoutMs, false));
  return await Promise.race([promise.then(() => true), timeout]);
}
