import { execFileSync } from "node:child_process";
import { statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { createEnvironment, runCli } from "../test/support/processes.ts";
import { generateText, writeChatFixtures, writeStateFixture } from "./fixtures.ts";
import type { BenchmarkHarness, BenchmarkTarget } from "./harness.ts";
import {
  computeMedian,
  computePercentile,
  type Metrics,
  measureMedianMs,
  measureMs,
  measureRepeatedly,
  printMetrics,
} from "./metrics.ts";

export const generateQuery = (index: number): string =>
  `What did the harbour say about ${generateText(35, 2_000_000 + index)}?`;

export async function waitForIndex({ client }: BenchmarkTarget): Promise<void> {
  while ((await client.call("sessions.search", { query: "nothing" })).indexing);
}

export async function benchmarkSearch(harness: BenchmarkHarness): Promise<void> {
  const stateDirectory = harness.createStateDirectory();
  const keys = writeChatFixtures(stateDirectory, { chatCount: 200, messageCount: 5000 });
  const target = await harness.startTidemark(stateDirectory);
  const { client, server, runTurn } = target;
  const indexMs = await measureMs(() => waitForIndex(target));
  const runSearch = async (index: number, sessionKeys?: string[]): Promise<void> => {
    const { results } = await client.call("sessions.search", { query: generateQuery(index), sessionKeys });
    if (results.length === 0) throw new Error(`sessions.search returned no results for "${generateQuery(index)}".`);
  };
  const searchOneChat = (index: number): Promise<void> => runSearch(index, [keys[(index * 7) % keys.length] ?? ""]);
  await measureRepeatedly(200, searchOneChat);
  const durationsMs = await measureRepeatedly(1000, (index) => searchOneChat(index + 200));
  const key = keys[0] ?? "";
  printMetrics("A million messages in 200 chats, over WebSocket", {
    "Building the index, s": indexMs / 1000,
    "Its size, MB": statSync(join(stateDirectory, "search.sqlite")).size / 2 ** 20,
    "Search in one chat, median, ms": computeMedian(durationsMs),
    "Search in one chat, p95, ms (at most 5)": computePercentile(durationsMs, 95),
    "Search in all chats, median, ms": await measureMedianMs(30, runSearch),
    "A turn and a search for it, ms": await measureMedianMs(50, (index) =>
      runTurn("new").then(() => runSearch(index, ["new", key])),
    ),
    "tidemark sessions search, ms": await measureMedianMs(7, (index) =>
      runCli(["sessions", "search", generateQuery(index), "-s", key], createEnvironment(stateDirectory)),
    ),
    "Exporting a chat's first MB, ms": await measureMedianMs(7, () => client.call("sessions.export", { key })),
    "Listing its branches, ms": await measureMedianMs(7, () =>
      client.call("sessions.branches.list", { sessionKey: key }),
    ),
    "Forgetting a person, s": (await measureMs(() => client.call("people.forget", { person: "telegram:0" }))) / 1000,
  });
  await server.stop();
}

export async function benchmarkIndexing(harness: BenchmarkHarness): Promise<void> {
  const [seconds, rssSamplesMb] = await sampleDuringIndexing(harness, async ({ getRssMb }) => sleep(200, getRssMb()));
  const [, samplesDuring, samplesAfter] = await sampleDuringIndexing(harness, async ({ runTurn }) => {
    await sleep(20);
    return measureMs(() => runTurn(`talk-${crypto.randomUUID().slice(0, 2)}`));
  });
  const getPeakRssMb = (quarterCount: number): number =>
    Math.max(...rssSamplesMb.slice(0, Math.ceil((rssSamplesMb.length * quarterCount) / 4)));
  const summarizeTurns = (phase: string, durationsMs: number[]): Metrics => ({
    [`Turn ${phase}, median, ms`]: computeMedian(durationsMs),
    [`Turn ${phase}, p99, ms`]: computePercentile(durationsMs, 99),
    [`Turn ${phase}, longest, ms`]: Math.max(...durationsMs),
  });
  printMetrics("Indexing a 200 MB transcript", {
    "Time, s": seconds,
    "Memory after a quarter, MB": getPeakRssMb(1),
    "Memory at the end, MB": getPeakRssMb(4),
    ...summarizeTurns("meanwhile", samplesDuring),
    ...summarizeTurns("afterwards", samplesAfter),
  });
}

/** Calls `takeSample` repeatedly until the index is built, and then the same number of times again. */
async function sampleDuringIndexing(
  harness: BenchmarkHarness,
  takeSample: (target: BenchmarkTarget) => Promise<number>,
): Promise<[seconds: number, during: number[], after: number[]]> {
  const stateDirectory = harness.createStateDirectory();
  writeStateFixture(stateDirectory, { megabytes: 200, sessionCount: 100 });
  // Flushes the fixture, so that the first turns do not wait for its writeback.
  execFileSync("sync");
  const target = await harness.startTidemark(stateDirectory);
  await measureRepeatedly(50, () => target.runTurn("warm"));
  let indexMs = 0;
  const pendingIndex = measureMs(() => waitForIndex(target)).then((durationMs) => {
    indexMs = durationMs;
  });
  const samplesDuring: number[] = [];
  while (!indexMs) samplesDuring.push(await takeSample(target));
  await pendingIndex;
  const samplesAfter = await Array.fromAsync(samplesDuring, () => takeSample(target));
  await target.server.stop();
  return [indexMs / 1000, samplesDuring, samplesAfter];
}
