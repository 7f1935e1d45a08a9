import { LRUCache } from "lru-cache";
import type { LeaseProvider } from "../../cluster/coordinator.ts";
import type { Config } from "../../config/config.ts";
import type { Clock } from "../../platform/clock.ts";
import { describeError } from "../../platform/error.ts";
import { KeyedMutex } from "../../platform/keyed-mutex.ts";
import type { Log } from "../../platform/log.ts";
import type { EngineEvent } from "../../queue/events.ts";
import type { RunRegistry } from "../../queue/run-registry.ts";
import { TRUNCATION_NOTICE } from "../../sessions/reply-text.ts";
import { canSend } from "../../sessions/send-policy.ts";
import { type Fence, ignoreStaleWrite } from "../../storage/fence.ts";
import type { Address, Outcome } from "../../storage/input.ts";
import {
  type DeliveryProgress,
  OUTBOX_TTL_MS,
  type RecordKind,
  type Records,
  type StoredRecord,
} from "../../storage/records.ts";
import type { RecordStore, RowStore } from "../../storage/storage.ts";
import type { Receipt } from "../chat-service.ts";
import { formatFailureMessage, isOwnerChat } from "./failure-message.ts";

/** Identifies an outbox message, or the run that will produce it. */
export interface OutboxRef {
  key: string;
  id: string;
}

interface OutboxDependencies {
  config: Config;
  storage: RowStore & RecordStore;
  coordinator: LeaseProvider;
  runs: Pick<RunRegistry, "publish" | "waitForOutcome" | "hasEnded">;
  clock: Clock;
  log: Log;
  newId(): string;
}

const STORAGE_RETRY_INTERVAL_MS = 5000;

/** Stores replies that have no waiting caller until a channel or client delivers them. */
export class Outbox {
  readonly #dependencies: OutboxDependencies;
  readonly #registrations = new Map<string, Promise<void>>();
  readonly #pendingWrites = new Map<string, Promise<void>>();
  readonly #sessionMutex = new KeyedMutex();
  /** Delivery addresses of the latest runs registered on this gateway. No other gateway registers the same run. */
  readonly #recentAddresses = new LRUCache<string, Address>({ max: 1000 });

  constructor(dependencies: OutboxDependencies) {
    this.#dependencies = dependencies;
  }

  /** Oldest first. */
  async list({ channel, key }: { channel?: string; key?: string } = {}): Promise<StoredRecord<"outbound">[]> {
    const messages = await this.#dependencies.storage.records.list("outbound", key);
    return messages.filter(({ value }) => value.address.channel === (channel ?? value.address.channel));
  }

