import { setImmediate as nextTick } from "node:timers/promises";

/** Short, because a concurrent turn waits for one slice in each of its dozen event-loop iterations. */
const TIME_SLICE_MS = 0.3;

/** Visits `items`, yielding to the event loop after each time slice. */
export async function forEachWithYield<T>(items: Iterable<T>, visit: (item: T) => unknown): Promise<void> {
  let yieldAt = performance.now() + TIME_SLICE_MS;
  for (const item of items) {
    const result = visit(item);
    if (result instanceof Promise) await result;
    if (performance.now() > yieldAt) yieldAt = await nextTick().then(() => performance.now() + TIME_SLICE_MS);
  }
}

export function* splitIntoBatches<T>(items: readonly T[], size: number): Generator<T[]> {
  for (let index = 0; index < items.length; index += size) yield items.slice(index, index + size);
}
