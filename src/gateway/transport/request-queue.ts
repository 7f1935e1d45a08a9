import { KB, LIMITS, MB } from "../../platform/limits.ts";

export interface QueuedRequest {
  isRead: boolean;
  /** The length of its frame. */
  bytes: number;
  /** Calls the method and sends the response. Must not reject. */
  run(): Promise<void>;
}

export interface QueueConnection {
  /** Response bytes that the client has not read. */
  getBacklogBytes(): number;
  pause(): void;
  resume(): void;
}

/** No request starts while the client has more than this to read. */
const HIGH_WATER_BYTES = 256 * KB;
/** The socket is not read while the queued requests are larger than this. */
const MAX_QUEUED_BYTES = MB;
const REQUEST_OVERHEAD_BYTES = KB;
/** Fewer than `LIMITS.concurrentReads`, so that one connection cannot hold every permit. */
const MAX_READS_PER_CONNECTION = 2;

interface Fifo {
  requests: QueuedRequest[];
  runningCount: number;
  maxRunningCount: number;
}

/**
 * Starts one WebSocket's requests no faster than it reads the responses. Reads have their own FIFO queue, so that
 * they do not delay a `chat.send` or a `chat.abort`.
 */
export class RequestQueue {
  readonly #connection: QueueConnection;
  readonly #readQueue: Fifo = { requests: [], runningCount: 0, maxRunningCount: MAX_READS_PER_CONNECTION };
  readonly #otherQueue: Fifo = { requests: [], runningCount: 0, maxRunningCount: LIMITS.concurrentRequests };
  #queuedBytes = 0;
  #isPaused = false;

  constructor(connection: QueueConnection) {
    this.#connection = connection;
  }

  enqueue(request: QueuedRequest): void {
    (request.isRead ? this.#readQueue : this.#otherQueue).requests.push(request);
    this.#queuedBytes += request.bytes + REQUEST_OVERHEAD_BYTES;
    this.startRequests();
  }

  /** Must be called whenever the response backlog shrinks. */
  startRequests(): void {
    for (const fifo of [this.#otherQueue, this.#readQueue]) {
      while (fifo.runningCount < fifo.maxRunningCount && this.#connection.getBacklogBytes() <= HIGH_WATER_BYTES) {
        const request = fifo.requests.shift();
        if (!request) break;
        this.#queuedBytes -= request.bytes + REQUEST_OVERHEAD_BYTES;
        fifo.runningCount++;
        void request.run().finally(() => {
          fifo.runningCount--;
          this.startRequests();
        });
      }
    }
    const isFull = this.#queuedBytes > MAX_QUEUED_BYTES;
    if (isFull === this.#isPaused) return;
    this.#isPaused = isFull;
    if (isFull) this.#connection.pause();
    else this.#connection.resume();
  }
}
