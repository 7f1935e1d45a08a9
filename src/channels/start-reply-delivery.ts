import type { Log } from "../platform/log.ts";
import type { Channel } from "../sessions/channel.ts";
import type { ChannelServer, ChannelServices } from "./serve-channels.ts";

/** Resumes the outbox and serves `channels` while this gateway is the leader. Returns a stop function. */
export async function startReplyDelivery(
  engine: ChannelServices,
  channels: readonly Channel[],
  log: Log,
): Promise<(graceMs: number) => Promise<void>> {
  let serverPromise: Promise<ChannelServer> | undefined;
  let isStopping = false;
  const stopServer = async (graceMs: number): Promise<void> => {
    const stoppingServer = serverPromise;
    serverPromise = undefined;
    await (await stoppingServer?.catch(() => undefined))?.stop(graceMs);
  };
  await engine.leadership.addTask(async (term) => {
    await engine.outbox.resume();
    if (channels.length === 0 || isStopping || term.aborted) return;
    if (serverPromise) return (await serverPromise).refresh();
    serverPromise = import("./serve-channels.ts").then(({ serveChannels }) => serveChannels({ engine, channels, log }));
    term.addEventListener("abort", () => void stopServer(0));
    await serverPromise.catch((error: unknown) => stopServer(0).then(() => Promise.reject(error)));
  });
  return (graceMs) => {
    isStopping = true;
    return stopServer(graceMs);
  };
}
