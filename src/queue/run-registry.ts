import { LRUCache } from "lru-cache";
import type { Coordinator, RunRef } from "../cluster/coordinator.ts";
import { raceWithAbort } from "../platform/abortable.ts";
import { type Clock, HOUR_MS } from "../platform/clock.ts";
import { describeError } from "../platform/error.ts";
import type { Log } from "../platform/log.ts";
import type { Outcome } from "../storage/input.ts";
import type { InboxStore } from "../storage/storage.ts";
import type { EngineEvent, EngineEventListener, PublishedEvent, PublishedRunEvent, RunEvent } from "./events.ts";
import { errorToOutcome, RunAbortedError } from "./run-outcome.ts";

const MAX_ENDED_RUNS = 20_000;
const MAX_ENDED_RUNS_PER_KEY = 100;
/** Far shorter than `RUN_MEMORY_MS`, after which storage treats the same run id as a new run. */
const ENDED_RUN_TTL_MS = HOUR_MS;

/** Gateways of different versions exchange these during a rolling restart. */
export type RelayMessage =
  | { type: "event"; event: EngineEvent }
  /** A text event as a delta: `text` replaces the run's text from offset `from`. */
  | (RunRef & { type: "text"; from: number; text: string })
  /** Asks the run's gateway for the whole text so far. */
  | (RunRef & { type: "text-request" });

/** The text of a running turn whose latest message is not stored yet. */
export interface Draft {
  runId: string;
  text: string;
}

interface RunState extends Draft {
  sequence: number;
  /** No tool call has followed the latest text. */
  isDraft?: boolean;
  /** The latest event came from another gateway. */
  isRemote?: boolean;
  endedAt?: number;
}

interface RunRegistryDependencies {
  storage: Pick<InboxStore, "getOutcome">;
  coordinator: Pick<Coordinator<RelayMessage>, "isShared" | "publish" | "subscribe" | "watchRun" | "unwatchRun">;
  clock: Clock;
  log: Log;
}

