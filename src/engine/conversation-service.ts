import { setMaxListeners } from "node:events";
import type { Coordinator } from "../cluster/coordinator.ts";
import { getAgent } from "../config/config.ts";
import type { Catalog } from "../models/catalog.ts";
import { createInputError, describeError, TidemarkError } from "../platform/error.ts";
import { checkStorable } from "../platform/json-limits.ts";
import type { Log } from "../platform/log.ts";
import { createTextAppender } from "../platform/text.ts";
import { RunAbortedError } from "../queue/run-outcome.ts";
import type { RunRegistry } from "../queue/run-registry.ts";
import type { SessionQueueRegistry } from "../queue/session-queue-registry.ts";
import { buildConversationKey, resolveSender } from "../sessions/caller.ts";
import type { ApiRequest, Input, Outcome } from "../storage/input.ts";
import type { RowStore } from "../storage/storage.ts";
import { checkMessage } from "../transcript/check-message.ts";
import { getMessageFingerprint } from "../transcript/history-ids.ts";
import type { StreamOptions } from "../turn/pass-through.ts";
import type { ChatService, Receipt } from "./chat-service.ts";
import type { HistoryMatcherDependencies } from "./history-prefix-matcher.ts";
import { type ConversationRequest, HistoryPrefixMatcher } from "./history-prefix-matcher.ts";

const RETRY_ID_SEPARATOR = " again ";

/** Removes the retry suffix from `runId`. */
export function getOriginalRunId(runId: string): string {
  return runId.replace(new RegExp(`${RETRY_ID_SEPARATOR}\\d+$`), "");
}

interface ReplyOptions {
  /** Aborts the run. */
  signal?: AbortSignal;
  /** Receives the reply as text to append, including any part that only the outcome has. */
  onDelta?(delta: string): void;
}

export interface ConversationServiceDependencies extends HistoryMatcherDependencies {
  storage: HistoryMatcherDependencies["storage"] & RowStore;
  coordinator: Pick<Coordinator, "isShared">;
  catalog: Catalog;
  runs: Pick<RunRegistry, "attach" | "waitForOutcome">;
  queues: Pick<SessionQueueRegistry, "runTask" | "cancel">;
  log: Log;
  passThrough(key: string, request: ConversationRequest, streamOptions: StreamOptions): Promise<Outcome>;
}

/** Accepts API requests from the library and the OpenAI endpoint. */
export class ConversationService {
  readonly #dependencies: ConversationServiceDependencies;
  readonly #chat: ChatService;
  readonly #historyMatcher: HistoryPrefixMatcher;
  readonly #interruptedInputs = new Map<string, Input>();
  readonly #closeController = new AbortController();

