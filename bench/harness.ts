import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { stripTypeScriptTypes } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { WebSocket } from "ws";
import { type Connection, openConnection } from "../src/gateway/connection.ts";
import { createModelConfig } from "../test/support/model-server.ts";
import {
  type Attachment,
  createEnvironment,
  createMessageSender,
  GATEWAY_COMMAND,
  getReplyText,
  type Server,
  startServer,
  TOKEN,
} from "../test/support/processes.ts";
import { getProcessTreeRssMb } from "./memory.ts";
import { createMockSpec } from "./mock-spec.ts";

export interface BenchmarkTarget {
  server: Server;
  client: Connection;
  /** The time from the spawn to the first successful call. */
  startMs: number;
  /** Rejects unless the reply echoes this message's marker. */
  runTurn(key: string, text?: string, images?: Attachment[]): Promise<void>;
  /** Includes all descendant processes. */
  getRssMb(): number;
}

const CLIENT_INFO = { id: "gateway-client", version: "0.0.0", platform: process.platform, mode: "backend" };
const START_TIMEOUT_MS = 120_000;

/** Owns the temporary directories and the processes of one benchmark run. */
export class BenchmarkHarness {
  readonly #rootDirectory = mkdtempSync(join(tmpdir(), "tidemark-bench-"));
  readonly #servers: Server[] = [];
  #messageCount = 0;
  modelUrl = "";

  async startModel(): Promise<void> {
    this.modelUrl = (
      await this.#spawnServer(
        [process.execPath, join(import.meta.dirname, "model.ts")],
        createEnvironment(this.#rootDirectory),
      )
    ).url;
  }

  createDirectory(): string {
    return mkdtempSync(join(this.#rootDirectory, "directory-"));
  }

  createStateDirectory(config: object = createModelConfig(this.modelUrl, 200_000, { maxConcurrent: 32 })): string {
    const directory = this.createDirectory();
    writeFileSync(join(directory, "tidemark.json"), JSON.stringify(config));
    return directory;
  }

  startTidemark(directory = this.createStateDirectory(), command = GATEWAY_COMMAND): Promise<BenchmarkTarget> {
    return this.startTarget(command, createEnvironment(directory));
  }

  /** Strips types in advance, because doing so at startup would add to the baseline's time and memory. */
  startFloor(nodeOptions: string[] = []): Promise<BenchmarkTarget> {
    const cacheDirectory = join(import.meta.dirname, "../node_modules/.cache");
    mkdirSync(cacheDirectory, { recursive: true });
    writeFileSync(
      join(cacheDirectory, "floor.mjs"),
      stripTypeScriptTypes(readFileSync(join(import.meta.dirname, "floor.ts"), "utf8")),
    );
    const directory = this.createDirectory();
    const scriptArgs = [join(cacheDirectory, "floor.mjs"), JSON.stringify(createMockSpec(this.modelUrl)), directory];
    return this.startTarget([process.execPath, ...nodeOptions, ...scriptArgs], createEnvironment(directory));
  }

  /** `url` is for a gateway that does not print its address. */
  async startTarget(command: string[], env: NodeJS.ProcessEnv, url?: string): Promise<BenchmarkTarget> {
    const startedAt = performance.now();
    const server = await this.#spawnServer(command, env, url);
    const client = await connectWhenReady(server);
    const sendChat = createMessageSender(client);
    return {
      server,
      client,
      startMs: performance.now() - startedAt,
      runTurn: async (key, text = "How is the tide today?", images = undefined) => {
        const marker = `#${++this.#messageCount} `;
        const finalState = await sendChat(key, marker + text, undefined, images);
        if (!getReplyText(finalState)?.startsWith(`re: ${marker}`))
          throw new Error(`Expected a reply starting with "re: ${marker}", received ${JSON.stringify(finalState)}`);
      },
      getRssMb: () => getProcessTreeRssMb(Number(server.child.pid)),
    };
  }

  async close(): Promise<void> {
    await Promise.all(this.#servers.map((server) => server.stop("SIGKILL")));
    rmSync(this.#rootDirectory, { recursive: true });
  }

  async #spawnServer(command: string[], env: NodeJS.ProcessEnv, url?: string): Promise<Server> {
    const server = await startServer(command, env, url);
    this.#servers.push(server);
    return server;
  }
}

/** Retries until a `health` call succeeds, because a gateway may listen before it serves requests. */
async function connectWhenReady({ url, child, output }: Server): Promise<Connection> {
  for (const deadline = performance.now() + START_TIMEOUT_MS; ; await sleep(20)) {
    const ws = new WebSocket(url.replace(/^http/, "ws"), { maxPayload: 0 });
    try {
      const client = await openConnection(ws, {
        url,
        token: TOKEN,
        client: CLIENT_INFO,
        terminate: () => ws.terminate(),
      });
      await client.call("health", {});
      return client;
    } catch (cause) {
      ws.terminate();
      if ((child.exitCode ?? child.signalCode) !== null || performance.now() > deadline)
        throw new Error(`The gateway did not start:\n${output()}`, { cause });
    }
  }
}
