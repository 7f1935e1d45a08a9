import { once } from "node:events";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { WebSocket } from "ws";
import { formatTable } from "../src/cli/terminal/table.ts";
import { PROTOCOL_VERSIONS } from "../src/gateway/protocols/openclaw/protocol.ts";
import { CLI_PATH, type Server, TOKEN } from "../test/support/processes.ts";
import type { BenchmarkHarness, BenchmarkTarget } from "./harness.ts";
import { measureMs } from "./metrics.ts";

const TURN_COUNT = Number(process.env.SOAK_TURNS ?? 200_000);
const SESSION_COUNT = Math.ceil(TURN_COUNT / 40);
const CLIENT_COUNT = 200;
const CONCURRENCY = 16;
const STAGE_COUNT = 10;
const MAX_LOOP_DELAY_MS = 20;
/** Limits the ratio of the peak in the second half of the run to the peak in the first half. */
const MAX_GROWTH_RATIO = 1.15;
const FINAL_EVENT_MARKER = Buffer.from('"state":"final"');

interface StageMetrics {
  turnsPerSecond: number;
  rssMb: number;
  openFileCount: number;
  p99: number;
  max: number;
}

/** Runs many turns that are broadcast to every client. Throws on a wrong reply, a lost event or a logged error. */
export async function benchmarkSoak(harness: BenchmarkHarness): Promise<void> {
  const preload = pathToFileURL(join(import.meta.dirname, "loop-delay.ts")).href;
  const target = await harness.startTidemark(undefined, [
    process.execPath,
    "--import",
    preload,
    CLI_PATH,
    "gateway",
    "--port",
    "0",
  ]);
  const { server } = target;
  const listeners = await Promise.all(Array.from({ length: CLIENT_COUNT - 1 }, () => connectListener(server.url)));
  await readLoopDelay(server);
  const stages: StageMetrics[] = [];
  const getStageEnd = (stage: number): number => Math.round((TURN_COUNT * stage) / STAGE_COUNT);
  for (let index = 0; index < STAGE_COUNT; index++)
    stages.push(await runStage(target, getStageEnd(index), getStageEnd(index + 1)));

  for (
    let attempt = 0;
    attempt < 100 && listeners.some(({ finalEventCount }) => finalEventCount < TURN_COUNT);
    attempt++
  )
    await sleep(100);
  const failedListeners = listeners.filter(({ finalEventCount }) => finalEventCount !== TURN_COUNT);
  if (failedListeners.length > 0)
    throw new Error(`${failedListeners.length} clients did not receive exactly ${TURN_COUNT} final events.`);
  const exitCode = await server.stop();
  if (exitCode !== 0 || /"level":(50|60|"error")|\berror\b/i.test(server.output())) throw new Error(server.output());
  printStages(stages, getStageEnd);
}

async function runStage(
  { runTurn, server, getRssMb }: BenchmarkTarget,
  startIndex: number,
  endIndex: number,
): Promise<StageMetrics> {
  let nextIndex = startIndex;
  const runWorker = async (): Promise<void> => {
    while (nextIndex < endIndex) await runTurn(`agent:main:soak-${nextIndex++ % SESSION_COUNT}`);
  };
  const durationMs = await measureMs(() => Promise.all(Array.from({ length: CONCURRENCY }, runWorker)));
  const openFileCount = readdirSync(`/proc/${server.child.pid}/fd`).length;
  return {
    ...(await readLoopDelay(server)),
    turnsPerSecond: ((endIndex - startIndex) * 1000) / durationMs,
    rssMb: getRssMb(),
    openFileCount,
  };
}

async function readLoopDelay({ child, output }: Server): Promise<Pick<StageMetrics, "p99" | "max">> {
  const outputOffset = output().length;
  child.kill("SIGUSR2");
  while (child.exitCode === null && child.signalCode === null) {
    const metricsJson = /loop delay (.*)\n/.exec(output().slice(outputOffset))?.[1];
    if (metricsJson) return JSON.parse(metricsJson);
    await sleep(5);
  }
  throw new Error(output());
}

/** Counts final events without parsing them, so that this process is not the bottleneck. */
async function connectListener(url: string): Promise<{ finalEventCount: number }> {
  const ws = new WebSocket(url.replace("http", "ws"), { skipUTF8Validation: true });
  await once(ws, "message");
  const params = { minProtocol: PROTOCOL_VERSIONS.min, maxProtocol: PROTOCOL_VERSIONS.max, auth: { token: TOKEN } };
  ws.send(JSON.stringify({ type: "req", id: "1", method: "connect", params }));
  await once(ws, "message");
  const listener = { finalEventCount: 0 };
  ws.on("message", (data: Buffer) => (listener.finalEventCount += Number(data.includes(FINAL_EVENT_MARKER))));
  return listener;
}

function printStages(stages: StageMetrics[], getStageEnd: (stage: number) => number): void {
  const rows = stages.map(({ turnsPerSecond, rssMb, openFileCount, p99, max }, index) =>
    [getStageEnd(index + 1), turnsPerSecond, rssMb, openFileCount, p99, max].map((value, column) =>
      value.toFixed(column > 3 ? 1 : 0),
    ),
  );
  const header = ["Turns", "A second", "Memory, MB", "Open files", "Loop delay p99, ms", "Longest, ms"];
  console.log(
    `\nSoak: ${SESSION_COUNT} sessions, ${CLIENT_COUNT} clients, ${CONCURRENCY} turns at once\n${formatTable([header, ...rows])}`,
  );
  const getPeak = (name: keyof StageMetrics, startIndex = 0, endIndex = STAGE_COUNT): number =>
    Math.max(...stages.slice(startIndex, endIndex).map((stage) => stage[name]));
  const computeGrowthRatio = (name: keyof StageMetrics): number =>
    getPeak(name, STAGE_COUNT / 2) / getPeak(name, 0, STAGE_COUNT / 2);
  const checks: [string, number, number][] = [
    ["Loop delay p99 of the worst stage, ms", getPeak("p99"), MAX_LOOP_DELAY_MS],
    ["Memory, second half to first", computeGrowthRatio("rssMb"), MAX_GROWTH_RATIO],
    ["Open files, second half to first", computeGrowthRatio("openFileCount"), MAX_GROWTH_RATIO],
  ];
  const lines = checks.map(([name, value, limit]) => [
    name,
    value.toFixed(2),
    `${limit}${value > limit ? " MISSED" : ""}`,
  ]);
  console.log(`\n${formatTable([["Soak", "", "At most"], ...lines])}`);
}
