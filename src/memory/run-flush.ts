import { truncateToTokens } from "../compaction/digest.ts";
import { formatPassages, truncatePassagesToBudget } from "../compaction/passages.ts";
import type { ContextBuilder } from "../context/context-builder.ts";
import { estimateMessageTokens, estimateTextTokens } from "../context/estimate.ts";
import { estimateToolTokens, type MeasuredContext } from "../context/measured-context.ts";
import { ModelError } from "../models/call-model.ts";
import type { BoundModel, ModelClient } from "../models/model-client.ts";
import { runToolLoop } from "../models/tool-loop.ts";
import { createInputError } from "../platform/error.ts";
import { sum } from "../platform/record.ts";
import type { Snapshot } from "../sessions/session.ts";
import { getVisibleText } from "../sessions/silent-token.ts";
import type { Fence } from "../storage/fence.ts";
import { rememberTool } from "../tools/memory-tools.ts";
import { createToolContext, type ToolContextDependencies } from "../tools/tool-context.ts";
import { getContentText, type Message, type Usage } from "../transcript/message.ts";
import { FLUSH_BASE_PROMPT, FLUSH_SYSTEM_PROMPT, FLUSH_TOOL_PROMPT, PLAIN_TEXT_INSTRUCTION } from "./flush-prompt.ts";

export interface FlushTask {
  session: Snapshot;
  signal: AbortSignal;
  priorityBoost: AbortSignal;
  /** Applies to every write of the flush. */
  fence: Fence;
  /** The flush updates `usages` and `savedCount` as it runs. */
  usages: Usage[];
  savedCount: number;
  /** The model that ran last. */
  modelRef?: string;
}

interface FlushDependencies extends ToolContextDependencies {
  modelClient: ModelClient;
  contextBuilder: ContextBuilder;
}

const MAX_STEPS = 8;

/** Runs a silent turn on a copy of the context. It can only append notes, and writes nothing to the transcript. */
export function runFlush(dependencies: FlushDependencies, task: FlushTask): Promise<void> {
  const { modelClient } = dependencies;
  const { session, signal, priorityBoost } = task;
  const chain = modelClient.getBackgroundChain(session, session.agent.compaction.memoryFlush.model);
  return modelClient.runWithFallbacks(
    chain,
    { session, purpose: "flush", signal, priorityBoost },
    async (boundModel) => {
      task.modelRef = boundModel.model.ref;
      try {
        await flushWithModel(dependencies, task, boundModel, 1);
      } catch (error) {
        const failureClass = error instanceof ModelError ? error.failure.class : "";
        if (!["no_tools", "overflow", "bytes", "media", "history"].includes(failureClass)) throw error;
        await flushWithModel(dependencies, task, boundModel, failureClass === "no_tools" ? 1 : 0.4);
      }
    },
  );
}

async function flushWithModel(
  dependencies: FlushDependencies,
  task: FlushTask,
  boundModel: BoundModel,
  contextRatio: number,
): Promise<void> {
  const { session, signal } = task;
  const { clock, contextBuilder } = dependencies;
  const { model } = boundModel;
  const settings = session.agent.compaction.memoryFlush;
  const measuredContext = await contextBuilder.measure(session, model);
  const tools = model.hasTools ? [rememberTool] : [];
  // The schemas of the turn's tools are not sent.
  const fixedSize = measuredContext.system.size + sum(tools, estimateToolTokens);
  const system = `${measuredContext.system.text}\n\n${settings.systemPrompt ?? FLUSH_SYSTEM_PROMPT}`;
  const prompt = model.hasTools
    ? (settings.prompt ?? FLUSH_TOOL_PROMPT)
    : `${settings.prompt ?? FLUSH_BASE_PROMPT}\n${PLAIN_TEXT_INSTRUCTION}`;
  const messages: Message[] = [
    ...buildFlushMessages(measuredContext, fixedSize, contextRatio),
    { role: "user", content: prompt, timestamp: clock.now() },
  ];
  const rejectCall = (): Promise<never> => Promise.reject(createInputError("A memory flush can only save notes."));
  const capabilities = {
    signal,
    hasUnprivilegedSender: false,
    pin: rejectCall,
    spawn: rejectCall,
    turnEntryIds: new Set<string>(),
  };
  const context = createToolContext(dependencies, session, measuredContext, capabilities, task.fence);
  const saveNote = async (args: unknown): ReturnType<typeof rememberTool.run> => {
    const result = await rememberTool.run(args, context);
    task.savedCount++;
    return result;
  };
  const { reply } = await runToolLoop({
    ...{ signal, clock, maxSteps: MAX_STEPS },
    async generateReply() {
      const promptTokens = Math.ceil(measuredContext.ratio * (fixedSize + sum(messages, estimateMessageTokens)));
      const body = await contextBuilder.buildRequest(session, model, { system, tools, messages, promptTokens });
      const response = await boundModel.call(body);
      task.usages.push(response.usage);
      return { reply: response, tools };
    },
    recordMessage: async (message) => void messages.push(message),
    runTool: (call) => saveNote(call.arguments),
  });
  const replyText = tools.length === 0 ? getVisibleText(getContentText(reply.content)) : "";
  // The last line of a truncated reply is incomplete, and would be saved as a fact.
  const text = reply.stopReason === "length" ? replyText.slice(0, Math.max(0, replyText.lastIndexOf("\n"))) : replyText;
  if (text) await saveNote({ text: truncateToTokens(text, 2000) });
}

/** Returns the context's messages if they fit with space for a reply, and otherwise a truncated plain-text copy. */
function buildFlushMessages(
  { view, budget, ratio }: MeasuredContext,
  fixedSize: number,
  contextRatio: number,
): Message[] {
  const contextTokens = sum(view.items, (item) => item.size);
  const tokenBudget =
    (budget.limit / ratio) * 0.93 - fixedSize - estimateTextTokens(FLUSH_SYSTEM_PROMPT + FLUSH_TOOL_PROMPT);
  if (contextRatio === 1 && contextTokens <= tokenBudget) return view.items.map((item) => item.message);
  const targetTokens = Math.max(200, Math.min(tokenBudget, contextTokens + fixedSize) * contextRatio * 0.9);
  const transcriptText = truncateToTokens(
    truncatePassagesToBudget(formatPassages(view.items), targetTokens).join("\n\n"),
    targetTokens,
  );
  return [{ role: "user", content: `<record>\n${transcriptText}\n</record>`, timestamp: 0 }];
}
