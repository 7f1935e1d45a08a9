import { fork } from "node:child_process";
import { once } from "node:events";
import { availableParallelism } from "node:os";
import { parseArgs } from "node:util";
import type { SeedResult } from "./run-seed.ts";

// node test/simulation/run.ts [count] [--from 1] [--jobs 2]   runs `count` seeds
// node test/simulation/run.ts --seed 7                        replays one seed and prints its trace

const stringOption = { type: "string" } as const;
const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { seed: stringOption, from: stringOption, jobs: stringOption, shard: stringOption },
});
const [seedCount, firstSeed, workerCount] = [
  positionals[0] ?? 100,
  values.from ?? 1,
  values.jobs ?? availableParallelism(),
].map(parsePositiveInteger);

if (values.seed !== undefined) await replaySeed(parsePositiveInteger(values.seed));
else if (values.shard !== undefined) await runShard(Number(values.shard));
else await runAllShards();

function parsePositiveInteger(value: string | number): number {
  if (!/^[1-9]\d*$/.test(String(value))) throw new Error(`Expected a positive integer, received "${value}".`);
  return Number(value);
}

async function replaySeed(seed: number): Promise<void> {
  const { runSeed } = await import("./run-seed.ts");
  const result = await runSeed(seed);
  console.log([...result.trace, ...result.violations, `Fingerprint ${result.fingerprint}`].join("\n"));
  process.exitCode = result.violations.length > 0 ? 1 : 0;
}

async function runShard(shardIndex: number): Promise<void> {
  const { runSeed } = await import("./run-seed.ts");
  for (let seed = firstSeed + shardIndex; seed < firstSeed + seedCount; seed += workerCount) {
    const { trace: _, ...result } = await runSeed(seed);
    process.send(result);
  }
}

async function runAllShards(): Promise<void> {
  const results: SeedResult[] = [];
  const execArgv = ["--max-semi-space-size=64"];
  const shardPromises = Array.from({ length: workerCount }, async (_, shardIndex) => {
    const child = fork(import.meta.filename, [...process.argv.slice(2), "--shard", String(shardIndex)], { execArgv });
    let nextSeed = firstSeed + shardIndex;
    child.on("message", (result: SeedResult) => {
      results.push(result);
      nextSeed += workerCount;
      if (result.violations.length > 0) reportFailure(result.seed, result.violations);
    });
    await once(child, "close");
    if (nextSeed < firstSeed + seedCount)
      reportFailure(nextSeed, ["The worker process exited before this seed finished."]);
  });
  await Promise.all(shardPromises);
  const totals = Object.keys(results[0]?.counts ?? {}).map(
    (name) => `${name} ${results.reduce((total, { counts }) => total + counts[name], 0)}`,
  );
  const passedCount = results.filter(({ violations }) => violations.length === 0).length;
  console.log(
    `${passedCount} of ${seedCount} seeds passed in ${Math.round(process.uptime())} s: ${totals.join(", ")}.`,
  );
  console.log(`Seed ${results.at(-1)?.seed} has the fingerprint ${results.at(-1)?.fingerprint}.`);
}

function reportFailure(seed: number, violations: string[]): void {
  console.log(`Seed ${seed} failed: ${violations.slice(0, 3).join(" ")}\n  node test/simulation/run.ts --seed ${seed}`);
  process.exitCode = 1;
}
