import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type pg from "pg";
import type { Database } from "../database.ts";

/** A notification is limited to 8,000 bytes, and a character takes at most four. */
const CHUNK_PATTERN = /.{1,1900}/gsu;
const RETRY_INTERVAL_MS = 500;
const PING_INTERVAL_MS = 5000;

/** `pg.Client` has `ref` and `unref`, but its type declarations lack them. */
type Client = pg.Client & { ref(): void; unref(): void };

/** Broadcasts between gateways over LISTEN and NOTIFY. Messages of one event-loop iteration are sent as one batch. */
export class NotificationBus {
  readonly #database: Database;
  readonly #senderId = randomBytes(6).toString("hex");
  readonly #listeners = new Set<(message: unknown) => void>();
  readonly #closeController = new AbortController();
  /** The chunks received so far of an incomplete batch. Notifications of different transactions never interleave. */
  #partialBatch?: { sender: string; text: string };
  #sendQueue: object[] = [];
  #sendPromise?: Promise<void>;
  #client?: Client;
  #channel = "";
  #nextPingAt = 0;

  constructor(database: Database) {
    this.#database = database;
  }

  /** `migrate` runs after authentication and before the channel name is read. */
  async start(migrate: () => Promise<void>): Promise<void> {
    await this.#connect(migrate);
    void this.#maintainConnection();
  }

  subscribe(listener: (message: unknown) => void): void {
    this.#listeners.add(listener);
  }

  publish(message: object): void {
    this.#sendQueue.push(message);
    this.#sendPromise ??= this.#drainSendQueue();
  }

  async close(): Promise<void> {
    this.#client?.ref();
    await this.#sendPromise;
    this.#closeController.abort();
    await this.#client?.end().catch(() => {});
  }

  async #drainSendQueue(): Promise<void> {
    while (this.#sendQueue.length > 0) {
      await new Promise(setImmediate);
      const text = JSON.stringify(this.#sendQueue.splice(0));
      const chunks = text.match(CHUNK_PATTERN) ?? [];
      // Postgres drops duplicate notifications within a transaction, so each chunk is numbered.
      const payloads = chunks.map((chunk, index) => `${this.#senderId} ${chunks.length - index - 1} ${chunk}`);
      await this.#client
        ?.query("SELECT pg_notify($1, payload) FROM unnest($2::text[]) AS payload", [this.#channel, payloads])
        .catch(() => {});
    }
    this.#sendPromise = undefined;
  }

  #onNotification(payload: string): void {
    const [prefix = "", sender, remainingCount] = /^(\w+) (\d+) /.exec(payload) ?? [];
    if (sender === undefined || sender === this.#senderId) return;
    const text = (this.#partialBatch?.sender === sender ? this.#partialBatch.text : "") + payload.slice(prefix.length);
    this.#partialBatch = remainingCount === "0" ? undefined : { sender, text };
    if (this.#partialBatch) return;
    try {
      for (const message of JSON.parse(text)) this.#notifyListeners(message);
    } catch {
      // An uncaught error here would crash every gateway at once.
      this.#notifyListeners(undefined);
    }
  }

  #notifyListeners(message: unknown): void {
    for (const listener of this.#listeners) listener(message);
  }

  async #connect(migrate?: () => Promise<void>): Promise<void> {
    let client: Client | undefined;
    try {
      // The constructor throws on an invalid URL.
      client = this.#database.createClient() as Client;
      await client.connect();
      client.on("error", () => {
        this.#nextPingAt = 0;
      });
      await migrate?.();
      this.#partialBatch = undefined;
      client.on("notification", ({ payload }) => this.#onNotification(payload ?? ""));
      const { rows } = await client.query(`SELECT name FROM "${this.#database.schema}".channel`);
      this.#channel = rows[0].name;
      await client.query(`SET synchronous_commit = off; LISTEN "${this.#channel}"`);
      // A program that uses the library must be able to exit without calling `close`.
      client.unref();
      this.#client = client;
    } catch (error) {
      void client?.end().catch(() => {});
      throw this.#database.toStorageError(error);
    }
  }

  async #maintainConnection(): Promise<void> {
    const { signal } = this.#closeController;
    for (; !signal.aborted; await sleep(RETRY_INTERVAL_MS, undefined, { ref: false })) {
      try {
        if (!this.#client) {
          await this.#connect();
          this.#notifyListeners(undefined);
        } else if (performance.now() > this.#nextPingAt) {
          this.#nextPingAt = performance.now() + PING_INTERVAL_MS;
          await this.#client.query({ text: "SELECT", query_timeout: PING_INTERVAL_MS } as pg.QueryConfig);
        }
      } catch {
        void this.#client?.end().catch(() => {});
        this.#client = undefined;
      }
    }
  }
}
