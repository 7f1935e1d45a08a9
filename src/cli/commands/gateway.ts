import { pino } from "pino";
import { loadChannels } from "../../channels/load-channels.ts";
import { startReplyDelivery } from "../../channels/start-reply-delivery.ts";
import { loadPlugins } from "../../compaction/plugins.ts";
import { loadConfig } from "../../config/load-config.ts";
import { getConfigPath } from "../../config/state-dir.ts";
import type { Engine } from "../../engine/engine.ts";
import { openEngine } from "../../engine/open-engine.ts";
import { GatewayMetrics } from "../../gateway/metrics.ts";
import { logRuns } from "../../gateway/run-log.ts";
import { type Gateway, startGateway } from "../../gateway/server.ts";
import type { HttpService } from "../../gateway/transport/http.ts";
import { findToken, generateToken, getTokenPath } from "../../gateway/transport/token.ts";
import { OFFLINE_MODEL_REF } from "../../models/providers/offline-model.ts";
import { manifest } from "../../platform/version.ts";
import type { Channel } from "../../sessions/channel.ts";
import { onStopSignal } from "../signals.ts";
import { sanitizeJson } from "../terminal/sanitize.ts";
import { formatTable } from "../terminal/table.ts";

/** Under the ten seconds that Docker allows between SIGTERM and SIGKILL. */
const SHUTDOWN_GRACE_MS = 5000;

export async function runGateway(options: { port?: number; model?: string }): Promise<void> {
  const { env } = process;
  const config = loadConfig(env);
  if (options.model) for (const agent of config.agents.values()) agent.model.primary = options.model;
  const log = pino(
    { level: config.logging.level, base: undefined, hooks: { streamWrite: sanitizeJson } },
    process.stderr,
  );
  // A failed log write, for example on a full disk, must not crash the gateway.
  process.stderr.on("error", () => {});
  for (const warning of config.warnings) console.error(`Warning: ${warning}`);

  const plugins = await loadPlugins(config);
  // Load channels before opening the state directory, so that an invalid bot token modifies nothing.
  const channels = await loadChannels({ config, plugins, env, log });
  const engine = await openEngine({ config, plugins, log, env, lockTimeoutMs: 2000 });
  let startedGateway: Gateway | undefined;
  try {
    await engine.agents.checkModels();
    const token = findToken(config.stateDir, env, config.gateway.auth.token) ?? generateToken(config.stateDir);
    logRuns(engine, log);
    const service: HttpService = { engine, token, log, metrics: new GatewayMetrics(engine) };
    const gateway = await startGateway(service, options.port ?? config.gateway.port);
    startedGateway = gateway;
    await engine.resume();
    const stopDelivering = await startReplyDelivery(engine, channels, log);
    engine.storage.publishUrl(gateway.url);
    onStopSignal((signalCount) => {
      if (signalCount > 1) process.exit(1);
      log.info({}, "Stopping. Unfinished turns resume at the next start.");
      const deadline = performance.now() + SHUTDOWN_GRACE_MS;
      engine.stopClaimingWork();
      void stopDelivering(SHUTDOWN_GRACE_MS)
        .then(() => gateway.close(Math.max(0, deadline - performance.now())))
        .finally(() => process.exit());
    });
    console.log(formatStartupMessage(engine, gateway, channels));
  } catch (error) {
    // A listening server would keep the process alive, and its supervisor would not restart it.
    await (startedGateway ? startedGateway.close(0) : engine.close());
    throw error;
  }
}

function formatStartupMessage(
  { config, catalog }: Engine,
  { url, createSignInLink }: Gateway,
  channels: Channel[],
): string {
  const { env } = process;
  const { ref, credentialName } = catalog.getDefaultModel(config.defaultAgent);
  const installedCommand = env.npm_command === "exec" ? "npx tidemark" : "tidemark";
  const command = env.npm_package_name === "tidemark" ? "npm run -s tidemark --" : installedCommand;
  const tokenLocation = config.gateway.auth.token ? "gateway.auth.token" : getTokenPath(config.stateDir);
  const summaryTable = formatTable([
    ["  State", config.stateDir],
    ["  Token", `in ${env.TIDEMARK_GATEWAY_TOKEN ? "TIDEMARK_GATEWAY_TOKEN" : tokenLocation}`],
    [
      "  Model",
      ref === OFFLINE_MODEL_REF
        ? "offline, which only quotes the conversation"
        : ref + (credentialName ? `, as ${credentialName} is set` : ""),
    ],
    ...channels.map(({ id }) => ["  Channel", id]),
  ]);
  const realModelHint = `For a real model, set a key such as ANTHROPIC_API_KEY or OPENAI_API_KEY, or name one in\n${getConfigPath(config.stateDir)}.`;
  const nextSteps = `Open this link, which signs you in once:\n\n  ${createSignInLink()}\n\nOr talk to it from another terminal:\n\n  ${command} chat`;
  return [
    `Tidemark ${manifest.version} is listening on ${url}`,
    summaryTable,
    nextSteps,
    ...(ref === OFFLINE_MODEL_REF ? [realModelHint] : []),
  ].join("\n\n");
}
