import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { runFaultCampaign } from "../test/postgres/fault-campaign.ts";
import { createModelConfig, startModelServer } from "../test/support/model-server.ts";
import { startPostgres } from "../test/support/postgres.ts";
import type { BenchmarkHarness, BenchmarkTarget } from "./harness.ts";
import { computeMedian, computePercentile, measureMs, measureRepeatedly, printMetrics } from "./metrics.ts";

const TURN_COUNT = 400;
const MODEL_LATENCY_MS = 2000;
const MAX_CONCURRENT = 8;
const SESSION_COUNT = 32;
const MESSAGE_TEXT = "How is the tide today, and when should the boat go out? ".repeat(4);

/** Measures gateways on a dedicated PostgreSQL server with default durability settings. */
export async function benchmarkPostgres(harness: BenchmarkHarness): Promise<void> {
  const server = await startPostgres([
    "shared_preload_libraries=pg_stat_statements",
    "pg_stat_statements.track_utility=on",
  ]);
  const slowModel = await startModelServer(({ text }) => sleep(MODEL_LATENCY_MS, `re: ${text}`));
  const database = new pg.Client(server.url);
  const startNode = (url: string, schema: string, maxConcurrent: number): Promise<BenchmarkTarget> =>
    harness.startTidemark(
      harness.createStateDirectory({
        ...createModelConfig(url, 200_000, { maxConcurrent }),
        storage: { url: server.url, schema },
      }),
    );
  try {
    await database.connect();
    await database.query("CREATE EXTENSION pg_stat_statements");
    await measureTurnCost(await startNode(harness.modelUrl, "instant", 32), database);
    const nodes = [await startNode(slowModel.baseUrl, "slow", MAX_CONCURRENT)];
    const oneNodeThroughput = await measureThroughput(nodes, 10_000);
    nodes.push(await startNode(slowModel.baseUrl, "slow", MAX_CONCURRENT));
    const twoNodeThroughput = await measureThroughput(nodes, 10_000);
    printMetrics(`A model that takes 2 s, ${MAX_CONCURRENT} at once on each gateway`, {
      "One gateway, turns a second": oneNodeThroughput,
      "Two gateways": twoNodeThroughput,
      "Ratio (at least 1.8)": twoNodeThroughput / oneNodeThroughput,
    });
    await Promise.all(nodes.map((target) => target.server.stop()));
  } finally {
    await database.end();
    await server.remove();
    slowModel.close();
  }
}

/** Measures session stalls under load during a kill, a 60 s process suspension and restarts. */
export async function benchmarkFailover(): Promise<void> {
  const { messages, stalls } = await runFaultCampaign(60_000);
  const stallSeconds = Object.entries(stalls).map(([fault, durationMs]) => [fault, durationMs / 1000]);
  printMetrics(
    `Longest stall of a session, s (${messages} messages, each answered once and in order)`,
    Object.fromEntries(stallSeconds),
  );
}

async function measureTurnCost(target: BenchmarkTarget, database: pg.Client): Promise<void> {
  const readCounters = async (): Promise<number[]> => {
    const { rows } = await database.query({
      rowMode: "array",
      text: `SELECT sum(calls), sum(total_exec_time), pg_current_wal_lsn() - '0/0',
        (SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relkind = 'r' AND relnamespace = 'instant'::regnamespace)
        FROM pg_stat_statements`,
    });
    return (rows[0] ?? []).map(Number);
  };
  const runTurn = (index: number): Promise<void> =>
    target.runTurn(`agent:main:s${index % SESSION_COUNT}`, MESSAGE_TEXT);
  await measureRepeatedly(TURN_COUNT, runTurn);
  const initialCounters = await readCounters();
  const durationsMs = await measureRepeatedly(TURN_COUNT, runTurn);
  // Includes the deferred search indexing in the counters.
  await sleep(1500);
  const [statementCount = 0, executionMs = 0, walBytes = 0, relationBytes = 0] = (await readCounters()).map(
    (value, index) => (value - (initialCounters[index] ?? 0)) / TURN_COUNT,
  );
  printMetrics("A turn on Postgres, with an instant model", {
    "Median, ms (at most 25)": computeMedian(durationsMs),
    "p99, ms": computePercentile(durationsMs, 99),
    Statements: statementCount,
    "Their execution, ms": executionMs,
    "Write-ahead log, KB": walBytes / 1000,
    "Growth of tables and indexes, KB": relationBytes / 1000,
    [`Turns a second over ${SESSION_COUNT} sessions`]: await measureThroughput([target], 5000),
  });
  await target.server.stop();
}

/** Returns turns per second in a closed loop: each session sends its next message after the previous reply. */
async function measureThroughput(nodes: BenchmarkTarget[], minDurationMs: number): Promise<number> {
  const deadline = performance.now() + minDurationMs;
  let turnCount = 0;
  const runSessionLoop = async (_: unknown, index: number): Promise<void> => {
    for (; performance.now() < deadline; turnCount++)
      await nodes[index % nodes.length]?.runTurn(`agent:main:load${index}`, MESSAGE_TEXT);
  };
  const durationMs = await measureMs(() => Promise.all(Array.from({ length: SESSION_COUNT }, runSessionLoop)));
  return (1000 * turnCount) / durationMs;
}
