import { PerformanceObserver } from "node:perf_hooks";
import { getHeapSpaceStatistics, setFlagsFromString } from "node:v8";
import { MB } from "../platform/limits.ts";

/** V8's young generation would grow to 128 MB. It stops at this size, or one step later during a burst. */
const MAX_YOUNG_GENERATION_BYTES = 8 * MB;

/**
 * V8 sizes its heap by the machine's memory. This tunes it for a mostly idle process. Call it before the gateway's
 * modules are imported, because loading them already grows the heap.
 */
export function configureV8Heap(): void {
  // The old generation would otherwise grow to four times its live size.
  setFlagsFromString("--heap-growing-percent=100");
  // The optimising compilers retain tens of megabytes for long functions and for the HTTP parser of `fetch`.
  setFlagsFromString("--max-optimized-bytecode-size=800 --no-wasm-dynamic-tiering --no-wasm-tier-up");
  if (!/semi.space/.test(`${process.execArgv} ${process.env.NODE_OPTIONS}`)) limitYoungGeneration();
}

/** Its size limit cannot change after start-up, but its growth factor can. It shrinks when idle and may then regrow. */
function limitYoungGeneration(): void {
  const setGrowthAllowed = (isAllowed: boolean): void =>
    setFlagsFromString(`--semi-space-growth-factor=${isAllowed ? 2 : 1}`);
  setGrowthAllowed(false);
  new PerformanceObserver(() => {
    const newSpace = getHeapSpaceStatistics().find(({ space_name }) => space_name === "new_space");
    setGrowthAllowed((newSpace?.space_size ?? 0) <= MAX_YOUNG_GENERATION_BYTES / 2);
  }).observe({ type: "gc" });
}
