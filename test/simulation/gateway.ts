import { serveChannels } from "../../src/channels/serve-channels.ts";
import type { Config } from "../../src/config/config.ts";
import { openEngine } from "../../src/engine/open-engine.ts";
import type { Channel, ChannelHost } from "../../src/sessions/channel.ts";
import type { Machine } from "./machine.ts";
import { extractMarkers, getMarkerAudience, type Oracle, SENDERS } from "./oracle.ts";
import type { createProvider } from "./provider.ts";

export type Gateway = Awaited<ReturnType<typeof startGateway>>;

/** Starts one simulated process: the engine on the real file storage, with one channel. */
export async function startGateway(
  machine: Machine,
  oracle: Oracle,
  config: Config,
  { model, tool }: ReturnType<typeof createProvider>,
) {
  const { loop, random } = machine;
  const writeLog = (_fields: unknown, message: string) => machine.appendTrace(`log: ${message}`);
  const log = { info: writeLog, warn: writeLog, error: writeLog };
  const options = { config, log, models: [model], tools: [tool], builtInToolNames: ["remember"] };
  const engine = await openEngine({ ...options, newId: () => random.nextUuid() });
  const { storage } = engine;
  // The search index is rebuildable, and its worker thread would run outside the virtual event loop.
  await storage.search.close();
  const endedRunIds = new Set<string>();
  engine.on((event) => {
    if (event.type !== "end" || loop.isHalted) return;
    machine.appendTrace(`end ${event.runId} ${JSON.stringify(event.outcome)}`);
    oracle.expect(!endedRunIds.has(event.runId), `One process emitted the end event of ${event.runId} twice.`);
    endedRunIds.add(event.runId);
    oracle.recordOutcome(event.runId, event.outcome);
  });
  const host = Promise.withResolvers<ChannelHost>();
  const channel: Channel = {
    id: "sim",
    listen: async (channelHost) => host.resolve(channelHost),
    async send({ address: { chatId }, id, text }) {
      if (loop.isHalted) return;
      machine.appendTrace(`deliver ${id} to ${chatId}: ${text}`);
      const { audience } = SENDERS.find((sender) => sender.chatId === chatId);
      for (const marker of extractMarkers(text))
        oracle.expect(getMarkerAudience(marker) === audience, `${marker} was sent to ${chatId}.`);
      oracle.deliveries.push({ chatId, id, text });
      await loop.sleep(random.pick(1, 50));
    },
  };
  await engine.resume();
  await engine.outbox.resume();
  const channelService = await serveChannels({ engine, channels: [channel], log });
  const stopGateway = (graceMs: number) => channelService.stop(graceMs).then(() => engine.close());
  return { engine, storage, stop: stopGateway, host: await host.promise };
}
