import { onTestFinished, vi } from "vitest";
import { loadChannels } from "../../src/channels/load-channels.ts";
import { serveChannels } from "../../src/channels/serve-channels.ts";
import { loadPlugins } from "../../src/compaction/plugins.ts";

export const waitUntil = (assertion) => vi.waitFor(assertion, { interval: 2, timeout: 4000 });

/** Starts the channels of a harness's config, as the gateway does. */
export async function startChannels(harness) {
  const { engine, clock } = harness;
  const recordLog = (_fields, message) => void harness.logs.push(message);
  const log = { info: () => {}, warn: recordLog, error: recordLog };
  const plugins = await loadPlugins(engine.config);
  const channels = await loadChannels({ config: engine.config, plugins, env: {}, log });
  await engine.outbox.resume();
  const channelService = await serveChannels({ engine, channels, log, clock });
  onTestFinished(() => channelService.stop());
  return channelService;
}
