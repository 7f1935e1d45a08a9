import { LIMITS } from "../../platform/limits.ts";
import type { Log } from "../../platform/log.ts";

export interface BacklogOwner {
  /** Closes the connection at once, which frees what is buffered for it. */
  destroy(): void;
}

/** Counts the response bytes that clients have not read yet, over all WebSocket and HTTP connections. */
export class ResponseBacklog {
  readonly #log: Log;
  /** Ordered by the last time that the connection completed a response or had no backlog, oldest first. */
  readonly #bytesByOwner = new Map<BacklogOwner, number>();
  #totalBytes = 0;

  constructor(log: Log) {
    this.#log = log;
  }

  getBytes(owner: BacklogOwner): number {
    return this.#bytesByOwner.get(owner) ?? 0;
  }

  /**
   * Past `LIMITS.responseBacklogBytes`, disconnects the other clients that have been stalled longest. Going by size
   * would hit a client that reads promptly and has just requested something large.
   */
  add(owner: BacklogOwner, bytes: number): void {
    this.#bytesByOwner.set(owner, this.getBytes(owner) + bytes);
    this.#totalBytes += bytes;
    for (const [stalledOwner, stalledBytes] of this.#bytesByOwner) {
      if (this.#totalBytes - bytes <= LIMITS.responseBacklogBytes) return;
      if (stalledOwner === owner) continue;
      this.#log.warn({ bytes: stalledBytes }, "A client was disconnected, as it does not read its responses.");
      this.remove(stalledOwner, stalledBytes);
      stalledOwner.destroy();
    }
  }

  /** Call it when a response has been written to the operating system, or its connection has closed. */
  remove(owner: BacklogOwner, bytes: number): void {
    const remainingBytes = Math.max(0, this.getBytes(owner) - bytes);
    this.#totalBytes -= this.getBytes(owner) - remainingBytes;
    this.#bytesByOwner.delete(owner);
    if (remainingBytes > 0) this.#bytesByOwner.set(owner, remainingBytes);
  }
}
