import { execFile } from "node:child_process";
import { promisify } from "node:util";
import type { BenchmarkTarget } from "../harness.ts";
import { computeMedian, type Metrics, measureMedianMs, measureRepeatedly } from "../metrics.ts";
import { runWorkload } from "../workload.ts";

export interface TargetLauncher {
  /** Every call uses the same state directory. */
  start(): Promise<BenchmarkTarget>;
  /** Undefined for the floor, which has no CLI and no read methods. */
  cli?: { bin: string; env: NodeJS.ProcessEnv };
}

/** Tidemark indexes in batches 2 s apart; without `settleMs` the workload would end before the first batch. */
const WORKLOAD = { warmUpTurns: 100, timedTurns: 100, loadTurnsPerSession: 10, settleMs: 2500 };
const START_COUNT = 3;
const READ_COUNT = 200;
const COMMAND_RUN_COUNT = 3;
const SESSION_KEY = "agent:main:load-0";

/** Runs the same workload on every target. The first start and first run of a command are uncounted warm-up. */
export async function measureTarget({ start, cli }: TargetLauncher): Promise<Metrics> {
  let target = await start();
  const startDurationsMs: number[] = [];
  while (startDurationsMs.length < START_COUNT) {
    await target.server.stop();
    target = await start();
    startDurationsMs.push(target.startMs);
  }
  const metrics = {
    startMs: computeMedian(startDurationsMs),
    ...(await runWorkload(target, WORKLOAD)),
    ...(cli && (await measureReads(target, cli))),
  };
  await target.server.stop();
  return metrics;
}

async function measureReads(
  { client }: BenchmarkTarget,
  { bin, env }: NonNullable<TargetLauncher["cli"]>,
): Promise<Metrics> {
  const listSessions = async (): Promise<void> => {
    const { sessions } = await client.call("sessions.list", { limit: 50 });
    if (sessions.length !== 50) throw new Error(`sessions.list returned ${sessions.length} sessions, expected 50.`);
  };
  const fetchHistory = async (): Promise<void> => {
    const { messages } = await client.call("chat.history", { sessionKey: SESSION_KEY, limit: 50 });
    if (messages.length !== 2 * WORKLOAD.loadTurnsPerSession)
      throw new Error(
        `chat.history returned ${messages.length} messages, expected ${2 * WORKLOAD.loadTurnsPerSession}.`,
      );
  };
  const measureCommand = async (...args: string[]): Promise<number> => {
    const durationsMs = await measureRepeatedly(1 + COMMAND_RUN_COUNT, async () => {
      const { stdout } = await promisify(execFile)(process.execPath, [bin, ...args], { env });
      if (!stdout.includes("agent:main:load-")) throw new Error(`${args.join(" ")} printed no session key:\n${stdout}`);
    });
    return computeMedian(durationsMs.slice(1));
  };
  return {
    listMs: await measureMedianMs(READ_COUNT, listSessions),
    historyMs: await measureMedianMs(READ_COUNT, fetchHistory),
    sessionsMs: await measureCommand("sessions", "--json"),
    statusMs: await measureCommand("status"),
  };
}