/** Holds the state of the runs of all gateways, and publishes the engine's events. */
export class RunRegistry {
  readonly #dependencies: RunRegistryDependencies;
  readonly #listeners = new Set<EngineEventListener>();
  /** Indexed by session key and run id. */
  readonly #attachments = new Map<string, Set<(event: PublishedRunEvent) => void>>();
  /** Indexed by session key, because a session runs one turn at a time. */
  readonly #activeRuns = new Map<string, RunState>();
  /** Indexed by session key, oldest run first. */
  readonly #endedRuns = new LRUCache<string, RunState[]>({
    maxSize: MAX_ENDED_RUNS,
    sizeCalculation: (runs) => runs.length,
  });

  constructor(dependencies: RunRegistryDependencies) {
    this.#dependencies = dependencies;
    dependencies.coordinator.subscribe({
      onMessage: (message) => this.#receiveMessage(message),
      onRunEnd: ({ key, runId }, outcome = errorToOutcome(new RunAbortedError("rpc"))) =>
        void this.#dispatchEvent({ type: "end", key, runId, outcome }, true),
    });
  }

  /** Delivers an event of this process to the listeners of all gateways. */
  publish(event: EngineEvent): void {
    const publishedEvent = this.#dispatchEvent(event, false);
    if (publishedEvent?.type === "text") {
      const { key, runId, text, delta } = publishedEvent;
      this.#dependencies.coordinator.publish({
        type: "text",
        key,
        runId,
        from: text.length - delta.length,
        text: delta,
      });
    } else if (publishedEvent) this.#dependencies.coordinator.publish({ type: "event", event });
  }

  /** Returns the unsubscribe function. */
  subscribe(listener: EngineEventListener): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  /**
   * Calls `listener` with the run's text so far, as one `text` event, and then with each following event. Resolves with
   * the outcome; a run that has already ended yields no events. `signal` detaches and does not stop the run.
   */
  attach(run: RunRef, listener: (event: PublishedRunEvent) => void, signal?: AbortSignal): Promise<Outcome> {
    const { key, runId } = run;
    const { text, sequence = 0 } = this.#getActiveRun(run) ?? {};
    if (text) listener({ type: "text", key, runId, sequence, text, delta: text, isReplacement: false });
    // This process may have started after the run's latest text.
    else this.#dependencies.coordinator.publish({ type: "text-request", key, runId });
    return this.#followRun(run, signal, listener);
  }

  /** The run may have ended long ago or not have started. `signal` ends the wait and does not stop the run. */
  waitForOutcome(key: string, runId: string, signal?: AbortSignal): Promise<Outcome> {
    return this.#followRun({ key, runId }, signal);
  }

  /** Guarantees an `end` event in this process for a run, even if its gateway dies before publishing one. */
  expectEnd(run: RunRef, options?: { wasStored: true }): void {
    if (!this.#getEndedRun(run)) this.#dependencies.coordinator.watchRun(run, { ...options, isAwaited: true });
  }

  /** Whether the run ended within `ENDED_RUN_TTL_MS`. */
  hasEnded(run: RunRef): boolean {
    return !this.#getActiveRun(run) && this.#getEndedRun(run) !== undefined;
  }

  isRunningRemotely(key: string): boolean {
    return this.#activeRuns.get(key)?.isRemote ?? false;
  }

  getDraft(key: string): Draft | undefined {
    const state = this.#activeRuns.get(key);
    return state?.isDraft ? { runId: state.runId, text: state.text } : undefined;
  }

  async #followRun(run: RunRef, signal?: AbortSignal, listener?: (event: PublishedRunEvent) => void): Promise<Outcome> {
    const id = `${run.key} ${run.runId}`;
    const { promise, resolve } = Promise.withResolvers<Outcome>();
    const onEvent = (event: PublishedRunEvent): void => {
      if (event.type === "end") resolve(event.outcome);
      listener?.(event);
    };
    const attachments = this.#attachments.getOrInsert(id, new Set()).add(onEvent);
    try {
      const storedOutcome = await this.#dependencies.storage.getOutcome(run.key, run.runId);
      if (storedOutcome) return storedOutcome;
      this.expectEnd(run);
      return await (signal ? raceWithAbort(promise, signal) : promise);
    } finally {
      attachments.delete(onEvent);
      if (attachments.size === 0) this.#attachments.delete(id);
    }
  }

  #receiveMessage(message: RelayMessage): void {
    if (message.type === "event") this.#dispatchEvent(message.event, true);
    if (message.type !== "text" && message.type !== "text-request") return;
    const { coordinator } = this.#dependencies;
    const { key, runId } = message;
    const { text: currentText = "", isRemote } = this.#getActiveRun(message) ?? {};
    if (message.type === "text-request") {
      if (currentText && !isRemote) coordinator.publish({ type: "text", key, runId, from: 0, text: currentText });
    } else if (message.from === 0 || message.from === currentText.length) {
      const text = currentText.slice(0, message.from) + message.text;
      // The response to another gateway's `text-request` repeats `currentText`.
      if (text !== currentText) this.#dispatchEvent({ type: "text", key, runId, text }, true);
    } else {
      // A delta was missed.
      coordinator.publish({ type: "text-request", key, runId });
    }
  }

  #dispatchEvent(event: EngineEvent, isRemote: boolean): PublishedEvent | undefined {
    // After an erasure, the session's run ids name new runs.
    if (event.type === "session" && event.change === "delete") this.#endedRuns.delete(event.key);
    const publishedEvent = "runId" in event ? this.#applyEvent(event, isRemote) : event;
    if (!publishedEvent) return undefined;
    if ("runId" in publishedEvent) {
      for (const listener of [...(this.#attachments.get(`${publishedEvent.key} ${publishedEvent.runId}`) ?? [])])
        this.#callListener(event.key, () => listener(publishedEvent));
    }
    for (const listener of this.#listeners) this.#callListener(event.key, () => listener(publishedEvent, isRemote));
    return publishedEvent;
  }

  /** Updates the run's state, and adds the sequence number and the text delta. Undefined if the event is stale. */
  #applyEvent(event: RunEvent & RunRef, isRemote: boolean): PublishedRunEvent | undefined {
    const { coordinator, clock } = this.#dependencies;
    const { key, runId } = event;
    const activeRun = this.#getActiveRun(event);
    if (event.type === "notice") {
      const state = activeRun ?? this.#getEndedRun(event);
      return { ...event, sequence: state ? ++state.sequence : 0 };
    }
    // A gateway that was paused may continue a run that another one has finished.
    if (coordinator.isShared && this.hasEnded(event)) return undefined;
    const state = activeRun ?? { runId, text: "", sequence: 0 };
    const sequence = ++state.sequence;
    state.isRemote = isRemote;
    if (event.type === "end") {
      if (activeRun) this.#activeRuns.delete(key);
      const earlierRuns = this.#endedRuns.get(key)?.slice(1 - MAX_ENDED_RUNS_PER_KEY) ?? [];
      this.#endedRuns.set(key, [...earlierRuns, { runId, text: "", sequence, endedAt: clock.now() }]);
      coordinator.unwatchRun(event);
    } else if (!activeRun) {
      this.#activeRuns.set(key, state);
      coordinator.watchRun(event, { wasStored: true });
    }
    if (event.type === "start" || event.type === "tool") state.isDraft = false;
    if (event.type !== "text") return { ...event, sequence };
    const isReplacement = !event.text.startsWith(state.text);
    const delta = isReplacement ? event.text : event.text.slice(state.text.length);
    state.text = event.text;
    state.isDraft = true;
    return { ...event, sequence, delta, isReplacement };
  }

  #callListener(key: string, invokeListener: () => void): void {
    try {
      invokeListener();
    } catch (error) {
      this.#dependencies.log.error({ key }, `An event listener failed: ${describeError(error)}`);
    }
  }

  #getActiveRun({ key, runId }: RunRef): RunState | undefined {
    const state = this.#activeRuns.get(key);
    return state?.runId === runId ? state : undefined;
  }

  #getEndedRun({ key, runId }: RunRef): RunState | undefined {
    const cutoffTime = this.#dependencies.clock.now() - ENDED_RUN_TTL_MS;
    return this.#endedRuns.get(key)?.findLast(({ runId: id, endedAt = 0 }) => id === runId && endedAt > cutoffTime);
  }
}
