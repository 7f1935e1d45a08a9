import { execFile } from "node:child_process";
import { join } from "node:path";
import { expect, test } from "vitest";

const FIRST_SEED = process.env.SEED ?? "1";

/** Uses a child process, because the simulation replaces the clocks and `node:fs`. */
function runSimulation(...args: string[]): Promise<string> {
  const scriptPath = join(import.meta.dirname, "simulation/run.ts");
  return new Promise((resolve) =>
    execFile(process.execPath, [scriptPath, ...args], (_error, stdout, stderr) => resolve(stdout + stderr)),
  );
}

test("the invariants hold under crashes, power cuts and I/O errors, and a seed replays deterministically", async () => {
  const lastSeed = String(Number(FIRST_SEED) + 11);
  const [runOutput, replayOutput] = await Promise.all([
    runSimulation("12", "--from", FIRST_SEED, "--jobs", "1"),
    runSimulation("--seed", lastSeed),
  ]);
  expect(runOutput).toMatch(/^12 of 12 seeds passed/);
  expect(replayOutput).toContain(`Fingerprint ${/fingerprint (\w+)/.exec(runOutput)[1]}`);
});
