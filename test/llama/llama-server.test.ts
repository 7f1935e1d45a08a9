import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { generateText } from "../../bench/fixtures.ts";
import { connect } from "../../src/gateway/client.ts";
import { createModelConfig } from "../support/model-server.ts";
import {
  createEnvironment,
  createMessageSender,
  GATEWAY_COMMAND,
  runCli,
  startServer,
  TOKEN,
} from "../support/processes.ts";
import { createTempDirectory } from "../support/scratch.ts";

/** Starts llama-server with one slot and a 16k window. Its model outputs random text, at about one token per byte. */
async function startLlamaServer() {
  const modelPath = join(createTempDirectory(), "tiny.gguf");
  execFileSync(process.execPath, [join(import.meta.dirname, "../support/tiny-gguf.mjs"), modelPath]);
  const portProbe = createServer().listen(0, "127.0.0.1");
  await once(portProbe, "listening");
  const { port } = portProbe.address();
  portProbe.close();
  const args = [
    "-m",
    modelPath,
    "--host",
    "127.0.0.1",
    "--port",
    port,
    "-c",
    16_384,
    "-np",
    1,
    "--chat-template",
    "chatml",
    "--seed",
    1,
  ];
  const child = spawn(process.env.LLAMA_SERVER ?? "llama-server", args.map(String), { stdio: "ignore" });
  await once(child, "spawn");
  onTestFinished(() => child.kill("SIGKILL"));
  const url = `http://127.0.0.1:${port}`;
  await vi.waitFor(async () => expect((await fetch(`${url}/health`)).status).toBe(200), 30_000);
  return url;
}

test("30 long turns succeed on a 16k window that the config overstates as 32k", async () => {
  const url = await startLlamaServer();
  const gateway = await startServer(
    GATEWAY_COMMAND,
    createEnvironment(createTempDirectory({ "tidemark.json": JSON.stringify(createModelConfig(`${url}/v1`, 32_768)) })),
  );
  onTestFinished(() => gateway.stop("SIGKILL"));
  const client = await connect(gateway.url, TOKEN);
  const sendMessage = createMessageSender(client);
  for (let turn = 0; turn < 30; turn++)
    expect(await sendMessage("main", generateText(1500, turn))).toMatchObject({ state: "final", stopReason: "stop" });
  const [session] = (await client.call("sessions.list", {})).sessions;
  expect(session.contextTokens).toBe(16_384);
  expect(session.compactionCount).toBeGreaterThan(1);
});

test("the chat command needs only the server URL", async () => {
  const env = createEnvironment(createTempDirectory());
  expect(await runCli(["chat", "--model", await startLlamaServer(), "-m", "hello"], env)).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/\w/),
    stderr: "",
  });
  expect(JSON.parse((await runCli(["sessions", "context", "--json"], env)).stdout).window).toBe(16_384);
});
