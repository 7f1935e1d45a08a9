import { writeFileSync } from "node:fs";
import manifest from "../../package.json" with { type: "json" };
import { formatTable } from "../../src/cli/terminal/table.ts";
import { CLI_PATH, createEnvironment } from "../../test/support/processes.ts";
import type { BenchmarkHarness } from "../harness.ts";
import { computeMedians, formatMetric, type Metrics } from "../metrics.ts";
import { LOAD_SESSION_COUNT } from "../workload.ts";
import { renderChart } from "./chart.ts";
import { getInstalledSizeMb, installPackages, packRepository } from "./install.ts";
import { measureTarget } from "./measure.ts";
import { createOpenClawLauncher, installOpenClaw, OPENCLAW_VERSION } from "./openclaw.ts";

/** `target` is the required improvement factor over OpenClaw. */
const METRIC_DEFINITIONS = [
  { id: "warmTurnMs", name: "Warm turn, p50", unit: "ms", target: 20 },
  { id: "turnsPerSecond", name: `Turns a second, ${LOAD_SESSION_COUNT} sessions`, target: 40, isHigherBetter: true },
  { id: "startMs", name: "Start to first answered call", unit: "ms", target: 20 },
  { id: "rssMb", name: "Memory after the load", unit: "MB", target: 7 },
  { id: "listMs", name: "sessions.list", unit: "ms", target: 4 },
  { id: "historyMs", name: "chat.history", unit: "ms", target: 4 },
  { id: "sessionsMs", name: "sessions --json", unit: "ms", target: 8 },
  { id: "statusMs", name: "status", unit: "ms", target: 20 },
  { id: "installedMb", name: "Installed size", unit: "MB", target: 3 },
];

export async function benchmarkAgainstPeer(harness: BenchmarkHarness, chartPath?: string): Promise<void> {
  const peerDirectory = installOpenClaw(harness);
  const rounds = { tidemark: [] as Metrics[], floor: [] as Metrics[] };
  const runRound = async (): Promise<void> => {
    const stateDirectory = harness.createStateDirectory();
    rounds.tidemark.push(
      await measureTarget({
        start: () => harness.startTidemark(stateDirectory),
        cli: { bin: CLI_PATH, env: createEnvironment(stateDirectory) },
      }),
    );
    rounds.floor.push(await measureTarget({ start: () => harness.startFloor() }));
  };
  // OpenClaw's round takes minutes. The others take seconds, so they are repeated to average out machine noise.
  await runRound();
  const peerMetrics = await measureTarget(await createOpenClawLauncher(harness, peerDirectory));
  await runRound();
  await runRound();

  const [tidemarkMetrics, floorMetrics] = [computeMedians(rounds.tidemark), computeMedians(rounds.floor)];
  const floorDependencies = (["@earendil-works/pi-ai", "ws"] as const).map(
    (name) => `${name}@${manifest.dependencies[name]}`,
  );
  peerMetrics.installedMb = getInstalledSizeMb(peerDirectory);
  tidemarkMetrics.installedMb = getInstalledSizeMb(
    installPackages(harness.createDirectory(), [packRepository(harness.createDirectory())]),
  );
  floorMetrics.installedMb = getInstalledSizeMb(installPackages(harness.createDirectory(), floorDependencies));

  const results = METRIC_DEFINITIONS.map(({ id, name, unit, target, isHigherBetter }) => {
    const cells = [peerMetrics[id], tidemarkMetrics[id], floorMetrics[id]].map((value) =>
      value ? `${formatMetric(value)} ${unit ?? ""}` : "",
    );
    const ratio = (Number(peerMetrics[id]) / Number(tidemarkMetrics[id])) ** (isHigherBetter ? -1 : 1);
    return { name, cells, ratio, target };
  });
  const lines = results.map(({ name, cells, ratio, target }) => [
    name,
    ...cells,
    ratio.toFixed(1),
    `${target}${ratio >= target ? "" : " MISSED"}`,
  ]);
  const header = ["Side by side", `OpenClaw ${OPENCLAW_VERSION}`, "Tidemark", "Floor", "Times better", "Target"];
  console.log(`\n${formatTable(lines, { header })}`);
  if (chartPath)
    writeFileSync(chartPath, renderChart(`Tidemark against OpenClaw ${OPENCLAW_VERSION}: times better`, results));
}
