import { onTestFinished } from "vitest";
import { createEnvironment, GATEWAY_COMMAND, runCli, startServer } from "./processes.ts";
import { createTempDirectory } from "./scratch.ts";

/** Creates a temporary state directory with `config`, and functions that run the built command on it. */
export function createCliState(config = {}) {
  const { TIDEMARK_GATEWAY_TOKEN: _, ...env } = createEnvironment(
    createTempDirectory({ "tidemark.json": JSON.stringify(config) }),
  );
  const start = async () => {
    const server = await startServer(GATEWAY_COMMAND, env);
    onTestFinished(() => server.stop("SIGKILL"));
    return server;
  };
  const runJson = async (...args) => JSON.parse((await runCli([...args, "--json"], env)).stdout);
  return { dir: env.TIDEMARK_STATE_DIR, env, start, json: runJson, run: (args, input) => runCli(args, env, input) };
}