  constructor(dependencies: ConversationServiceDependencies, chat: ChatService) {
    this.#chat = chat;
    this.#dependencies = dependencies;
    this.#historyMatcher = new HistoryPrefixMatcher(dependencies);
    setMaxListeners(0, this.#closeController.signal);
  }

  /** Sends `request` to the conversation `conversationId`. Resolves when the messages are durable. */
  async send(conversationId: string, request: ConversationRequest): Promise<Receipt> {
    const { config, storage, newId } = this.#dependencies;
    checkRequest(request);
    const key = buildConversationKey(config, request.caller, conversationId);
    // Another gateway may have accepted the first attempt.
    if (this.#dependencies.coordinator.isShared && request.isRetry) await this.recordInterruptedInput(key);
    const interruptedInput = this.#interruptedInputs.get(key);
    this.#interruptedInputs.delete(key);
    const [interruptedMessage, lastMessage] = [
      interruptedInput?.program?.messages?.at(-1)?.message,
      request.messages.at(-1),
    ];
    const isSameRequest =
      request.isRetry &&
      interruptedMessage &&
      lastMessage &&
      getMessageFingerprint(interruptedMessage) === getMessageFingerprint(lastMessage);
    const runId = request.runId ?? (isSameRequest ? interruptedInput?.runId : undefined) ?? newId();
    const newMessages = (await storage.getRow(key)) ? sliceAfterLastReply(request.messages) : request.messages;
    const messages = newMessages.map((message) => ({ id: this.#dependencies.sessionLoader.createEntryId(), message }));
    for (let attempt = 0; ; attempt++) {
      const receipt = await this.#enqueueRequest(
        key,
        attempt === 0 ? runId : `${runId}${RETRY_ID_SEPARATOR}${attempt}`,
        request,
        { messages },
      );
      if (!receipt.outcome || receipt.outcome.completion) return receipt;
    }
  }

  /** Records the last input that an earlier process left in the inbox, so that a retry reuses its run id. */
  async recordInterruptedInput(key: string): Promise<void> {
    const lastInput = (await this.#dependencies.storage.listInbox(key)).at(-1)?.input;
    if (lastInput?.program) this.#interruptedInputs.set(key, lastInput);
  }

  /** Sends `request` to the session whose stored history is a prefix of `request.messages`. */
  async sendWithHistory(request: ConversationRequest): Promise<Receipt> {
    checkRequest(request);
    return this.#historyMatcher.routeRequest(request, (key, runId, apiRequest) =>
      this.#enqueueRequest(key, runId, request, apiRequest),
    );
  }

  /** Waits for the run's outcome. Throws if the engine closes first; the run then resumes at the next start. */
  async waitForReply({ key, runId }: Receipt, { signal, onDelta }: ReplyOptions): Promise<Outcome> {
    const { queues, runs, log } = this.#dependencies;
    const cancelRun = (): void =>
      void queues
        .cancel(key, new RunAbortedError("rpc"), { runId })
        .catch((error: unknown) => log.error({ key }, describeError(error)));
    if (signal?.aborted) cancelRun();
    signal?.addEventListener("abort", cancelRun);
    try {
      if (!onDelta) return await runs.waitForOutcome(key, runId, this.#closeController.signal);
      return await streamDeltas(onDelta, (onText) =>
        runs.attach(
          { key, runId },
          (event) => event.type === "text" && onText(event.text),
          this.#closeController.signal,
        ),
      );
    } finally {
      signal?.removeEventListener("abort", cancelRun);
    }
  }

  /** Throws if the agent's model does not support one of the `sampling` options. */
  async checkSampling({ caller, setup: { sampling } }: ConversationRequest): Promise<void> {
    if (!sampling) return;
    const { config, catalog } = this.#dependencies;
    const model = await catalog.get(
      catalog.getDefaultModel(getAgent(config, caller.agentId ?? config.defaultAgent.id)).ref,
    );
    const unsupportedOptions = model.listUnsupportedOptions?.(sampling) ?? [];
    if (unsupportedOptions.length > 0)
      throw createInputError(`${model.ref} does not support ${unsupportedOptions.join(" or ")}.`);
  }

  /** Rejects all pending `waitForReply` calls. */
  close(): void {
    this.#closeController.abort(
      new TidemarkError("unavailable", "Tidemark is shutting down. The turn resumes at the next start."),
    );
  }

  /** Makes one model call and stores only its usage. */
  passThrough(request: ConversationRequest, { signal, onDelta }: ReplyOptions): Promise<Outcome> {
    const key = buildConversationKey(this.#dependencies.config, request.caller, "pass-through");
    return streamDeltas(onDelta, (onText) => this.#dependencies.passThrough(key, request, { signal, onText }));
  }

  #enqueueRequest(
    key: string,
    runId: string,
    request: ConversationRequest,
    apiRequest: Omit<ApiRequest, "setup">,
  ): Promise<Receipt> {
    const { config, clock } = this.#dependencies;
    const { caller, setup, thinkingLevel } = request;
    for (const { message } of apiRequest.messages ?? []) message.timestamp = clock.now();
    const sender = resolveSender(config, caller);
    return this.#chat.accept(key, {
      runId,
      text: "",
      thinkingLevel,
      queueMode: "followup",
      sender,
      program: { ...apiRequest, setup },
    });
  }
}

async function streamDeltas(
  onDelta: ReplyOptions["onDelta"],
  generate: (onText: (text: string) => void) => Promise<Outcome>,
): Promise<Outcome> {
  const onText = createTextAppender((delta) => onDelta?.(delta));
  const outcome = await generate(onText);
  if (outcome.kind === "replied") onText(outcome.text);
  return outcome;
}

function checkRequest({ messages, setup }: ConversationRequest): void {
  for (const message of messages) checkMessage(message);
  checkStorable("The system prompt with the tools", setup);
}

/** Returns the messages after the last assistant message. The earlier ones may repeat a stored conversation. */
export function sliceAfterLastReply<Item extends { role: string }>(messages: readonly Item[]): Item[] {
  return messages.slice(messages.findLastIndex(({ role }) => role === "assistant") + 1);
}
