import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { findFreePort, TOKEN } from "../../test/support/processes.ts";
import type { BenchmarkHarness } from "../harness.ts";
import { createMockSpec } from "../mock-spec.ts";
import { LOAD_SESSION_COUNT } from "../workload.ts";
import { installPackages } from "./install.ts";
import type { TargetLauncher } from "./measure.ts";

export const OPENCLAW_VERSION = "2026.9.6";

/** Returns a directory with OpenClaw in its `node_modules`: TIDEMARK_BENCH_PEER if set, or a new installation. */
export function installOpenClaw(harness: BenchmarkHarness): string {
  const directory = resolve(
    process.env.TIDEMARK_BENCH_PEER || installPackages(harness.createDirectory(), [`openclaw@${OPENCLAW_VERSION}`]),
  );
  const { version } = JSON.parse(readFileSync(join(directory, "node_modules/openclaw/package.json"), "utf8"));
  if (version !== OPENCLAW_VERSION)
    throw new Error(`${directory} has OpenClaw ${version}, but the benchmark requires ${OPENCLAW_VERSION}.`);
  return directory;
}

export async function createOpenClawLauncher(
  harness: BenchmarkHarness,
  installDirectory: string,
): Promise<TargetLauncher> {
  const homeDirectory = harness.createDirectory();
  const port = await findFreePort();
  mkdirSync(join(homeDirectory, ".openclaw"));
  writeFileSync(
    join(homeDirectory, ".openclaw/openclaw.json"),
    JSON.stringify(buildConfig(homeDirectory, port, harness.modelUrl)),
  );
  const env = {
    // With no executables on PATH, `openclaw status` does not wait for git, npm or systemd.
    PATH: homeDirectory,
    NODE_OPTIONS: `--require ${JSON.stringify(join(import.meta.dirname, "loopback-only.cjs"))}`,
    HOME: homeDirectory,
    TMPDIR: homeDirectory,
    DO_NOT_TRACK: "1",
    OPENCLAW_NO_AUTO_UPDATE: "1",
    OPENCLAW_DISABLE_BONJOUR: "1",
    // OpenClaw manages its own compile cache. Configuring one would make it spawn a second process.
    OPENCLAW_NO_RESPAWN: "1",
  };
  const bin = join(installDirectory, "node_modules/openclaw/openclaw.mjs");
  return {
    start: () => harness.startTarget([process.execPath, bin, "gateway"], env, `http://127.0.0.1:${port}`),
    cli: { bin, env },
  };
}

/** OpenClaw's fastest configuration: disables external network access and every feature that a turn does not need. */
function buildConfig(homeDirectory: string, port: number, baseUrl: string): object {
  const disabledConfig = { enabled: false };
  const { id, name, api, contextWindow, maxTokens } = createMockSpec(baseUrl);
  const models = [{ id, name, contextWindow, maxTokens, compat: { supportsUsageInStreaming: true } }];
  return {
    gateway: {
      mode: "local",
      bind: "loopback",
      port,
      auth: { mode: "token", token: TOKEN },
      controlUi: disabledConfig,
    },
    update: { checkOnStart: false },
    telemetry: disabledConfig,
    discovery: { mdns: { mode: "off" } },
    plugins: disabledConfig,
    browser: disabledConfig,
    cron: disabledConfig,
    memory: { search: disabledConfig },
    logging: { level: "warn", file: join(homeDirectory, "gateway.log") },
    tools: { allow: ["read", "write"], toolSearch: false },
    session: { maintenance: { mode: "warn" } },
    agents: {
      defaults: {
        model: { primary: "mock/mock" },
        maxConcurrent: LOAD_SESSION_COUNT,
        workspace: join(homeDirectory, "workspace"),
        skipBootstrap: true,
        skills: [],
        heartbeat: { every: "0m" },
      },
    },
    models: {
      mode: "replace",
      catalogRefresh: disabledConfig,
      providers: { mock: { baseUrl, api, apiKey: "mock-key", request: { allowPrivateNetwork: true }, models } },
    },
  };
}
