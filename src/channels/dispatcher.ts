import type { OutboxRef } from "../engine/delivery/outbox.ts";
import type { EngineEvent } from "../queue/events.ts";
import type { Channel } from "../sessions/channel.ts";
import type { Address } from "../storage/input.ts";
import type { StoredRecord } from "../storage/records.ts";
import { ChatDeliveryQueue, type DeliveryDependencies } from "./chat-delivery-queue.ts";
import { Preview } from "./preview.ts";

/** Routes messages and previews to one delivery queue per chat, so that no chat blocks another. */
export class Dispatcher {
  readonly #dependencies: DeliveryDependencies;
  readonly #channels: readonly Channel[];
  readonly #queues = new Map<string, ChatDeliveryQueue>();
  readonly #previews = new Map<string, Preview>();

  constructor(dependencies: DeliveryDependencies, channels: readonly Channel[]) {
    this.#dependencies = dependencies;
    this.#channels = channels;
  }

  /** Undefined when nothing is being sent. */
  get pendingWork(): Promise<void> | undefined {
    return this.#queues.values().find((queue) => queue.pendingWork)?.pendingWork;
  }

  enqueueMessage(message: StoredRecord<"outbound">): void {
    this.#getOrCreateQueue(message.value.address)?.enqueueMessage(message);
  }

  /** Shows the progress of `run` in its chat until `registration` and the run's outbox record have settled. */
  startPreview(run: OutboxRef, address: Address, registration?: Promise<void>): void {
    const previewKey = `${run.key} ${run.id}`;
    const queue = this.#previews.has(previewKey) ? undefined : this.#getOrCreateQueue(address);
    if (!queue) return;
    const preview = new Preview(run, address);
    this.#previews.set(previewKey, preview);
    queue.addPreview(preview);
    void Promise.allSettled([registration]).then(async () => {
      await this.#dependencies.outbox.waitUntilEnqueued(run);
      this.#previews.delete(previewKey);
      preview.end("settled");
      queue.wake();
    });
  }

  handleEvent(event: EngineEvent): void {
    const { key } = event;
    if (event.type === "outbound") this.enqueueMessage({ kind: "outbound", key, id: event.id, value: event.message });
    if (!("runId" in event)) return;
    const preview = this.#previews.get(`${key} ${event.runId}`);
    if (preview?.phase !== "open") return;
    preview.handleEvent(event, this.#dependencies.clock.getMonotonicTime());
    this.#getOrCreateQueue(preview.address)?.wake();
  }

  /** After the signal has aborted, this cancels the queues' timers. */
  wakeAll(): void {
    for (const queue of this.#queues.values()) queue.wake();
  }

  #getOrCreateQueue({ channel: id, accountId = "default", chatId }: Address): ChatDeliveryQueue | undefined {
    const channel = this.#channels.find(
      (candidate) => candidate.id === id && (candidate.accountId ?? accountId) === accountId,
    );
    if (!channel) return undefined;
    const chatKey = JSON.stringify([id, accountId, chatId]);
    const queue = this.#queues.getOrInsertComputed(
      chatKey,
      () => new ChatDeliveryQueue(this.#dependencies, channel, () => this.#queues.delete(chatKey)),
    );
    return queue;
  }
}
