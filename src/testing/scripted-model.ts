import { estimateMessageTokens, estimateTextTokens } from "../context/estimate.ts";
import type { Model, ModelRequest, ModelResponse } from "../models/model.ts";
import { describeError } from "../platform/error.ts";
import { sum } from "../platform/record.ts";
import { type AssistantMessage, createLocalReply, createTextBlock, type ToolCall } from "../transcript/message.ts";

export interface ScriptedReply {
  /** Several strings are streamed one after the other. */
  text?: string | string[];
  thinking?: string;
  calls?: { name: string; arguments: ToolCall["arguments"]; id?: string }[];
  /** Fails the call with this message. */
  error?: string;
  status?: number;
  retryAfterMs?: number;
  stopReason?: AssistantMessage["stopReason"];
  /** The reported prompt tokens. The default is Tidemark's estimate, and 0 reports no usage. */
  promptTokens?: number;
}

export type Script = (request: ModelRequest) => string | ScriptedReply | Promise<string | ScriptedReply>;

export interface ScriptedModel extends Model {
  /** Every request so far. */
  readonly requests: ModelRequest[];
}

/** Creates a test model whose replies come from `script`. */
export function scriptedModel(script: Script, overrides: Partial<Omit<Model, "call" | "ref">> = {}): ScriptedModel {
  const { provider = "test", id = "scripted" } = overrides;
  let lastCallId = 0;
  const respond = async (request: ModelRequest): Promise<ModelResponse> => {
    const scriptResult = await script(request);
    const reply: ScriptedReply = typeof scriptResult === "string" ? { text: scriptResult } : scriptResult;
    const content: AssistantMessage["content"] = [];
    if (reply.thinking) {
      request.onThinking?.(reply.thinking);
      content.push({ type: "thinking", thinking: reply.thinking, thinkingSignature: "signed" });
    }
    let text = "";
    for (const chunk of [reply.text ?? []].flat()) {
      text += chunk;
      request.onText?.(text);
    }
    if (text) content.push(createTextBlock(text));
    for (const call of reply.calls ?? []) content.push({ type: "toolCall", id: `call_${++lastCallId}`, ...call });
    const stopReason = reply.error === undefined ? (reply.stopReason ?? (reply.calls ? "toolUse" : "stop")) : "error";
    const message = createLocalReply(model, { content, stopReason, errorMessage: reply.error, timestamp: Date.now() });
    const input = reply.promptTokens ?? estimateRequestTokens(request);
    const output = input > 0 ? estimateMessageTokens(message) : 0;
    message.usage = { ...message.usage, input, output, totalTokens: input + output };
    return { message, status: reply.status, retryAfterMs: reply.retryAfterMs };
  };
  const model: ScriptedModel = {
    ...{ api: "scripted", reasoning: false, hasTools: true, window: 200_000, maxTokens: 8192, ...overrides },
    ...{ provider, id, ref: `${provider}/${id}`, requests: [] },
    call(request) {
      model.requests.push(request);
      return respond(request).catch((error: unknown) => ({
        message: createLocalReply(model, {
          stopReason: "error",
          errorMessage: describeError(error),
          timestamp: Date.now(),
        }),
      }));
    },
  };
  return model;
}

export function estimateRequestTokens({ system, tools, messages }: ModelRequest): number {
  const specs = tools.map(({ name, description, parameters }) => ({ name, description, parameters }));
  return estimateTextTokens(system + JSON.stringify(specs)) + sum(messages, estimateMessageTokens);
}
