import { z } from "zod";
import { validateInput } from "../config/values.ts";
import { sanitizeMessagesForProvider } from "../context/sanitize-messages.ts";
import type { Engine } from "../engine/engine.ts";
import { createInputError, TidemarkError } from "../platform/error.ts";
import { LIMITS } from "../platform/limits.ts";
import { resolveAudience } from "../sessions/audience.ts";
import { buildConversationKey, callerIdSchema } from "../sessions/caller.ts";
import { rejectImageContentFields } from "../transcript/extra-fields.ts";
import { parseImage } from "../transcript/image.ts";
import { createTextBlock, getContentText, isIncompleteReply } from "../transcript/message.ts";
import { openAiMessagesSchema } from "../transcript/openai.ts";
import { toChatMessage } from "./chat-messages.ts";
import { toReplyResult } from "./events.ts";
import type { ChatMessage, Conversation, ConversationName, Reply, SendOptions } from "./types.ts";

const nameSchema = z.strictObject({ user: callerIdSchema.optional(), id: callerIdSchema });

const sendOptionsSchema = z.strictObject({
  signal: z.instanceof(AbortSignal).optional(),
  id: callerIdSchema.optional(),
  instructions: z.string().optional(),
  images: z
    .array(
      z.looseObject({ mimeType: z.string(), data: z.string() }).transform(({ mimeType, data, ...fields }, context) => {
        rejectImageContentFields(fields, context);
        return parseImage({ mimeType, content: data }, context);
      }),
    )
    .max(LIMITS.images)
    .default([]),
});

const limitSchema = z.int().min(1).max(1000).optional();

/** Gives the AI SDK adapter access to the engine, which `Conversation` does not expose. */
export const enginesByConversation = new WeakMap<Conversation, Engine>();

export function requireOpen(engine: Engine): Engine {
  if (engine.isClosing) throw new TidemarkError("unavailable", "This Tidemark has been closed.");
  return engine;
}

export function createConversation(
  engine: Engine,
  name: string | ConversationName,
  instructions: string | undefined,
): Conversation {
  const { config } = engine;
  const { user, id } = validateInput(nameSchema, typeof name === "object" ? name : { id: name }, "conversation");
  const caller = { clientKind: "library", user } as const;
  const key = buildConversationKey(config, caller, id);

  const sendMessage = async (
    text: string,
    options: SendOptions = {},
    onDelta?: (delta: string) => void,
  ): Promise<Reply> => {
    const {
      signal,
      images,
      id: runId,
      instructions: system = instructions,
    } = validateInput(sendOptionsSchema, options, "options");
    if (!/\S/.test(validateInput(z.string(), text, "text")) && images.length === 0)
      throw createInputError("The message is empty.");
    signal?.throwIfAborted();
    const message = {
      role: "user" as const,
      content: [...(text ? [createTextBlock(text)] : []), ...images],
      timestamp: 0,
    };
    const receipt = await requireOpen(engine).conversations.send(id, {
      caller,
      runId,
      messages: [message],
      setup: { system },
    });
    const result = toReplyResult(await engine.conversations.waitForReply(receipt, { signal, onDelta }));
    if (result.error) throw signal?.aborted ? signal.reason : result.error;
    return result.reply;
  };

  const conversation: Conversation = {
    key,
    send: (text, options) => sendMessage(text, options),
    stream: (text, options = {}) =>
      streamDeltas((iterationSignal, onDelta) =>
        sendMessage(
          text,
          { ...options, signal: AbortSignal.any([iterationSignal, options.signal ?? iterationSignal]) },
          onDelta,
        ),
      ),
    async history({ limit, cursor } = {}) {
      const query = { limit: validateInput(limitSchema, limit, "limit"), from: cursor ? { cursor } : undefined };
      const { items, nextCursor } = await requireOpen(engine).chat.getHistory(key, query);
      const messages = items.flatMap((item) => {
        if (item.kind !== "message") return [];
        const { message } = item;
        if (message.role === "assistant" && isIncompleteReply(message) && !getContentText(message.content)) return [];
        return { id: item.id, timestamp: message.timestamp, ...toChatMessage(message) };
      });
      return { messages, nextCursor };
    },
    async recall(query, { limit } = {}) {
      const scope = { agentId: config.defaultAgent.id, audience: resolveAudience(config, key) };
      const { hits } = await requireOpen(engine).sessions.search({
        ...scope,
        query,
        limit: validateInput(limitSchema, limit, "limit") ?? 10,
        waitMs: 10_000,
      });
      return hits.map(({ entryId, role, time, snippet }) => ({
        id: entryId,
        role: role === "toolResult" ? "tool" : role,
        timestamp: time,
        snippet,
      }));
    },
    async compact(summaryInstructions) {
      const result = await requireOpen(engine).sessions.compact(key, summaryInstructions);
      if (!result.compacted && result.hasFailed) throw new TidemarkError("unavailable", result.reason);
      if (!result.compacted) return undefined;
      const { summary, tokensBefore, tokensAfter } = result;
      return { summary, tokensBefore, tokensAfter };
    },
    reset: async () => void (await requireOpen(engine).sessions.reset(key)),
    async append(chatMessages) {
      const { system, messages } = validateInput(openAiMessagesSchema, chatMessages, "messages");
      if (system)
        throw createInputError("append() does not accept system messages. Pass the system prompt to context().");
      await requireOpen(engine).externalLoop.append(key, messages);
    },
    async context({ system, tools = [], signal } = {}) {
      const toolSpecs = tools.map((parameters) => ({ name: "", description: "", parameters }));
      const { model, view, tokens } = await requireOpen(engine).externalLoop.buildContext(
        key,
        { system, tools: toolSpecs },
        signal,
      );
      const systemMessages: ChatMessage[] = system ? [{ role: "system", content: system }] : [];
      const messages = sanitizeMessagesForProvider(
        model,
        view.items.map((item) => item.message),
      );
      return { messages: [...systemMessages, ...messages.map(toChatMessage)], tokens };
    },
  };
  enginesByConversation.set(conversation, engine);
  return conversation;
}

/** `iterationSignal` aborts when the consumer stops early. Deltas are concatenated for a slow consumer. */
async function* streamDeltas(
  send: (iterationSignal: AbortSignal, onDelta: (delta: string) => void) => Promise<Reply>,
): AsyncGenerator<string, Reply> {
  const controller = new AbortController();
  let buffer = "";
  let nextDelta = Promise.withResolvers<undefined>();
  const replyPromise = send(controller.signal, (delta) => {
    buffer += delta;
    nextDelta.resolve(undefined);
  });
  try {
    for (;;) {
      const reply = await Promise.race([replyPromise, nextDelta.promise]);
      nextDelta = Promise.withResolvers();
      const chunk = buffer;
      buffer = "";
      if (chunk) yield chunk;
      if (reply) return reply;
    }
  } finally {
    controller.abort();
  }
}
