import type {
  LanguageModelV4,
  LanguageModelV4CallOptions,
  LanguageModelV4Message,
  LanguageModelV4Middleware,
} from "@ai-sdk/provider";
import { z } from "zod";
import { validateInput } from "../config/values.ts";
import { pairToolResults } from "../context/sanitize-messages.ts";
import type { Engine } from "../engine/engine.ts";
import type { LoopOptions } from "../engine/external-loop-api.ts";
import { classifyFailure } from "../models/failure.ts";
import { MIN_WINDOW } from "../models/learn-window.ts";
import { createInputError } from "../platform/error.ts";
import { KeyedMutex } from "../platform/keyed-mutex.ts";
import type { AssistantMessage } from "../transcript/message.ts";
import { enginesByConversation, requireOpen } from "./conversation.ts";
import { fromSdkMessage, fromSdkToolResults, toSdkMessages } from "./sdk-messages.ts";
import {
  adaptSdkModel,
  createRecordingStream,
  describeFailure,
  type Generation,
  toAssistantMessage,
} from "./sdk-model.ts";
import { createNormalizingStream, normalizeGeneration } from "./sdk-output.ts";
import type { Conversation } from "./types.ts";

/** The options of `tidemarkMiddleware`. */
export interface MiddlewareOptions {
  /** The model's context window in tokens, which the AI SDK does not expose. */
  contextWindow: number;
}

const optionsSchema = z.strictObject({ contextWindow: z.int().min(MIN_WINDOW) });
const MAX_ATTEMPTS = 4;
const MAX_SUMMARY_TOKENS = 8192;

/**
 * Adds persistent history to a model. Each call stores the new messages of its prompt, sends a context that fits
 * `contextWindow`, and stores the reply.
 *
 * @example
 * const conversation = tidemark.conversation({ user: "42", id: "support" });
 * const middleware = tidemarkMiddleware(conversation, { contextWindow: 128_000 });
 * const model = wrapLanguageModel({ model: base, middleware });
 */
export function tidemarkMiddleware(conversation: Conversation, options: MiddlewareOptions): LanguageModelV4Middleware {
  const { contextWindow } = validateInput(optionsSchema, options, "options");
  const target = { engine: getEngine(conversation), key: conversation.key, contextWindow };
  return {
    specificationVersion: "v4",
    wrapGenerate: ({ model, params }) =>
      runExclusively(target, async () => {
        const { result, storeReply } = await callWithContext(target, model, params, (callParams) =>
          model.doGenerate(callParams),
        );
        const generation = normalizeGeneration(model, result);
        await storeReply(generation);
        return generation;
      }),
    wrapStream: ({ model, params }) =>
      new Promise((resolve, reject) => {
        runExclusively(target, async () => {
          const { result, storeReply } = await callWithContext(target, model, params, (callParams) =>
            model.doStream(callParams),
          );
          const { readable, writable } = createRecordingStream(storeReply);
          resolve({ ...result, stream: readable });
          await result.stream.pipeThrough(createNormalizingStream(model)).pipeTo(writable);
        }).catch(reject);
      }),
  };
}

/**
 * Returns an `onStepEnd` callback that stores tool results. The middleware sees a result only in the next prompt, so it
 * would miss those of the last step.
 */
export function keepToolResults(
  conversation: Conversation,
): (step: { response: { messages: readonly { role: string }[] } }) => Promise<void> {
  const engine = getEngine(conversation);
  return async ({ response }) => {
    const lastMessage = response.messages.at(-1) as LanguageModelV4Message | undefined;
    if (lastMessage?.role === "tool")
      await requireOpen(engine).externalLoop.appendMissing(
        conversation.key,
        fromSdkToolResults(lastMessage.content, Date.now()),
      );
  };
}

function getEngine(conversation: Conversation): Engine {
  const engine = enginesByConversation.get(conversation);
  if (!engine) throw createInputError("conversation must be an object returned by tidemark.conversation().");
  return engine;
}

const mutexesByEngine = new WeakMap<Engine, KeyedMutex>();

/** Serializes the calls of a conversation, which would otherwise answer each other's messages. */
function runExclusively<T>({ engine, key }: { engine: Engine; key: string }, call: () => Promise<T>): Promise<T> {
  return mutexesByEngine.getOrInsertComputed(engine, () => new KeyedMutex()).run(key, call);
}

async function callWithContext<Result>(
  { engine, key, contextWindow }: { engine: Engine; key: string; contextWindow: number },
  sdkModel: LanguageModelV4,
  params: LanguageModelV4CallOptions,
  call: (params: LanguageModelV4CallOptions) => PromiseLike<Result>,
): Promise<{ result: Result; storeReply(generation: Generation): Promise<void> }> {
  const { externalLoop } = requireOpen(engine);
  const model = adaptSdkModel(sdkModel, { window: contextWindow, maxTokens: MAX_SUMMARY_TOKENS });
  const systemMessages = params.prompt.filter((message) => message.role === "system");
  const loopOptions: LoopOptions = {
    model,
    system: systemMessages.map(({ content }) => content).join("\n\n"),
    tools: params.tools?.map((parameters) => ({ name: "", description: "", parameters })),
  };
  const messages = params.prompt.flatMap((message) => fromSdkMessage(message, model, Date.now()));
  // A trailing assistant message is a prefill, which the model continues.
  const prefill = messages.at(-1)?.role === "assistant" ? (messages.splice(-1) as AssistantMessage[]) : [];
  await externalLoop.appendMissing(key, messages, loopOptions);
  const storeReply = (generation: Generation): Promise<void> => {
    const reply = toAssistantMessage(model, generation);
    return externalLoop.append(
      key,
      [{ ...reply, content: [...(prefill[0]?.content ?? []), ...reply.content] }],
      loopOptions,
    );
  };
  for (let attempt = 1; ; attempt++) {
    const { view, tokens } = await externalLoop.buildContext(key, loopOptions, params.abortSignal);
    const prompt = [
      ...systemMessages,
      ...toSdkMessages(pairToolResults(view.items.map(({ message }) => message))),
      ...toSdkMessages(prefill),
    ];
    try {
      return { result: await call({ ...params, prompt }), storeReply };
    } catch (error) {
      const tokenCounts = { window: model.window, promptTokens: tokens, maxTokens: params.maxOutputTokens ?? 0 };
      const failure = classifyFailure(describeFailure(error), tokenCounts);
      if (attempt === MAX_ATTEMPTS || !["overflow", "output_cap"].includes(failure.class)) throw error;
      // The real window is smaller than `contextWindow`, so retry with a smaller context.
      model.window = Math.max(MIN_WINDOW, Math.floor(Math.min(failure.limit ?? tokens, tokens * 0.8)));
    }
  }
}
