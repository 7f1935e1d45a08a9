import { setTimeout as sleep, setImmediate as yieldToEventLoop } from "node:timers/promises";
import { LIMITS } from "../../platform/limits.ts";
import { sum } from "../../platform/record.ts";
import type { WireEvent } from "../protocols/openclaw/protocol.ts";
import type { ClientSocket } from "./client-socket.ts";
import { encodeEvent } from "./event-frames.ts";

const CLIENTS_PER_ITERATION = 32;
const DELAY_PER_CLIENT_MS = 0.2;
const MAX_DELAY_MS = 100;

/**
 * Sends every event to every client. The cost is one system call per client and flush, regardless of size, so with many
 * clients a delay between flushes batches the events.
 */
export class EventBroadcaster {
  readonly sockets = new Set<ClientSocket>();
  #hasQueuedEvents = false;
  #flushLoop?: Promise<void>;

  send(event: WireEvent): void {
    if (this.sockets.size === 0) return;
    const encodedEvent = encodeEvent(event);
    for (const socket of this.sockets) socket.enqueueEvent(encodedEvent);
    this.#hasQueuedEvents = true;
    this.#flushLoop ??= this.#runFlushLoop();
  }

  async #runFlushLoop(): Promise<void> {
    await yieldToEventLoop();
    while (this.#hasQueuedEvents) {
      this.#hasQueuedEvents = false;
      this.#enforceBacklogLimit();
      let flushedCount = 0;
      for (const socket of this.sockets)
        if (socket.flush() && ++flushedCount % CLIENTS_PER_ITERATION === 0) await yieldToEventLoop();
      if (flushedCount >= CLIENTS_PER_ITERATION)
        await sleep(Math.min(flushedCount * DELAY_PER_CLIENT_MS, MAX_DELAY_MS));
    }
    this.#flushLoop = undefined;
  }

  /** Clients that are each within `LIMITS.clientBacklogBytes` could still exhaust memory together. */
  #enforceBacklogLimit(): void {
    let totalBytes = sum(this.sockets, (socket) => socket.backlogBytes);
    if (totalBytes <= LIMITS.totalBacklogBytes) return;
    for (const socket of [...this.sockets].sort((a, b) => b.backlogBytes - a.backlogBytes)) {
      if (totalBytes <= LIMITS.totalBacklogBytes) return;
      totalBytes -= socket.backlogBytes;
      socket.disconnectSlowClient();
    }
  }
}
