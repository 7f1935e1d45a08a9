import { setTimeout as sleep } from "node:timers/promises";
import { stream } from "@earendil-works/pi-ai/api/openai-completions";
import { normalizeContext } from "@earendil-works/pi-ai/utils/transcript";
import { createLocalReply, createTextBlock, type Message } from "../src/transcript/message.ts";
import { generateText } from "./fixtures.ts";
import type { BenchmarkHarness, BenchmarkTarget } from "./harness.ts";
import { compareVariants, type Metrics, measureMedianMs, measureMs, printMetrics } from "./metrics.ts";
import { createMockSpec } from "./mock-spec.ts";

const MESSAGE_CHARACTERS = 2000;
/** The mock model counts four bytes per token. */
const TURNS_FOR_100K = 190;

export async function benchmarkCompaction(harness: BenchmarkHarness): Promise<void> {
  const target = await harness.startTidemark();
  const metricName = "Turn with 100,000 tokens, ms";
  let round = 0;
  const variants = {
    "Bare pi-ai call": async () => ({ [metricName]: await measureDirectCall(harness.modelUrl) }),
    Tidemark: async () => {
      const key = `large-${++round}`;
      for (let index = 0; index < TURNS_FOR_100K; index++)
        await target.runTurn(key, generateText(MESSAGE_CHARACTERS, index));
      return { [metricName]: await measureMedianMs(40, () => target.runTurn(key)) };
    },
  };
  await compareVariants("A large context", variants, { [metricName]: 1.5 });
  printMetrics("Across a compaction whose summary takes 3 s", await measureCompactionLatency(target));
  await target.server.stop();
}

async function measureDirectCall(baseUrl: string): Promise<number> {
  const spec = createMockSpec(baseUrl);
  const messages = Array.from({ length: TURNS_FOR_100K }, (_, index): Message[] => [
    { role: "user", content: generateText(MESSAGE_CHARACTERS, index), timestamp: 0 },
    createLocalReply(spec, { content: [createTextBlock(generateText(28, index))], stopReason: "stop", timestamp: 0 }),
  ]).flat();
  const callModel = async (): Promise<void> => {
    messages.push({ role: "user", content: "How is the tide today?", timestamp: 0 });
    messages.push(await stream(spec, normalizeContext({ messages }), { apiKey: "mock-key" }).result());
  };
  const initialLength = messages.length;
  // Warms up with as many calls as the gateway made to fill its context.
  await measureMedianMs(TURNS_FOR_100K, () => callModel().then(() => messages.splice(initialLength)));
  return measureMedianMs(40, callModel);
}

/** Fills a 200k window to its threshold, then sends a message every 250 ms until four turns after the commit. */
async function measureCompactionLatency({ client, runTurn }: BenchmarkTarget): Promise<Metrics> {
  const key = "agent:main:filling";
  const getSessionRow = async (): Promise<{ totalTokens?: number | null; compactionCount?: number }> =>
    (await client.call("sessions.list", { search: key })).sessions[0] ?? {};
  for (let index = 0; Number((await getSessionRow()).totalTokens ?? 0) <= 180_000; index++)
    await runTurn(key, generateText(MESSAGE_CHARACTERS, index));
  const latenciesMs: number[] = [];
  for (
    let turnsAfterCommit = 0;
    turnsAfterCommit < 4;
    turnsAfterCommit += Number((await getSessionRow()).compactionCount)
  ) {
    latenciesMs.push(await measureMs(() => runTurn(key)));
    await sleep(250);
  }
  return { "Short messages": latenciesMs.length, "Longest wait, ms (at most 50)": Math.max(...latenciesMs) };
}
