import type { BenchmarkHarness, BenchmarkTarget } from "./harness.ts";
import { compareVariants, type Metrics, measureMs } from "./metrics.ts";
import { runWorkload } from "./workload.ts";

export function benchmarkAgainstFloor(harness: BenchmarkHarness): Promise<void> {
  const variants = {
    Floor: async () => measureTarget(await harness.startFloor()),
    Tidemark: async () => measureTarget(await harness.startTidemark()),
  };
  return compareVariants("Against the floor", variants, {
    "Start, ms": 3,
    "Warm turn, ms": 1.8,
    "Turn under load, ms": 2.5,
    "Memory after load, MB": 1.2,
  });
}

async function measureTarget(target: BenchmarkTarget): Promise<Metrics> {
  const { server, startMs, runTurn } = target;
  const firstTurnMs = await measureMs(() => runTurn("first"));
  const { warmTurnMs, turnsPerSecond, rssMb } = await runWorkload(target, {
    warmUpTurns: 200,
    timedTurns: 300,
    loadTurnsPerSession: 60,
  });
  await server.stop();
  return {
    "Start, ms": startMs,
    "Start and first turn, ms": startMs + firstTurnMs,
    "Warm turn, ms": warmTurnMs,
    "Turn under load, ms": 1000 / turnsPerSecond,
    "Turns a second": turnsPerSecond,
    "Memory after load, MB": rssMb,
  };
}
