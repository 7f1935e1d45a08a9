import { type StateSize, writeStateFixture } from "./fixtures.ts";
import type { BenchmarkHarness } from "./harness.ts";
import { compareVariants, type Metrics, measureMedianMs, measureMs } from "./metrics.ts";

export function benchmarkGrowth(harness: BenchmarkHarness): Promise<void> {
  const variants = {
    "2 MB, 100 sessions": () => measureStateSize(harness, { megabytes: 2, sessionCount: 100 }),
    "200 MB, 10,000": () => measureStateSize(harness, { megabytes: 200, sessionCount: 10_000 }),
  };
  return compareVariants("Growth with history", variants, {
    "Start, ms": 2,
    "First turn, ms": 2,
    "Turn, ms": 1.5,
    "History page, ms": 1.5,
    "List, ms": 1.5,
    "Memory, MB": 1.5,
  });
}

async function measureStateSize(harness: BenchmarkHarness, size: StateSize): Promise<Metrics> {
  const stateDirectory = harness.createStateDirectory();
  writeStateFixture(stateDirectory, size);
  const coldTarget = await harness.startTidemark(stateDirectory);
  await coldTarget.server.stop();
  const { server, client, startMs, runTurn, getRssMb } = await harness.startTidemark(stateDirectory);
  const metrics = {
    "Start on a folder never seen, ms": coldTarget.startMs,
    "Start, ms": startMs,
    "First turn, ms": await measureMs(() => runTurn("main")),
    "Turn, ms": await measureMedianMs(150, () => runTurn("main")),
    "History page, ms": await measureMedianMs(200, () =>
      client.call("chat.history", { sessionKey: "main", limit: 50 }),
    ),
    "List, ms": await measureMedianMs(200, () => client.call("sessions.list", { limit: 50 })),
    "Memory, MB": getRssMb(),
  };
  await server.stop();
  return metrics;
}
