import type { TurnWriter } from "../compaction/background/commit-compaction.ts";
import type { CompactionScheduler } from "../compaction/background/compaction-scheduler.ts";
import type { Config } from "../config/config.ts";
import type { ContextBuilder } from "../context/context-builder.ts";
import { loadImages } from "../context/images.ts";
import type { MeasuredContext } from "../context/measured-context.ts";
import type { Model } from "../models/model.ts";
import type { Clock } from "../platform/clock.ts";
import type { EngineEvent } from "../queue/events.ts";
import type { SessionQueueRegistry } from "../queue/session-queue-registry.ts";
import { addUsageToRow } from "../sessions/row-changes.ts";
import { canSend } from "../sessions/send-policy.ts";
import type { Session } from "../sessions/session.ts";
import { checkMessage } from "../transcript/check-message.ts";
import type { Message } from "../transcript/message.ts";
import type { RequestOptions } from "../transcript/setup.ts";
import { countResentMessages } from "../turn/api-turn.ts";
import type { ContextPipeline } from "../turn/context-pipeline.ts";
import { sliceAfterLastReply } from "./conversation-service.ts";

/** The parts of the caller's requests other than the messages. `model` also writes the summaries. */
export type LoopOptions = Pick<RequestOptions, "system" | "tools"> & { model?: Model };

interface ExternalLoopDependencies {
  config: Config;
  clock: Clock;
  queues: Pick<SessionQueueRegistry, "runTask">;
  contextBuilder: ContextBuilder;
  contextPipeline: ContextPipeline;
  compactions: Pick<CompactionScheduler, "scheduleIfDue">;
  newId(): string;
  emit(event: EngineEvent): void;
}

/** The session API for a caller that runs its own model and tool loop. */
export class ExternalLoopApi {
  readonly #dependencies: ExternalLoopDependencies;

  constructor(dependencies: ExternalLoopDependencies) {
    this.#dependencies = dependencies;
  }

  /** Resolves when `messages` are durable. If compaction becomes due, it starts in the background. */
  append(key: string, messages: readonly Message[], options?: LoopOptions): Promise<void> {
    return this.#runInQueue(key, options, (session) => this.#commitMessages(session, messages));
  }

  /** Like `append`, but skips messages that repeat the stored conversation or a failed request. */
  appendMissing(key: string, messages: readonly Message[], options?: LoopOptions): Promise<void> {
    return this.#runInQueue(key, options, (session) => {
      const { entries } = session.snapshot;
      const newMessages = entries.length > 0 ? sliceAfterLastReply(messages) : messages;
      return this.#commitMessages(session, newMessages.slice(countResentMessages(entries, newMessages)));
    });
  }

  /** Returns the context, fitted to the window. Waits for a summary only if truncation is not enough. */
  buildContext(
    key: string,
    options?: LoopOptions,
    signal: AbortSignal = new AbortController().signal,
  ): Promise<MeasuredContext> {
    const { config, contextBuilder, contextPipeline, newId, emit } = this.#dependencies;
    return this.#runInQueue(key, options, async (session) => {
      const model = await contextBuilder.getModel(session.snapshot);
      if (!session.storedSession) return contextBuilder.measure(session.snapshot, model);
      // Notice events require a run id, and an external loop has no run.
      const runId = newId();
      const writer: TurnWriter = {
        session,
        signal,
        commit: (batch) => session.commit({ ...batch, signal }),
        notify: (text) =>
          canSend(config.session.sendPolicy, session.snapshot) && emit({ type: "notice", key, runId, text }),
      };
      const measuredContext = await contextPipeline.prepareRequest(writer, model, { runId, isMidTurn: false });
      const { items } = measuredContext.view;
      const messages = await loadImages(
        items.map((item) => item.message),
        session.snapshot.agent.imageMaxDimensionPx,
      );
      const loadedItems = items.map((item, index) => ({ ...item, message: messages[index] ?? item.message }));
      return { ...measuredContext, view: { ...measuredContext.view, items: loadedItems } };
    });
  }

  /** If `options` is undefined, the previous options stay in effect. */
  #runInQueue<T>(key: string, options: LoopOptions | undefined, task: (session: Session) => Promise<T>): Promise<T> {
    return this.#dependencies.queues.runTask(key, (session) => {
      const { model, ...requestOptions } = options ?? {};
      if (options || !session.snapshot.requestOptions?.externalLoop)
        session.setRequestOptions({ ...requestOptions, externalLoop: { model } });
      return task(session);
    });
  }

  async #commitMessages(session: Session, messages: readonly Message[]): Promise<void> {
    if (messages.length === 0) return;
    for (const message of messages) checkMessage(message);
    const { clock, contextPipeline, compactions, emit } = this.#dependencies;
    const injectedEntries = await contextPipeline.prepareSession(session);
    const usages = messages.flatMap((message) => (message.role === "assistant" ? [message.usage] : []));
    await session.commit({
      entries: [...injectedEntries, ...messages.map((message) => ({ type: "message", message }) as const)],
      row: (row) => ({ ...addUsageToRow(row, usages), chatType: "direct", lastInteractionAt: clock.now() }),
    });
    emit({ type: "session", key: session.key, change: "turn" });
    await compactions.scheduleIfDue(session.snapshot, undefined);
  }
}
