import { readFileSync } from "node:fs";
import { MB } from "../src/platform/limits.ts";
import { padJpeg } from "../test/support/large-session.ts";
import { createModelConfig } from "../test/support/model-server.ts";
import { CLI_PATH } from "../test/support/processes.ts";
import type { BenchmarkHarness, BenchmarkTarget } from "./harness.ts";
import { printMetrics } from "./metrics.ts";
import { generatePhoto } from "./photo.ts";

const [PHOTO_COUNT, PHOTO_BYTES, HEAP_MB] = [60, 4 * MB, 256];
const SESSION_KEY = "agent:main:main";

/** Measures the peak RSS of a gateway with many photos in one session. Requires Linux. */
export async function benchmarkPhotoMemory(harness: BenchmarkHarness): Promise<void> {
  const models = [{ id: "mock", contextWindow: 200_000, input: ["text", "image"] }];
  const providers = { mock: { baseUrl: harness.modelUrl, apiKey: "mock-key", models } };
  const directory = harness.createStateDirectory({ ...createModelConfig(harness.modelUrl), models: { providers } });
  const command = [process.execPath, `--max-old-space-size=${HEAP_MB}`, CLI_PATH, "gateway", "--port", "0"];
  const jpeg = Buffer.from((await generatePhoto(4000)).content, "base64");
  const measurePeak = async (
    runScenario: (gateway: BenchmarkTarget) => Promise<void>,
    gatewayCommand?: string[],
  ): Promise<number> => {
    const gateway = await harness.startTidemark(directory, gatewayCommand);
    await runScenario(gateway);
    const status = readFileSync(`/proc/${gateway.server.child.pid}/status`, "utf8");
    await gateway.server.stop();
    return Number(/VmHWM:\s*(\d+)/.exec(status)?.[1]) / 1024;
  };
  const sendPhotos = async ({ runTurn }: BenchmarkTarget): Promise<void> => {
    for (let index = 0; index < PHOTO_COUNT; index++)
      await runTurn(SESSION_KEY, "A photo", [{ mimeType: "image/jpeg", content: padJpeg(jpeg, PHOTO_BYTES, index) }]);
  };
  const readHistoryAndRunTurn = async ({ client, runTurn }: BenchmarkTarget): Promise<void> => {
    await client.call("chat.history", { sessionKey: SESSION_KEY });
    await runTurn(SESSION_KEY);
  };
  printMetrics(`${PHOTO_COUNT} photos of ${PHOTO_BYTES / MB} MB in one session, peak resident MB`, {
    "Sending them": await measurePeak(sendPhotos),
    "A history page and a turn after a restart (target 300)": await measurePeak(readHistoryAndRunTurn),
    [`The same with a heap of ${HEAP_MB} MB`]: await measurePeak(readHistoryAndRunTurn, command),
  });
}
