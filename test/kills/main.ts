import { parseArgs } from "node:util";
import { PHASES, type Phase } from "./journal-snapshot.ts";
import { Round } from "./round.ts";

// Repeatedly kills the built gateway under load and audits its stored state. See docs/reliability.md for usage.

const KILLS_PER_ROUND = 50;

const { values } = parseArgs({
  options: {
    kills: { type: "string", default: "1000" },
    seed: { type: "string", default: String(Date.now() % 1e6) },
    parallel: { type: "string", default: "2" },
  },
});
const [killCount, seed, workerCount] = [values.kills, values.seed, values.parallel].map(Number) as [
  number,
  number,
  number,
];
if (![killCount, seed + 1, workerCount].every((value) => Number.isInteger(value) && value > 0))
  throw new Error(
    `--kills and --parallel must be positive integers, and --seed a non-negative integer (received ${killCount}, ${workerCount} and ${seed}).`,
  );

const startTime = performance.now();
const hitCounts = Object.fromEntries(PHASES.map((phase) => [phase, 0])) as Record<Phase, number>;
const violations: string[] = [];
const totals = { killCount: 0, acknowledgedCount: 0, importedCount: 0 };
let scheduledKillCount = 0;

async function runWorker(): Promise<void> {
  while (scheduledKillCount < killCount) {
    const [roundKillCount, roundSeed] = [
      Math.min(KILLS_PER_ROUND, killCount - scheduledKillCount),
      seed + scheduledKillCount,
    ];
    scheduledKillCount += roundKillCount;
    const result = await Round.run(roundKillCount, roundSeed);
    for (const phase of result.phasesPerKill.flat()) hitCounts[phase]++;
    violations.push(...result.violations);
    totals.killCount += result.phasesPerKill.length;
    totals.acknowledgedCount += result.acknowledgedCount;
    totals.importedCount += result.importedCount;
    console.error(`${totals.killCount} kills, ${violations.length} violations`);
  }
}

await Promise.all(Array.from({ length: workerCount }, runWorker));
const elapsedSeconds = Math.round((performance.now() - startTime) / 1000);
console.log(`${totals.killCount} kills in ${elapsedSeconds} s, with the seed ${seed}. A kill can hit several phases.`);
for (const phase of PHASES) console.log(`  ${phase.padEnd(12)}${String(hitCounts[phase]).padStart(5)}`);
console.log(`${totals.acknowledgedCount} messages were acknowledged and ${totals.importedCount} sessions imported.`);
console.log(
  violations.length > 0 ? violations.join("\n") : "None was lost, duplicated, out of order or left unanswered.",
);
process.exitCode = violations.length > 0 ? 1 : 0;
