import type { Plugins } from "../compaction/plugins.ts";
import type { Config } from "../config/config.ts";
import { createConfigError } from "../config/read-config.ts";
import type { Env } from "../config/state-dir.ts";
import type { Log } from "../platform/log.ts";
import { WEBCHAT } from "../schedule/recipient.ts";
import type { Channel } from "../sessions/channel.ts";
import { isReservedWord } from "../sessions/key.ts";

/** Creates and validates the configured and plugin channels without starting them. Imports only those in use. */
export async function loadChannels(options: {
  config: Config;
  plugins: Plugins;
  env: Env;
  log: Log;
}): Promise<Channel[]> {
  const { config, plugins, env, log } = options;
  const { telegram, bridges } = config.channels;
  const channels = [...plugins.channels];
  for (const [id, settings] of Object.entries(bridges))
    channels.push((await import("./bridge.ts")).createBridgeChannel(id, settings));
  if (telegram?.enabled)
    channels.push(await (await import("./telegram/telegram.ts")).createTelegramChannel(config, telegram, env, log));
  const problems = channels.flatMap(({ id }, index) => {
    if (id === WEBCHAT || isReservedWord(id)) return [`"${id}" is reserved and cannot be a channel id`];
    return channels.findIndex((channel) => channel.id === id) < index ? [`two channels are named "${id}"`] : [];
  });
  if (problems.length > 0) throw createConfigError("the channels", problems);
  return channels;
}
