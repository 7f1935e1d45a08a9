import { execFileSync } from "node:child_process";
import { createTidemark, type Tidemark } from "../src/library/index.ts";
import { createModelConfig } from "../test/support/model-server.ts";
import {
  type Attachment,
  createEnvironment,
  createMessageSender,
  GATEWAY_COMMAND,
  getReplyText,
  runCli,
} from "../test/support/processes.ts";
import { generateText } from "./fixtures.ts";
import type { BenchmarkHarness, BenchmarkTarget } from "./harness.ts";
import { HttpClient } from "./http-client.ts";
import { compareVariants, type Metrics, measureMedianMs, printMetricColumns } from "./metrics.ts";
import { measureReplyMs, withTab } from "./page.ts";
import { generatePhoto } from "./photo.ts";
import { runWorkload } from "./workload.ts";

/** Runs one turn and returns the response text. */
type MessageSender = (conversation: string, text: string, images?: Attachment[]) => Promise<string | undefined>;

const SLOW_DISK_ARGS = ["--import", import.meta.resolve("./slow-sync.ts")];

/** Measures long messages, long replies and images through each interface. */
export async function benchmarkPayloads(harness: BenchmarkHarness): Promise<void> {
  const models = [{ id: "mock", contextWindow: 1_000_000, input: ["text", "image"] }];
  const providers = { mock: { baseUrl: harness.modelUrl, apiKey: "mock-key", models } };
  const config = { ...createModelConfig(harness.modelUrl), models: { providers } };
  const stateDirectory = harness.createStateDirectory(config);
  const target = await harness.startTidemark(stateDirectory);
  using http = new HttpClient(target.server.url);
  await using tidemark = await createTidemark({ stateDir: harness.createDirectory(), config });
  const senders = { ...createGatewaySenders(target, http, stateDirectory), Library: createLibrarySender(tidemark) };
  const photos = { "640 × 480": await generatePhoto(640), "4000 × 3000": await generatePhoto(4000) };
  const columns: Record<string, Metrics> = {};
  for (const [interfaceName, sendMessage] of Object.entries(senders)) {
    const isCli = interfaceName === "CLI";
    const measureTurns = (
      turnCount: number,
      getConversationId: (index: number) => string,
      text: string,
      images?: Attachment[],
    ): Promise<number> =>
      measureMedianMs(isCli ? 3 : turnCount, async (index) =>
        assertReply(await sendMessage(`${interfaceName.at(-1)}${getConversationId(index)}`, text, images)),
      );
    await measureTurns(200, (index) => `warm-${index % 10}`, "Hello");
    const metrics: Metrics = {
      "A message of 100 KB": await measureTurns(20, (index) => `long-${index}`, generateText(100_000, 1)),
      "A reply in 1,000 pieces": await measureTurns(20, (index) => `pieces-${index}`, "Stream 1000"),
      "A reply in 100,000 pieces": await measureTurns(3, (index) => `many-${index}`, "Stream 100000"),
    };
    for (const [size, image] of isCli ? [] : Object.entries(photos)) {
      metrics[`A JPEG of ${size}`] = await measureTurns(7, (index) => `${size}-${index}`, "What is this?", [image]);
      metrics[`A later turn, after ${size}`] = await measureTurns(30, () => `${size}-0`, "And then?");
    }
    columns[interfaceName] = metrics;
  }
  columns.Page = await withTab(target.server, async (tab) => {
    const metrics: Metrics = {};
    for (const [size, image] of Object.entries(photos))
      metrics[`A JPEG of ${size}`] = await measureReplyMs(tab, target.server, 1, image);
    return metrics;
  });
  await target.server.stop();
  printMetricColumns("A turn, ms", columns);
  const floorTarget = await harness.startFloor();
  printMetricColumns("The floor, ms", {
    WebSocket: {
      "A reply in 1,000 pieces": await measureMedianMs(20, (index) =>
        floorTarget.runTurn(`pieces-${index}`, "Stream 1000"),
      ),
      "A reply in 100,000 pieces": await measureMedianMs(3, (index) =>
        floorTarget.runTurn(`many-${index}`, "Stream 100000"),
      ),
    },
  });
  await floorTarget.server.stop();
}

