import { setMaxListeners } from "node:events";
import { validateInput } from "../config/values.ts";
import type { Engine } from "../engine/engine.ts";
import { envelopeSchema } from "../gateway/methods/envelope.ts";
import { raceWithAbort } from "../platform/abortable.ts";
import { type Clock, systemClock } from "../platform/clock.ts";
import { describeError } from "../platform/error.ts";
import type { Log } from "../platform/log.ts";
import { waitWithTimeout } from "../platform/wait-with-timeout.ts";
import type { EngineEvent } from "../queue/events.ts";
import { type Channel, type ChannelHost, type InboundMessage, toAddress } from "../sessions/channel.ts";
import { computeBackoffMs } from "./delivery-error.ts";
import { Dispatcher } from "./dispatcher.ts";

const MAX_BACKOFF_MS = 30_000;

export type ChannelServices = Pick<Engine, "chat" | "outbox" | "leadership" | "on" | "waitUntilIdle">;

export interface ChannelServer {
  /** Rereads the outbox, for messages that another gateway added without an event reaching this one. */
  refresh(): Promise<void>;
  /** Stops receiving, and sends the replies that are ready within `graceMs`. The rest stay in the outbox. */
  stop(graceMs?: number): Promise<void>;
}

/** Listens on `channels` and delivers their messages from the resumed outbox. Can be called again after `stop`. */
export async function serveChannels(options: {
  engine: ChannelServices;
  channels: readonly Channel[];
  log: Log;
  clock?: Clock;
}): Promise<ChannelServer> {
  const { engine, channels, log, clock = systemClock } = options;
  const { outbox, leadership } = engine;
  const [listenController, sendController] = [new AbortController(), new AbortController()];
  setMaxListeners(0, listenController.signal, sendController.signal);
  const dispatcher = new Dispatcher({ outbox, leadership, clock, log, signal: sendController.signal }, channels);

  // Buffer events during the outbox read to preserve order. The delivery queue removes duplicates.
  const bufferedEvents: EngineEvent[] = [];
  const stopBuffering = engine.on((event) => bufferedEvents.push(event));
  const refresh = async (): Promise<void> => {
    const [pendingMessages, unfinishedRuns] = await Promise.all([outbox.list(), outbox.listUnfinished()]);
    for (const message of pendingMessages) dispatcher.enqueueMessage(message);
    for (const run of unfinishedRuns) dispatcher.startPreview(run, run.value.address);
  };
  await refresh().finally(stopBuffering);
  for (const event of bufferedEvents) dispatcher.handleEvent(event);
  const unsubscribe = engine.on((event) => dispatcher.handleEvent(event));

  async function receiveMessage(channel: string, message: InboundMessage): Promise<void> {
    const { attachments: images, ...envelope } = validateInput(envelopeSchema, { ...message, channel }, "message");
    const address = toAddress(envelope);
    const receipt = await engine.chat.receive({ ...envelope, images });
    const registration = outbox.registerPendingReply(receipt, address);
    dispatcher.startPreview({ key: receipt.key, id: receipt.runId }, address, registration);
    await registration;
  }
  const listeners = channels.map((channel) =>
    listenWithRetry(
      channel,
      { receive: (message) => receiveMessage(channel.id, message), log, signal: listenController.signal },
      clock,
    ),
  );

  return {
    refresh,
    async stop(graceMs = 0) {
      listenController.abort();
      const drainDeliveries = async (): Promise<void> => {
        await Promise.all([...listeners, engine.waitUntilIdle()]);
        if (sendController.signal.aborted) return;
        await Promise.all((await outbox.listUnfinished()).map((run) => outbox.waitUntilEnqueued(run)));
        while (dispatcher.pendingWork) await dispatcher.pendingWork;
      };
      await waitWithTimeout(graceMs, drainDeliveries()).catch(() => {});
      sendController.abort();
      unsubscribe();
      dispatcher.wakeAll();
      while (dispatcher.pendingWork) await dispatcher.pendingWork;
    },
  };
}

async function listenWithRetry(channel: Channel, host: ChannelHost, clock: Clock): Promise<void> {
  const { signal, log } = host;
  for (let failureCount = 1; !signal.aborted; failureCount++) {
    const startedAt = clock.getMonotonicTime();
    try {
      return await channel.listen?.(host);
    } catch (error) {
      if (signal.aborted) return;
      if (clock.getMonotonicTime() - startedAt > 2 * MAX_BACKOFF_MS) failureCount = 1;
      const delayMs = computeBackoffMs(error, failureCount, MAX_BACKOFF_MS);
      const { promise, resolve } = Promise.withResolvers<void>();
      const cancelTimer = clock.startTimer(delayMs, resolve);
      log.error({ channel: channel.id }, `${describeError(error)} Listening again in ${Math.ceil(delayMs / 1000)} s.`);
      await raceWithAbort(promise, signal).catch(cancelTimer);
    }
  }
}
