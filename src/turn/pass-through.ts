import type { ContextBuilder } from "../context/context-builder.ts";
import { estimateMessageTokens, estimateTextTokens } from "../context/estimate.ts";
import type { ModelClient } from "../models/model-client.ts";
import { sum } from "../platform/record.ts";
import { errorToOutcome } from "../queue/run-outcome.ts";
import type { Snapshot } from "../sessions/session.ts";
import type { Input, Outcome } from "../storage/input.ts";
import { getContentText, type Message } from "../transcript/message.ts";
import type { RequestOptions } from "../transcript/setup.ts";
import { buildCompletion } from "./api-turn.ts";

export interface StreamOptions {
  signal?: AbortSignal;
  /** Receives the cumulative reply text. */
  onText?(text: string): void;
}

/** Sends the caller's request to the agent's model unchanged. `session` only selects the model and the payer. */
export async function runPassThrough(
  { modelClient, contextBuilder }: { modelClient: ModelClient; contextBuilder: ContextBuilder },
  session: Snapshot,
  { messages, setup, thinkingLevel }: { messages: Message[]; setup: RequestOptions } & Pick<Input, "thinkingLevel">,
  { signal = new AbortController().signal, onText }: StreamOptions,
): Promise<Outcome> {
  const { system = "", tools = [], sampling } = setup;
  const promptTokens = estimateTextTokens(system + JSON.stringify(tools)) + sum(messages, estimateMessageTokens);
  const requestFields = {
    system,
    tools,
    messages,
    promptTokens,
    sampling,
    thinking: thinkingLevel,
    onText,
    sessionId: undefined,
  };
  try {
    const chain = modelClient.getChain(session);
    const reply = await modelClient.runWithFallbacks(
      chain,
      { session, purpose: "turn", signal },
      async ({ model, call }) => call(await contextBuilder.buildRequest(session, model, requestFields)),
    );
    return { kind: "replied", text: getContentText(reply.content), completion: buildCompletion(setup, [reply]) };
  } catch (error) {
    return errorToOutcome(error);
  }
}
