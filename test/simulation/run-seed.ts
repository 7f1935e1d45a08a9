import { hash } from "node:crypto";
import { existsSync, mkdtempSync, realpathSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { installFileSystemHooks } from "./faulty-fs.ts";
import { Machine } from "./machine.ts";
import { realFs } from "./real-fs.ts";
import { installVirtualTime } from "./virtual-event-loop.ts";

// Importing this module replaces the process's clocks, timers, `Math.random` and `node:fs` functions.

export interface SeedResult {
  seed: number;
  violations: string[];
  counts: Machine["counts"] & { messages: number; compactions: number };
  /** A hash of the trace, which is deterministic for a seed. */
  fingerprint: string;
}

const TEMP_DIRECTORY = realpathSync(existsSync("/dev/shm") ? "/dev/shm" : tmpdir());
let machine = new Machine(join(TEMP_DIRECTORY, "tidemark-none"), 0);
let violations: string[] = [];

process.env.TZ = "UTC";
installVirtualTime(() => machine.loop);
// The engine binds some `node:fs` functions at import time, so the hooks are installed first.
installFileSystemHooks(() => machine);
const { Simulation } = await import("./simulation.ts");
const { runScenario } = await import("./run-scenario.ts");
Math.random = () => machine.random.nextFloat();
process.on("unhandledRejection", (error: Error) => {
  if (!machine.loop.isHalted) violations.push(`Unhandled rejection: ${error.stack}`);
});

export async function runSeed(seed: number): Promise<SeedResult & { trace: string[] }> {
  machine = new Machine(mkdtempSync(join(TEMP_DIRECTORY, "tidemark-simulation-")), seed);
  const simulation = new Simulation(machine);
  violations = simulation.oracle.violations;
  await runScenario(simulation).catch((error: Error) => violations.push(String(error.stack)));
  machine.halt();
  await machine.loop.run(0);
  machine.closeHandles();
  const { root, trace } = machine;
  machine = new Machine(join(TEMP_DIRECTORY, "tidemark-none"), 0);
  realFs.rmSync(root, { recursive: true });
  const compactionCount = trace.filter((line) => line.endsWith("log: Compacted.")).length;
  const counts = {
    messages: simulation.oracle.messages.length,
    compactions: compactionCount,
    ...simulation.machine.counts,
  };
  return {
    seed,
    violations: [...new Set(violations)],
    counts,
    trace,
    fingerprint: hash("sha256", trace.join()).slice(0, 12),
  };
}
