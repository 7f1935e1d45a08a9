import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { connect } from "../src/gateway/client.ts";
import { createHarness } from "./support/harness.ts";
import {
  createEnvironment,
  createMessageSender,
  GATEWAY_COMMAND,
  runCli,
  startServer,
  TOKEN,
} from "./support/processes.ts";
import { createTempDirectory } from "./support/scratch.ts";

const config = { session: { reset: { mode: "off" } } };

test("a gateway under load is backed up, logs its runs without their text, and counts them", async () => {
  const env = createEnvironment(createTempDirectory({ "tidemark.json": JSON.stringify(config) }));
  const server = await startServer(GATEWAY_COMMAND, env);
  onTestFinished(() => server.stop("SIGKILL"));
  const client = await connect(server.url, TOKEN);
  const sendAndWait = createMessageSender(client);
  const sentByKey = { a: [], b: [], c: [] };
  let isLoadRunning = true;
  const sendNextMessage = async (key) => {
    const text = `secret ${key} ${sentByKey[key].length}`;
    sentByKey[key].push(text);
    await sendAndWait(key, text, text.replace("secret", "run"));
  };
  for (const key of Object.keys(sentByKey)) await sendNextMessage(key);
  const senderLoops = [..."aaabbc"].map(async (key) => {
    while (isLoadRunning) await sendNextMessage(key);
  });
  const directory = join(createTempDirectory(), "backup");
  const backupResult = await runCli(["backup", directory], env);
  isLoadRunning = false;
  await Promise.all(senderLoops);
  expect(backupResult).toMatchObject({ code: 0, stderr: "" });

  const restoredHarness = await createHarness({ dir: directory, config });
  await restoredHarness.engine.waitUntilIdle();
  for (const [key, texts] of Object.entries(sentByKey)) {
    const history = (await restoredHarness.readHistory(key)).filter((line) => line !== "compaction");
    const expectedHistory = texts
      .slice(0, Math.max(1, history.length / 2))
      .flatMap((text) => [`user: ${text}`, "assistant"]);
    expect(history.map((line) => line.replace(/^(assistant).*/s, "$1"))).toEqual(expectedHistory);
  }

  const runCount = Object.values(sentByKey).flat().length;
  expect((await fetch(`${server.url}/metrics`)).status).toBe(401);
  const response = await fetch(`${server.url}/metrics`, { headers: { authorization: `Bearer ${TOKEN}` } });
  const lines = (await response.text()).split("\n").filter((line) => /^\w/.test(line));
  const metrics = Object.fromEntries(
    lines.map((line) => line.split(" ")).map(([name, value]) => [name, Number(value)]),
  );
  expect(metrics).toMatchObject({
    'tidemark_runs_total{outcome="replied"}': runCount,
    'tidemark_turn_duration_seconds_bucket{le="+Inf"}': runCount,
    'tidemark_model_calls_total{agent="main",purpose="turn"}': runCount,
    tidemark_inbox_messages: 0,
  });
  expect(Object.values(metrics).every((value) => value >= 0)).toBe(true);
  expect(metrics.tidemark_connections).toBeGreaterThanOrEqual(2);

  const getRunLogLines = () => server.output().match(/^\{.*"A run ended\."\}$/gm) ?? [];
  await vi.waitFor(() => expect(getRunLogLines()).toHaveLength(runCount));
  expect(JSON.parse(getRunLogLines()[0])).toMatchObject({ key: "agent:main:a", runId: "run a 0", outcome: "replied" });
  expect(server.output()).not.toContain("secret");
  await client.close();
});

test("read-only and repair commands do not modify a state directory of a newer format", async () => {
  const directory = createTempDirectory({ "format.json": '{"format": 99}' });
  for (const args of [["sessions"], ["doctor", "--fix"]])
    expect(await runCli(args, createEnvironment(directory))).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("format 99"),
    });
  expect(readdirSync(directory)).toEqual(["format.json"]);
});
