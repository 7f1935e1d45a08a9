import type {
  LanguageModelV4,
  LanguageModelV4GenerateResult,
  LanguageModelV4StreamPart as StreamPart,
} from "@ai-sdk/provider";
import type { Model, ModelResponse } from "../models/model.ts";
import { sanitizeUsage } from "../models/usage.ts";
import { describeError } from "../platform/error.ts";
import { type AssistantMessage, createLocalReply } from "../transcript/message.ts";
import { fromSdkMessage, toSdkMessages, toSdkReply } from "./sdk-messages.ts";

export type Generation = Pick<LanguageModelV4GenerateResult, "content" | "usage" | "finishReason">;

/** Adapts the caller's model, which sets the context budget and writes the summaries. */
export function adaptSdkModel(sdkModel: LanguageModelV4, limits: Pick<Model, "window" | "maxTokens">): Model {
  const { provider, modelId: id } = sdkModel;
  const model: Model = {
    ...{ ref: `${provider}/${id}`, provider, id, api: "ai-sdk", hasTools: true, isUnpriced: true, ...limits },
    // The SDK does not report reasoning support. Other models leave the reserved tokens unused.
    reasoning: true,
    async call({ system, messages, maxTokens: maxOutputTokens, signal: abortSignal }): Promise<ModelResponse> {
      try {
        const prompt = [{ role: "system" as const, content: system }, ...toSdkMessages(messages)];
        return {
          message: toAssistantMessage(model, await sdkModel.doGenerate({ prompt, maxOutputTokens, abortSignal })),
        };
      } catch (error) {
        const { status, message: errorMessage } = describeFailure(error);
        return {
          status,
          message: createLocalReply(model, { stopReason: "error", errorMessage, timestamp: Date.now() }),
        };
      }
    },
  };
  return model;
}

export function describeFailure(error: unknown): { status?: number; message: string } {
  return { status: Object(error).statusCode, message: describeError(error) };
}

export function toAssistantMessage(model: Model, { content, usage, finishReason }: Generation): AssistantMessage {
  const [reply] = fromSdkMessage(toSdkReply(content), model, Date.now()) as [AssistantMessage];
  const { total = 0, cacheRead = 0, cacheWrite = 0 } = usage.inputTokens;
  const { total: output = 0, reasoning } = usage.outputTokens;
  const tokenCounts = {
    input: total - cacheRead - cacheWrite,
    cacheRead,
    cacheWrite,
    output,
    reasoning,
    totalTokens: total + output,
  };
  const { unified } = finishReason;
  const stopReason = unified === "length" || unified === "error" ? unified : reply.stopReason;
  return { ...reply, stopReason, usage: sanitizeUsage({ ...reply.usage, ...tokenCounts }, model) };
}

type TextPart = Extract<Generation["content"][number], { text: string }>;

/** Forwards a stream without back-pressure. The `finish` part is delayed until `storeReply` has resolved. */
export function createRecordingStream(
  storeReply: (generation: Generation) => Promise<void>,
): TransformStream<StreamPart, StreamPart> {
  const content: Generation["content"] = [];
  const openParts = new Map<string, TextPart>();
  return new TransformStream(
    {
      async transform(part, controller) {
        const [, type] = /^(text|reasoning)-(?:start|delta|end)$/.exec(part.type) ?? [];
        if (type && "id" in part) {
          const partKey = `${type} ${part.id}`;
          const block: TextPart = openParts.get(partKey) ?? { type: type as "text" | "reasoning", text: "" };
          if (!openParts.has(partKey)) content.push(block);
          openParts.set(partKey, block);
          if ("delta" in part) block.text += part.delta;
          if ("providerMetadata" in part) block.providerMetadata = part.providerMetadata ?? block.providerMetadata;
          if (part.type.endsWith("-end")) openParts.delete(partKey);
        } else if (["tool-call", "tool-result", "file", "reasoning-file", "custom"].includes(part.type)) {
          content.push(part as Generation["content"][number]);
        } else if (part.type === "finish") {
          await storeReply({ ...part, content });
        }
        controller.enqueue(part);
      },
    },
    {},
    { highWaterMark: Number.POSITIVE_INFINITY },
  );
}