/** Measures turns with 5 ms added to each sync. */
export async function benchmarkSlowDisk(harness: BenchmarkHarness): Promise<void> {
  const startGateway = (stateDirectory?: string): Promise<BenchmarkTarget> =>
    harness.startTidemark(stateDirectory, GATEWAY_COMMAND.toSpliced(1, 0, ...SLOW_DISK_ARGS));
  const measureTarget = async (target: BenchmarkTarget): Promise<Metrics> => {
    const { warmTurnMs, turnsPerSecond } = await runWorkload(target, {
      warmUpTurns: 100,
      timedTurns: 100,
      loadTurnsPerSession: 40,
    });
    await target.server.stop();
    return { "Warm turn, ms": warmTurnMs, "Turns a second": turnsPerSecond };
  };
  const variants = {
    Floor: () => harness.startFloor(SLOW_DISK_ARGS).then(measureTarget),
    Tidemark: () => startGateway().then(measureTarget),
  };
  await compareVariants("With 5 ms added to each sync", variants, {}, 3);

  const stateDirectory = harness.createStateDirectory();
  const target = await startGateway(stateDirectory);
  using http = new HttpClient(target.server.url);
  const columns: Record<string, Metrics> = {};
  for (const [interfaceName, sendMessage] of Object.entries(createGatewaySenders(target, http, stateDirectory)))
    columns[interfaceName] = {
      Turn: await measureMedianMs(interfaceName === "CLI" ? 7 : 200, () =>
        sendMessage("one", "Hello").then(assertReply),
      ),
    };
  columns.Page = { Turn: await withTab(target.server, (tab) => measureReplyMs(tab, target.server, 1)) };
  await target.server.stop();
  // The library runs in its caller's process, so the sync delay is preloaded into a child process.
  const nodeArgs = [
    ...SLOW_DISK_ARGS,
    "--no-warnings",
    `${import.meta.dirname}/library-turn.ts`,
    harness.createDirectory(),
    harness.modelUrl,
  ];
  columns.Library = {
    Turn: Number(execFileSync(process.execPath, nodeArgs, { env: createEnvironment(stateDirectory) })),
  };
  printMetricColumns("On that disk, ms", columns);
}

function createGatewaySenders(
  { client }: BenchmarkTarget,
  http: HttpClient,
  stateDirectory: string,
): Record<string, MessageSender> {
  const sendChat = createMessageSender(client);
  const toImagePart = ({ mimeType, content }: Attachment): object => ({
    type: "image_url",
    image_url: { url: `data:${mimeType};base64,${content}` },
  });
  return {
    WebSocket: async (conversationId, text, images) =>
      getReplyText(await sendChat(encodeURIComponent(conversationId), text, undefined, images)),
    "/v1/inbound": (conversationId, text, images) => http.postInbound(conversationId, text, images),
    "OpenAI, streamed": (conversationId, text, images = []) =>
      http.postCompletion(conversationId, [{ type: "text", text }, ...images.map(toImagePart)], true),
    CLI: async (conversationId, text) =>
      (await runCli(["chat", "-s", conversationId, "-m", "-"], createEnvironment(stateDirectory), text)).stdout,
  };
}

function createLibrarySender(tidemark: Tidemark): MessageSender {
  return async (conversationId, text, attachments = []) => {
    const images = attachments.map(({ mimeType, content }) => ({ mimeType, data: content }));
    return (await Array.fromAsync(tidemark.conversation(conversationId).stream(text, { images }))).join("");
  };
}

function assertReply(reply: string | undefined): void {
  if (!reply?.includes("re: ")) throw new Error(`A turn failed: ${reply}`);
}
