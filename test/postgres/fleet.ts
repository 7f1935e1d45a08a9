import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { type Connection, connect } from "../../src/gateway/client.ts";
import { createEnvironment, GATEWAY_COMMAND, type Server, startServer, TOKEN } from "../support/processes.ts";

export interface FleetNode {
  server: Server;
  client: Connection;
}

/** Gateway processes from `dist/` that share one config, each with its own state directory. */
export class Fleet {
  readonly nodes: FleetNode[] = [];
  readonly #rootDirectory = mkdtempSync(join(tmpdir(), "tidemark-fleet-"));
  readonly #config: object;

  constructor(config: object) {
    this.#config = config;
  }

  /** Creates a new state directory with the fleet's config, and returns an environment that uses it. */
  createMachineEnvironment(): NodeJS.ProcessEnv {
    const stateDirectory = mkdtempSync(join(this.#rootDirectory, "state-"));
    writeFileSync(join(stateDirectory, "tidemark.json"), JSON.stringify(this.#config));
    return createEnvironment(stateDirectory);
  }

  async start(index = this.nodes.length): Promise<FleetNode> {
    const server = await startServer(GATEWAY_COMMAND, this.createMachineEnvironment());
    this.nodes[index] = { server, client: await connect(server.url, TOKEN) };
    return this.nodes[index];
  }

  async close(): Promise<void> {
    await Promise.all(this.nodes.map(({ server }) => server.stop("SIGKILL")));
    rmSync(this.#rootDirectory, { recursive: true });
  }
}
