import { cpus } from "node:os";
import { parseArgs } from "node:util";
import { benchmarkAgainstFloor } from "./against-floor.ts";
import { benchmarkCompaction } from "./compaction.ts";
import { benchmarkGrowth } from "./growth.ts";
import { BenchmarkHarness } from "./harness.ts";
import { benchmarkCleanup, benchmarkJobs } from "./housekeeping.ts";
import { benchmarkImport } from "./import.ts";
import { benchmarkInterfaces } from "./interfaces.ts";
import { benchmarkLimits } from "./limits.ts";
import { benchmarkPage } from "./page.ts";
import { benchmarkPayloads, benchmarkSlowDisk } from "./payloads.ts";
import { benchmarkAgainstPeer } from "./peer/against-peer.ts";
import { benchmarkPhotoMemory } from "./photos.ts";
import { benchmarkFailover, benchmarkPostgres } from "./postgres.ts";
import { benchmarkIndexing, benchmarkSearch } from "./recall.ts";
import { benchmarkSizes } from "./sizes.ts";
import { benchmarkSoak } from "./soak.ts";

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { peer: { type: "boolean" }, chart: { type: "string" } },
});

const BENCHMARKS = {
  peer: (harness: BenchmarkHarness) => benchmarkAgainstPeer(harness, values.chart),
  floor: benchmarkAgainstFloor,
  growth: benchmarkGrowth,
  sizes: benchmarkSizes,
  compaction: benchmarkCompaction,
  interfaces: benchmarkInterfaces,
  payloads: benchmarkPayloads,
  "slow-disk": benchmarkSlowDisk,
  search: benchmarkSearch,
  indexing: benchmarkIndexing,
  cleanup: benchmarkCleanup,
  import: benchmarkImport,
  page: benchmarkPage,
  limits: benchmarkLimits,
  photos: benchmarkPhotoMemory,
  postgres: benchmarkPostgres,
  failover: benchmarkFailover,
  jobs: benchmarkJobs,
  soak: benchmarkSoak,
};

/** These take minutes, or need the network, PostgreSQL or gigabytes of disk, so they run only when selected. */
const OPT_IN_BENCHMARKS = ["peer", "sizes", "jobs", "soak", "postgres", "failover"];

const selectedNames = values.peer ? [...positionals, "peer"] : positionals;
if (values.chart && !selectedNames.includes("peer")) throw new Error("--chart requires --peer.");
const unknownName = selectedNames.find((name) => !(name in BENCHMARKS));
if (unknownName)
  throw new Error(`Unknown benchmark "${unknownName}". Expected one of: ${Object.keys(BENCHMARKS).join(", ")}.`);

console.log(`Node ${process.versions.node} on ${cpus().length} × ${cpus()[0]?.model}`);
const harness = new BenchmarkHarness();
try {
  await harness.startModel();
  for (const [name, runBenchmark] of Object.entries(BENCHMARKS))
    if (selectedNames.length === 0 ? !OPT_IN_BENCHMARKS.includes(name) : selectedNames.includes(name))
      await runBenchmark(harness);
} finally {
  await harness.close();
}
