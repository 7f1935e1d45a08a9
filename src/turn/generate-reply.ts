import type { ContextBuilder } from "../context/context-builder.ts";
import type { MeasuredContext } from "../context/measured-context.ts";
import { detectTruncationWindow } from "../context/silent-truncation.ts";
import { ModelError } from "../models/call-model.ts";
import { MIN_WINDOW } from "../models/learn-window.ts";
import type { BoundModel, ModelClient } from "../models/model-client.ts";
import type { StepResult as ModelAnswer } from "../models/tool-loop.ts";
import type { SpendingCap } from "../models/usage-tracking.ts";
import type { Log } from "../platform/log.ts";
import type { Tool } from "../tools/tool.ts";
import { type AssistantMessage, getPromptTokens } from "../transcript/message.ts";
import type { ContextFitter } from "./context-fitter.ts";
import type { ContextPipeline } from "./context-pipeline.ts";
import type { Turn } from "./turn.ts";

interface ReplyDependencies {
  modelClient: ModelClient;
  contextBuilder: ContextBuilder;
  contextPipeline: ContextPipeline;
  contextFitter: ContextFitter;
  log: Log;
}

export interface ReplyResult extends ModelAnswer {
  /** The context of the request that produced the reply. */
  context: MeasuredContext<Tool>;
}

/** Each repaired request is smaller than the previous one, so this limit is rarely reached. */
const MAX_REQUEST_REPAIR_ATTEMPTS = 8;

/** Gets the next message of a turn from the first model in the chain that returns one. */
export function generateReply(dependencies: ReplyDependencies, turn: Turn, isMidTurn: boolean): Promise<ReplyResult> {
  const { modelClient, contextBuilder, contextPipeline, contextFitter, log } = dependencies;
  const { session, leadInput, signal } = turn;
  const chain = modelClient.getChain(session.snapshot, (leadInput.machine ?? leadInput.directives)?.model);
  const remainingModels = chain.slice(Math.max(0, chain.indexOf(turn.model?.ref ?? "")));
  const onSpendingWarning = (text: string, { isPersonal }: SpendingCap): void =>
    turn.notify(isPersonal || session.snapshot.audience === "owner" ? text : undefined);
  const scope = { session: session.snapshot, purpose: "turn", signal, input: leadInput, onSpendingWarning } as const;
  return modelClient.runWithFallbacks(remainingModels, scope, async (boundModel) => {
    const { model, hasFallback } = boundModel;
    turn.model = model;
    let context = await contextPipeline.prepareRequest(turn, model, { runId: leadInput.runId, isMidTurn });
    for (let attempt = 0; ; attempt++) {
      try {
        const reply = await streamReply(contextBuilder, turn, context, boundModel);
        if (attempt === 0) rejectTruncatedPrompt(log, session.key, context, reply);
        turn.context = context;
        return { reply, tools: context.tools, context };
      } catch (error) {
        if (!(error instanceof ModelError)) throw error;
        log.info({ key: session.key, model: model.ref }, `A model call failed (${error.failure.class}).`);
        if (attempt >= MAX_REQUEST_REPAIR_ATTEMPTS) throw error;
        const repairedContext = await contextFitter.repairRequest(turn, context, error.failure, hasFallback);
        // An unchanged request is resent only once: other users of a server can cause an overflow.
        if (!repairedContext || (repairedContext.size >= context.size && attempt > 0)) throw error;
        context = repairedContext;
      }
    }
  });
}

/** Throws an overflow error if the server silently truncated the prompt. */
function rejectTruncatedPrompt(log: Log, key: string, context: MeasuredContext, reply: AssistantMessage): void {
  const { model, tokens } = context;
  const reportedTokens = getPromptTokens(reply.usage);
  const window = model.canTruncatePrompts ? detectTruncationWindow(reportedTokens, context) : undefined;
  if (window === undefined) return;
  const message = `The server reported ${reportedTokens} prompt tokens of about ${tokens} sent, so it appears to truncate prompts silently.`;
  log.warn({ key, model: model.ref }, message);
  const limit = Math.max(window, MIN_WINDOW);
  if (limit < model.window) throw new ModelError(model, { class: "overflow", message, limit, promptTokens: tokens });
}

async function streamReply(
  contextBuilder: ContextBuilder,
  turn: Turn,
  context: MeasuredContext,
  { call }: BoundModel,
): Promise<AssistantMessage> {
  const { session, stream, leadInput } = turn;
  const { row, agent } = session.snapshot;
  const { thinkingLevel = leadInput.thinkingLevel, reasoningLevel = row.reasoningLevel } = leadInput.directives ?? {};
  const request = await contextBuilder.buildRequest(session.snapshot, context.model, {
    system: context.system.text,
    tools: context.tools,
    messages: context.view.items.map((item) => item.message),
    promptTokens: context.tokens,
    sampling: leadInput.program?.setup.sampling,
    thinking: thinkingLevel ?? row.thinkingLevel ?? agent.thinkingDefault,
    onText: (text) => stream.update(text),
    onThinking: reasoningLevel === "stream" ? (delta) => turn.emitEvent({ type: "thinking", delta }) : undefined,
  });
  const reply = await call(request);
  stream.flush();
  stream.update("");
  if (reasoningLevel === "on") {
    for (const block of reply.content)
      if (block.type === "thinking") turn.notify(block.thinking && `💭 ${block.thinking}`);
  }
  return reply;
}
