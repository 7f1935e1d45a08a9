import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { createAgentDatabase } from "../test/support/openclaw-database.ts";
import { createEnvironment, runCli } from "../test/support/processes.ts";
import { writeChatFixtures, writeStateFixture } from "./fixtures.ts";
import type { BenchmarkHarness } from "./harness.ts";
import { type Metrics, measureMs, printMetrics } from "./metrics.ts";

const SESSIONS_PATH = "agents/main/sessions";

/** Measures the whole `import` command, from process start until all data is synced. */
export async function benchmarkImport(harness: BenchmarkHarness): Promise<void> {
  const [fewSessionsDirectory, manySessionsDirectory, largeSessionDirectory] = [
    harness.createStateDirectory(),
    harness.createStateDirectory(),
    harness.createStateDirectory(),
  ];
  writeChatFixtures(fewSessionsDirectory, { chatCount: 100, messageCount: 10 });
  writeChatFixtures(manySessionsDirectory, { chatCount: 10_000, messageCount: 10 });
  writeStateFixture(largeSessionDirectory, { megabytes: 200, sessionCount: 1 });
  const metrics: Metrics = {};
  for (const [name, sourceDirectory, expectedSessionCount] of [
    ["100 sessions", fewSessionsDirectory, 100],
    ["10,000 sessions (at most 5)", manySessionsDirectory, 10_000],
    ["A transcript of 200 MB (at most 3)", largeSessionDirectory, 1],
  ] as const) {
    metrics[`${name}, files`] = await measureImportSeconds(harness, sourceDirectory, expectedSessionCount);
    metrics[`${name}, SQLite`] = await measureImportSeconds(
      harness,
      convertToSqlite(sourceDirectory, harness.createStateDirectory()),
      expectedSessionCount,
    );
  }
  printMetrics("Import from OpenClaw, s", metrics);
}

async function measureImportSeconds(
  harness: BenchmarkHarness,
  sourceDirectory: string,
  expectedSessionCount: number,
): Promise<number> {
  const env = createEnvironment(harness.createStateDirectory({}));
  execFileSync("sync");
  const durationMs = await measureMs(async () => {
    const { stdout, stderr } = await runCli(["import", sourceDirectory, "--json"], env);
    if (stderr || JSON.parse(stdout).sessions !== expectedSessionCount) throw new Error(`The import failed: ${stderr}`);
  });
  return durationMs / 1000;
}

function convertToSqlite(sourceDirectory: string, outputDirectory: string): string {
  const readSessionFile = (name: string): string => readFileSync(join(sourceDirectory, SESSIONS_PATH, name), "utf8");
  const rows = Object.entries<{ sessionId: string }>(JSON.parse(readSessionFile("sessions.json")));
  createAgentDatabase(
    outputDirectory,
    rows.map(([key, { sessionId }]) => [key, sessionId, readSessionFile(`${sessionId}.jsonl`).trimEnd().split("\n")]),
  ).close();
  return outputDirectory;
}
