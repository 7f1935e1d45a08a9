import { createTidemark } from "../src/library/index.ts";
import { createModelConfig } from "../test/support/model-server.ts";
import { createEnvironment, runCli } from "../test/support/processes.ts";
import { writeStateFixture } from "./fixtures.ts";
import type { BenchmarkHarness } from "./harness.ts";
import { HttpClient } from "./http-client.ts";
import { computeMedian, type Metrics, measureMedianMs, measureRepeatedly, printMetrics } from "./metrics.ts";

const MESSAGE_TEXT = "How is the tide today?";

export async function benchmarkInterfaces(harness: BenchmarkHarness): Promise<void> {
  const stateDirectory = harness.createStateDirectory();
  writeStateFixture(stateDirectory, { megabytes: 2, sessionCount: 100 });
  const { server, runTurn } = await harness.startTidemark(stateDirectory);
  using http = new HttpClient(server.url);
  const assertReply = (responseText: string): void => {
    if (!responseText.includes("re: How")) throw new Error(`An HTTP turn failed: ${responseText}`);
  };
  const sendWithHistory = async (name: string, stream: boolean): Promise<void> => {
    const messages = histories.get(name) ?? [];
    histories.set(name, messages);
    messages.push({ role: "user", content: MESSAGE_TEXT });
    assertReply(await http.post("chat/completions", { user: name, messages, stream }));
    messages.push({ role: "assistant", content: `re: ${MESSAGE_TEXT}` });
  };
  const histories = new Map<string, object[]>();
  await using tidemark = await createTidemark({
    stateDir: harness.createStateDirectory(),
    config: createModelConfig(harness.modelUrl),
  });
  const senders: Record<string, (name: string) => Promise<unknown>> = {
    WebSocket: (name) => runTurn(name),
    "/v1/inbound": (name) => http.postInbound(name, MESSAGE_TEXT).then(assertReply),
    "/v1/chat/completions, named": (name) => http.postCompletion(name, MESSAGE_TEXT).then(assertReply),
    "/v1/chat/completions, history resent": (name) => sendWithHistory(name, false),
    "/v1/chat/completions, history resent, streamed": (name) => sendWithHistory(`${name}-streamed`, true),
    "the library": (user) => tidemark.conversation({ user, id: "one" }).send(MESSAGE_TEXT),
  };
  // Interleaved, so that machine noise affects all interfaces. The first 30 rounds are warm-up.
  const durationsMs = Object.keys(senders).map((): number[] => []);
  for (let round = 0; round < 60; round++) {
    for (const [index, sendMessage] of Object.values(senders).entries()) {
      const roundDurationsMs = await measureRepeatedly(20, () => sendMessage(`c${round}`));
      if (round >= 30) durationsMs[index]?.push(...roundDurationsMs);
    }
  }
  const measureCommands = async (suffix: string): Promise<Metrics> => {
    const metrics: Metrics = {};
    for (const args of [["status"], ["sessions", "--json"], ["chat", "-m", "hello"]]) {
      metrics[`tidemark ${args.join(" ")}, ${suffix}`] = await measureMedianMs(7, async () => {
        const { code, stderr } = await runCli(args, createEnvironment(stateDirectory));
        if (code !== 0) throw new Error(stderr);
      });
    }
    return metrics;
  };
  const gatewayMetrics = {
    ...Object.fromEntries(
      Object.keys(senders).map((name, index) => [`Turn through ${name}`, computeMedian(durationsMs[index] ?? [])]),
    ),
    ...(await measureCommands("with a gateway")),
  };
  await server.stop();
  printMetrics("By interface, ms", { ...gatewayMetrics, ...(await measureCommands("without one")) });
}
