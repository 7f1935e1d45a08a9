import type { Leadership } from "../cluster/leadership.ts";
import type { Outbox, OutboxRef } from "../engine/delivery/outbox.ts";
import { raceWithAbort } from "../platform/abortable.ts";
import type { Clock } from "../platform/clock.ts";
import { describeError } from "../platform/error.ts";
import type { Log } from "../platform/log.ts";
import type { Channel } from "../sessions/channel.ts";
import type { StoredRecord } from "../storage/records.ts";
import { computeBackoffMs, getRetryHints } from "./delivery-error.ts";
import type { Preview } from "./preview.ts";

const MAX_BACKOFF_MS = 300_000;

export interface DeliveryDependencies {
  outbox: Outbox;
  leadership: Leadership;
  clock: Clock;
  log: Log;
  signal: AbortSignal;
}

/** Serialises sends to one chat: outbox messages in order, then drafts while no message is queued. */
export class ChatDeliveryQueue {
  readonly #dependencies: DeliveryDependencies;
  readonly #channel: Channel;
  readonly #onIdle: () => void;
  readonly #messages: StoredRecord<"outbound">[] = [];
  readonly #previews = new Set<Preview>();
  #backoff = { until: 0, isRateLimit: false };
  #failureCount = 0;
  /** Sent parts of `#messages[0]`. Also kept in memory, because storing the progress fails on a full disk. */
  #sentPartCount = 0;
  #drainPromise?: Promise<void>;
  #cancelTimer?: () => void;

  constructor(dependencies: DeliveryDependencies, channel: Channel, onIdle: () => void) {
    this.#dependencies = dependencies;
    this.#channel = channel;
    this.#onIdle = onIdle;
  }

  get pendingWork(): Promise<void> | undefined {
    return this.#drainPromise;
  }

