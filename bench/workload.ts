import { setTimeout as sleep } from "node:timers/promises";
import type { BenchmarkTarget } from "./harness.ts";
import { measureMedianMs, measureMs, measureRepeatedly } from "./metrics.ts";

export const LOAD_SESSION_COUNT = 32;
/** Sequential turns are distributed round-robin over this many sessions. */
const SEQUENTIAL_SESSION_COUNT = 10;

export interface WorkloadOptions {
  warmUpTurns: number;
  timedTurns: number;
  loadTurnsPerSession: number;
  /** A delay after the warm-up and after the load, during which the gateway's deferred work can start. */
  settleMs?: number;
}

export interface WorkloadResult {
  warmTurnMs: number;
  turnsPerSecond: number;
  rssMb: number;
}

/** Runs sequential turns, then concurrent sessions. `rssMb` is the maximum of before and after the last delay. */
export async function runWorkload(
  { runTurn, getRssMb }: BenchmarkTarget,
  { warmUpTurns, timedTurns, loadTurnsPerSession, settleMs = 0 }: WorkloadOptions,
): Promise<WorkloadResult> {
  await measureRepeatedly(warmUpTurns, (index) => runTurn(`agent:main:warm-${index % SEQUENTIAL_SESSION_COUNT}`));
  await sleep(settleMs);
  const warmTurnMs = await measureMedianMs(timedTurns, (index) =>
    runTurn(`agent:main:turn-${index % SEQUENTIAL_SESSION_COUNT}`),
  );
  const runSessionTurns = (_: unknown, index: number): Promise<unknown> =>
    measureRepeatedly(loadTurnsPerSession, () => runTurn(`agent:main:load-${index}`));
  const loadMs = await measureMs(() => Promise.all(Array.from({ length: LOAD_SESSION_COUNT }, runSessionTurns)));
  const rssAfterLoadMb = getRssMb();
  await sleep(settleMs);
  return {
    warmTurnMs,
    turnsPerSecond: (1000 * LOAD_SESSION_COUNT * loadTurnsPerSession) / loadMs,
    rssMb: Math.max(rssAfterLoadMb, getRssMb()),
  };
}
