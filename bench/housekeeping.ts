import { execFileSync } from "node:child_process";
import { mkdirSync, readdirSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { formatTable } from "../src/cli/terminal/table.ts";
import { parseConfig } from "../src/config/config.ts";
import { openEngine } from "../src/engine/open-engine.ts";
import { FakeClock } from "../src/testing/fake-clock.ts";
import { scriptedModel } from "../src/testing/scripted-model.ts";
import { toJsonl } from "../test/support/jsonl.ts";
import type { BenchmarkHarness } from "./harness.ts";
import { computeMedian, measureMs, measureRepeatedly, printMetrics } from "./metrics.ts";
import { waitForIndex } from "./recall.ts";

const ROW_COUNT = 100_000;
const SESSIONS_PATH = "agents/main/sessions";

export async function benchmarkCleanup(harness: BenchmarkHarness): Promise<void> {
  const stateDirectory = harness.createStateDirectory();
  const sessionsDirectory = join(stateDirectory, SESSIONS_PATH);
  mkdirSync(sessionsDirectory, { recursive: true });
  const rows = Array.from({ length: ROW_COUNT }, (_, index) => {
    const sessionId = crypto.randomUUID();
    writeFileSync(
      join(sessionsDirectory, `${sessionId}.jsonl`),
      toJsonl([{ type: "session", version: 3, id: sessionId }]),
    );
    return [`agent:main:hook:${sessionId}`, { sessionId, updatedAt: Date.now() - index * 60_000 }];
  });
  writeFileSync(join(sessionsDirectory, "sessions.json"), JSON.stringify(Object.fromEntries(rows)));
  execFileSync("sync");
  const target = await harness.startTidemark(stateDirectory);
  const { client, server, runTurn } = target;
  // Excludes the initial index build from the measurement.
  await waitForIndex(target);
  await measureRepeatedly(50, () => runTurn("warm"));
  const dryRunMs = await measureMs(() => client.call("sessions.cleanup", { dryRun: true }));
  let cleanupMs = 0;
  const pendingCleanup = measureMs(() => client.call("sessions.cleanup", { enforce: true })).then((durationMs) => {
    cleanupMs = durationMs;
  });
  const turnDurationsMs: number[] = [];
  for (; !cleanupMs; await sleep(20)) turnDurationsMs.push(await measureMs(() => runTurn("main")));
  await pendingCleanup;
  printMetrics("Cleanup of 100,000 rows and transcripts", {
    "Rows left": (await client.call("sessions.list", { limit: 1 })).totalCount,
    "Dry run, s": dryRunMs / 1000,
    "Real run, s (at most 5)": cleanupMs / 1000,
    "Turn meanwhile, median, ms": computeMedian(turnDurationsMs),
    "Turn meanwhile, longest, ms (at most 50)": Math.max(...turnDurationsMs),
  });
  await server.stop();
}

/** Executes 172,800 job runs with syncs enabled. TMPDIR=/dev/shm makes it faster. */
export async function benchmarkJobs(harness: BenchmarkHarness): Promise<void> {
  const stateDirectory = harness.createStateDirectory({});
  const clock = new FakeClock(Date.now());
  const config = parseConfig(
    { session: { maintenance: { mode: "enforce" } }, cron: { maxConcurrentRuns: 20 } },
    stateDirectory,
  );
  const log = { ...console, info: (): void => {} };
  const model = scriptedModel(() => {
    model.requests.length = 0;
    return "NO_REPLY";
  });
  const engine = await openEngine({ config, clock, log, models: [model] });
  await engine.resume();
  const schedule = { kind: "every", everyMs: 300_000 } as const;
  for (let index = 0; index < 20; index++)
    await engine.cron.add({ name: `Job ${index}`, schedule, payload: { kind: "agentTurn", message: "Check." } });
  const formatMegabytes = (bytes: number): string => (bytes / 2 ** 20).toFixed(0);
  const lines = [["30 days of 20 jobs every 5 minutes: day", "Rows", "People", "Files", "Journal, MB", "Heap, MB"]];
  for (let day = 1; day <= 30; day++) {
    const senderId = String(day);
    await engine.chat.receive({
      channel: "bench",
      chatType: "direct",
      chatId: senderId,
      senderId,
      messageId: "1",
      text: "Hello.",
    });
    for (let step = 0; step < 288; step++) await engine.waitUntilIdle().then(() => clock.advance(300_000));
    await engine.waitUntilIdle();
    if (day % 5 > 0) continue;
    const countSessions = async (search?: string): Promise<string> =>
      String((await engine.sessions.list({ limit: 0, search })).total);
    const journalMegabytes = formatMegabytes(statSync(join(stateDirectory, "journal.sqlite")).size);
    globalThis.gc?.();
    lines.push([
      senderId,
      await countSessions(),
      await countSessions(":direct:"),
      String(readdirSync(join(stateDirectory, SESSIONS_PATH)).length),
      journalMegabytes,
      formatMegabytes(process.memoryUsage().heapUsed),
    ]);
  }
  await engine.close();
  console.log(`\n${formatTable(lines)}`);
}