  enqueueMessage(message: StoredRecord<"outbound">): void {
    if (!this.#messages.some(({ key, id }) => id === message.id && key === message.key)) this.#messages.push(message);
    this.wake();
  }

  /** An inbound message shows that the chat is reachable, so this clears any backoff except a rate limit. */
  addPreview(preview: Preview): void {
    this.#previews.add(preview);
    if (!this.#backoff.isRateLimit) this.#backoff.until = 0;
    this.wake();
  }

  wake(): void {
    this.#cancelTimer?.();
    if (!this.#dependencies.signal.aborted) this.#drainPromise ??= this.#drainQueue();
  }

  async #drainQueue(): Promise<void> {
    const { clock, signal } = this.#dependencies;
    // Yield, so that `wake` assigns `#drainPromise` before this method clears it.
    await Promise.resolve();
    let now = clock.getMonotonicTime();
    for (let task = this.#getNextTask(now); task; task = this.#getNextTask(now)) {
      await task().catch((error: unknown) => this.#startBackoff(error));
      now = clock.getMonotonicTime();
    }
    this.#drainPromise = undefined;
    if (signal.aborted) return;
    if (this.#messages.length + this.#previews.size === 0 && this.#backoff.until <= now) return this.#onIdle();
    const dueTimes = [...this.#previews].flatMap(({ nextTypingAt, nextDraftAt }) => [nextTypingAt, nextDraftAt]);
    const wakeAt = Math.min(...[this.#backoff.until, ...dueTimes].filter((time) => time > now));
    if (Number.isFinite(wakeAt)) this.#cancelTimer = clock.startTimer(wakeAt - now, () => this.wake());
  }

  #getNextTask(now: number): (() => Promise<void>) | undefined {
    if (this.#dependencies.signal.aborted || now < this.#backoff.until) return undefined;
    const [message] = this.#messages;
    if (message) return () => this.#deliverMessage(message);
    const previews = [...this.#previews];
    const settledPreview = previews.find(({ phase }) => phase === "settled");
    if (settledPreview) return () => this.#removeDraft(settledPreview);
    for (const preview of previews) if (preview.consumeTypingTick(now)) void this.#sendTyping(preview);
    // A draft must not be sent before an earlier reply that has not yet reached the outbox.
    const duePreview =
      previews.every(({ phase }) => phase === "open") && previews.find(({ nextDraftAt }) => nextDraftAt <= now);
    return duePreview ? () => this.#updateDraft(duePreview) : undefined;
  }

  async #deliverMessage(message: StoredRecord<"outbound">): Promise<void> {
    const { outbox, signal } = this.#dependencies;
    const { key, id, value } = message;
    const parts = this.#channel.split?.(value.text) ?? [value.text];
    const progress = await outbox.getProgress(message);
    await this.#ignorePermanentFailure(message, async () => {
      for (const [partIndex, text] of parts.entries()) {
        if (partIndex < Math.max(this.#sentPartCount, progress?.parts ?? 0)) continue;
        // The message may have been erased, acknowledged by a client or expired.
        if (!(await outbox.has(message))) return;
        const outgoingMessage = {
          ...value,
          id,
          sessionKey: key,
          text,
          part: partIndex,
          draft: partIndex === 0 ? progress?.draft : undefined,
        };
        await this.#callAsLeader(() => this.#channel.send(outgoingMessage, signal));
        this.#sentPartCount = partIndex + 1;
        this.#failureCount = 0;
        if (partIndex < parts.length - 1)
          await outbox.saveProgress(message, { address: value.address, parts: partIndex + 1 });
      }
    });
    await outbox.remove([message]);
    this.#messages.shift();
    this.#sentPartCount = 0;
  }

  async #sendTyping({ address }: Preview): Promise<void> {
    try {
      await this.#channel.typing?.(address, this.#dependencies.signal);
    } catch {
      // The typing indicator is best-effort. A persistent error is reported when the reply is sent.
    }
  }

  async #updateDraft(preview: Preview): Promise<void> {
    const { outbox, signal } = this.#dependencies;
    const { run, address } = preview;
    const fullText = preview.consumeDraftText();
    const { drafts } = this.#channel;
    if (!drafts) return;
    const text = this.#channel.split?.(fullText)[0] ?? fullText;
    if (text === preview.displayedText) return;
    const previousDraftId = (await outbox.getProgress(run))?.draft;
    const draftId = await this.#callAsLeader(() => drafts.show(address, text, previousDraftId, signal)).catch(
      (error: unknown) => {
        if (getRetryHints(error).retryAfterMs) throw error;
        return previousDraftId;
      },
    );
    preview.displayedText = text;
    if (draftId !== previousDraftId) await outbox.saveProgress(run, { address, draft: draftId, parts: 0 });
  }

  /** Deletes the draft of a settled run that has no reply in the outbox to replace it. */
  async #removeDraft(preview: Preview): Promise<void> {
    const { outbox, signal } = this.#dependencies;
    const { run, address } = preview;
    const { drafts } = this.#channel;
    const draftId = (await outbox.getProgress(run))?.draft;
    if (drafts && draftId !== undefined && !(await outbox.has(run))) {
      await this.#ignorePermanentFailure(run, () => this.#callAsLeader(() => drafts.remove(address, draftId, signal)));
      await outbox.remove([run]);
    }
    this.#previews.delete(preview);
  }

  /** There must be no `await` between the leadership check and `operation`. */
  async #callAsLeader<T>(operation: () => Promise<T>): Promise<T> {
    this.#dependencies.leadership.assertLeader();
    return raceWithAbort(Promise.resolve(operation()), this.#dependencies.signal);
  }

  async #ignorePermanentFailure({ key }: OutboxRef, operation: () => Promise<void>): Promise<void> {
    try {
      await operation();
    } catch (error) {
      if (!getRetryHints(error).isPermanent) throw error;
      this.#dependencies.log.error(
        { channel: this.#channel.id, key },
        `${describeError(error)} The failure is permanent, so the message is dropped.`,
      );
    }
  }

  #startBackoff(error: unknown): void {
    const { clock, log, signal } = this.#dependencies;
    if (signal.aborted) return;
    const delayMs = computeBackoffMs(error, ++this.#failureCount, MAX_BACKOFF_MS);
    this.#backoff = {
      until: clock.getMonotonicTime() + delayMs,
      isRateLimit: getRetryHints(error).retryAfterMs !== undefined,
    };
    const fields = { channel: this.#channel.id, key: this.#messages[0]?.key };
    log.warn(fields, `${describeError(error)} Trying delivery again in ${Math.ceil(delayMs / 1000)} s.`);
  }
}
