import type { IncomingMessage, ServerResponse } from "node:http";
import type { Duplex } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { LRUCache } from "lru-cache";
import { LIMITS } from "../../platform/limits.ts";
import type { Log } from "../../platform/log.ts";

export const AUTH_RATE_LIMITED_MESSAGE = `Too many wrong tokens from this address (limit: ${LIMITS.failedSignIns} per minute). A valid token is still accepted.`;
export const CONNECTION_LIMIT_MESSAGE = `The connection limit of ${LIMITS.connections} is reached. Try again later.`;

const FAILURE_WINDOW_MS = 60_000;
const FAILURE_DELAY_MS = 1000;
const MAX_TRACKED_ADDRESSES = 10_000;

/** Limits connections and failed authentications, such that unauthenticated clients cannot lock out the others. */
export class ConnectionLimiter {
  readonly #log: Log;
  /** Oldest first. */
  readonly #unauthenticatedStreams = new Set<Duplex>();
  readonly #authenticatedStreams = new Set<Duplex>();
  readonly #pendingRequestCounts = new WeakMap<Duplex, number>();
  readonly #failuresByAddress = new LRUCache<string, { count: number; expiresAt: number }>({
    max: MAX_TRACKED_ADDRESSES,
  });

  constructor(log: Log) {
    this.#log = log;
  }

  /** Evicts the oldest unauthenticated connection. Rejecting the newest would let idle ones lock out the owner. */
  addConnection(stream: Duplex): void {
    this.#unauthenticatedStreams.add(stream);
    stream.once(
      "close",
      () => this.#unauthenticatedStreams.delete(stream) || this.#authenticatedStreams.delete(stream),
    );
    if (this.#unauthenticatedStreams.size <= LIMITS.unauthenticatedConnections) return;
    const [oldestStream = stream] = this.#unauthenticatedStreams;
    this.#unauthenticatedStreams.delete(oldestStream);
    oldestStream.destroy();
  }

  /** Returns false if `LIMITS.connections` is reached. */
  markAuthenticated(stream: Duplex): boolean {
    if (this.#authenticatedStreams.size < LIMITS.connections && this.#unauthenticatedStreams.delete(stream))
      this.#authenticatedStreams.add(stream);
    return this.#authenticatedStreams.has(stream);
  }

  /**
   * Destroys the socket past `LIMITS.pipelinedRequests`, as each request uses memory. Returns whether it is destroyed.
   */
  enforcePipelineLimit({ socket }: IncomingMessage, response: ServerResponse): boolean {
    const adjustPendingCount = (delta: number): number => {
      const pendingCount = (this.#pendingRequestCounts.get(socket) ?? 0) + delta;
      this.#pendingRequestCounts.set(socket, pendingCount);
      return pendingCount;
    };
    response.once("close", () => adjustPendingCount(-1));
    if (adjustPendingCount(1) > LIMITS.pipelinedRequests) socket.destroy();
    return socket.destroyed;
  }

  /**
   * Past `LIMITS.failedSignIns`, returns a delay to await before rejecting. Valid tokens are never delayed, because
   * behind a proxy the owner and an attacker share one address.
   */
  recordAuthFailure(address = ""): Promise<void> | undefined {
    const previous = this.#failuresByAddress.get(address);
    const failures =
      previous && previous.expiresAt > performance.now()
        ? previous
        : { count: 0, expiresAt: performance.now() + FAILURE_WINDOW_MS };
    this.#failuresByAddress.set(address, failures);
    if (++failures.count <= LIMITS.failedSignIns) return undefined;
    if (failures.count === LIMITS.failedSignIns + 1)
      this.#log.warn({ address }, `More than ${LIMITS.failedSignIns} wrong tokens came from one address in a minute.`);
    return sleep(FAILURE_DELAY_MS, undefined, { ref: false });
  }
}