  async has(ref: OutboxRef): Promise<boolean> {
    return (await this.#findRecord("outbound", ref)) !== undefined;
  }

  /** Removes the messages with `ids`. Returns the number that existed. */
  async acknowledge(ids: readonly string[]): Promise<number> {
    const { records } = this.#dependencies.storage;
    const messages = (await Promise.all([...new Set(ids)].map((id) => records.find("outbound", id)))).flat();
    if (messages.length > 0) await this.remove(messages);
    return messages.length;
  }

  /** Removes the messages and their delivery progress records. */
  remove(refs: readonly OutboxRef[]): Promise<void> {
    const recordRefs = refs.flatMap(({ key, id }) =>
      (["outbound", "sending"] as const).map((kind) => ({ kind, key, id })),
    );
    return this.#dependencies.storage.records.change({ drop: recordRefs });
  }

  /**
   * Arranges for the run's outcome to be enqueued exactly once. Acknowledge the inbound message only afterwards, so
   * that a crash before this call makes the sender redeliver the message.
   */
  registerPendingReply({ key, runId: id, isRepeat }: Receipt, address: Address): Promise<void> {
    return runSingleFlight(this.#registrations, { key, id }, async () => {
      const markerRef = getMarkerRef({ key, id });
      if (isRepeat && (await this.#findRecord("seen", markerRef))) return;
      this.#recentAddresses.set(`${key} ${id}`, address);
      const expiresAt = this.#getExpiryTime();
      const pendingReply: StoredRecord<"awaited"> = { kind: "awaited", key, id, value: { address }, expiresAt };
      await this.#dependencies.storage.records
        .change(
          { put: [pendingReply, { kind: "seen", ...markerRef, value: true, expiresAt }] },
          { run: { key, runId: id } },
        )
        .then(() => this.#watchRun(pendingReply), ignoreStaleWrite);
    });
  }

  /** Resumes watching the pending replies that an earlier process registered. */
  async resume(): Promise<void> {
    for (const pendingReply of await this.#dependencies.storage.records.list("awaited")) this.#watchRun(pendingReply);
  }

  /** Resolves when the registered run has ended and its reply, if any, is in the outbox. */
  async waitUntilEnqueued({ key, id }: OutboxRef): Promise<void> {
    await this.#pendingWrites.get(`${key} ${id}`);
  }

  /** Lists the pending replies and the partly delivered ones. */
  async listUnfinished(): Promise<StoredRecord<"awaited" | "sending">[]> {
    const { records } = this.#dependencies.storage;
    return [...(await records.list("awaited")), ...(await records.list("sending"))];
  }

  async getProgress(ref: OutboxRef): Promise<DeliveryProgress | undefined> {
    return (await this.#findRecord("sending", ref))?.value;
  }

  /** Does nothing if the reply has been erased. */
  async saveProgress({ key, id }: OutboxRef, value: DeliveryProgress): Promise<void> {
    const record =
      (await this.#findRecord("seen", getMarkerRef({ key, id }))) ?? (await this.#findRecord("outbound", { key, id }));
    if (!record) return;
    await this.#dependencies.storage.records
      .change({ put: [{ kind: "sending", key, id, value, expiresAt: this.#getExpiryTime() }] }, { record })
      .catch(ignoreStaleWrite);
  }

  /** A compaction can emit a `notice` after `end`. `outcome.notices` lacks it, so it is sent after the reply. */
  handleEvent(event: EngineEvent): void {
    if (event.type !== "notice") return;
    const { storage, runs, newId, log } = this.#dependencies;
    const { key, runId: id } = event;
    const address = this.#recentAddresses.get(`${key} ${id}`);
    if (!address || !runs.hasEnded(event)) return;
    Promise.resolve(this.#registrations.get(`${key} ${id}`))
      .then(() => this.waitUntilEnqueued({ key, id }))
      .then(() => this.#findRecord("seen", getMarkerRef({ key, id })))
      .then(
        (record) =>
          record && this.#enqueueMessage(storage.records, { key, id: newId() }, address, event.text, { record }),
      )
      .catch(ignoreStaleWrite)
      .catch((error: unknown) => log.error({ key }, describeError(error)));
  }

  #watchRun(pendingReply: StoredRecord<"awaited">): void {
    const { key, id } = pendingReply;
    void runSingleFlight(this.#pendingWrites, pendingReply, async () => {
      const outcome = await this.#retryUntilSuccess(key, () => this.#dependencies.runs.waitForOutcome(key, id));
      // The mutex keeps later replies behind one whose write is being retried.
      const enqueueWithLease = (): Promise<void> =>
        this.#dependencies.coordinator.runWithLease(`outbox ${key}`, undefined, (records) =>
          this.#enqueueOutcome(records, pendingReply, outcome),
        );
      await this.#sessionMutex.run(key, () => this.#retryUntilSuccess(key, enqueueWithLease));
    });
  }

  async #retryUntilSuccess<T>(key: string, operation: () => Promise<T>): Promise<T> {
    const { clock, log } = this.#dependencies;
    for (;;) {
      try {
        return await operation();
      } catch (error) {
        log.error(
          { key },
          `Failed to write a reply to the outbox; retrying in ${STORAGE_RETRY_INTERVAL_MS} ms. ${describeError(error)}`,
        );
        await new Promise<void>((resolve) => clock.startTimer(STORAGE_RETRY_INTERVAL_MS, resolve));
      }
    }
  }

  async #enqueueOutcome(records: Records, pendingReply: StoredRecord<"awaited">, outcome: Outcome): Promise<void> {
    const { storage, config } = this.#dependencies;
    const { key, value } = pendingReply;
    // The turn has applied the send policy to a reply and its notices, but not to a failure message.
    const isSendAllowed = canSend(config.session.sendPolicy, {
      key,
      row: await storage.getRow(key),
      address: value.address,
    });
    const replyText =
      outcome.kind === "replied"
        ? outcome.text
        : isSendAllowed && formatFailureMessage(outcome, isOwnerChat(config, key, value.address));
    const { notices = [] } = outcome;
    // The truncation notice refers to the end of the reply, so it follows the reply.
    const leadingNotices = notices.filter((notice) => notice !== TRUNCATION_NOTICE);
    const trailingNotice = notices.find((notice) => notice === TRUNCATION_NOTICE);
    const text = [...leadingNotices, replyText, trailingNotice].filter(Boolean).join("\n\n");
    // The person's data may have been erased while the run was active.
    if (!(await this.#findRecord("awaited", pendingReply))) return;
    await (text
      ? this.#enqueueMessage(records, pendingReply, value.address, text, { record: pendingReply })
      : records.change({ drop: [pendingReply] }));
  }

  async #enqueueMessage(
    records: Records,
    { key, id }: OutboxRef,
    address: Address,
    text: string,
    fence: Fence,
  ): Promise<void> {
    const { clock, runs } = this.#dependencies;
    const value = { address, text, at: clock.now() };
    await records.change(
      {
        drop: [{ kind: "awaited", key, id }],
        put: [{ kind: "outbound", key, id, value, expiresAt: this.#getExpiryTime() }],
      },
      fence,
    );
    runs.publish({ type: "outbound", key, id, message: value });
  }

  async #findRecord<Kind extends RecordKind>(
    kind: Kind,
    { key, id }: OutboxRef,
  ): Promise<StoredRecord<Kind> | undefined> {
    return (await this.#dependencies.storage.records.find(kind, id)).find((record) => record.key === key);
  }

  #getExpiryTime(): number {
    return this.#dependencies.clock.now() + OUTBOX_TTL_MS;
  }
}

/** Identifies the record that marks a reply as registered. The record outlives the delivery. */
function getMarkerRef({ key, id }: OutboxRef): OutboxRef {
  return { key, id: `reply ${id}` };
}

/** Returns the in-flight promise for the ref, or starts `task`. */
function runSingleFlight(
  inFlightTasks: Map<string, Promise<void>>,
  { key, id }: OutboxRef,
  task: () => Promise<void>,
): Promise<void> {
  const taskKey = `${key} ${id}`;
  const promise = inFlightTasks.get(taskKey) ?? task().finally(() => inFlightTasks.delete(taskKey));
  inFlightTasks.set(taskKey, promise);
  return promise;
}
