import { countReplayedTokens, isCredible } from "../context/calibrate-tokens.ts";
import { estimateMessageTokens } from "../context/estimate.ts";
import { runToolLoop } from "../models/tool-loop.ts";
import type { Clock } from "../platform/clock.ts";
import { LIMITS } from "../platform/limits.ts";
import {
  buildClosingFields,
  errorToOutcome,
  isShutdown,
  isStorageFailure,
  isTruncatedReply,
  repliesToOutcome,
} from "../queue/run-outcome.ts";
import { getRunProgress } from "../queue/run-progress.ts";
import { isPrivateAudience } from "../sessions/audience.ts";
import { TRUNCATION_NOTICE } from "../sessions/reply-text.ts";
import type { Input, Outcome, RunCompletion } from "../storage/input.ts";
import type { SessionRow } from "../storage/row.ts";
import { type AssistantMessage, createLocalReply, createTextBlock, getPromptTokens } from "../transcript/message.ts";
import { getClientToolCalls } from "../transcript/setup.ts";
import { buildApiOutcome } from "./api-turn.ts";
import type { ContextPipeline } from "./context-pipeline.ts";
import type { ReplyResult } from "./generate-reply.ts";
import type { ToolRunner } from "./tool-runner.ts";
import type { Turn } from "./turn.ts";

export interface RunTurnDependencies {
  clock: Clock;
  contextPipeline: ContextPipeline;
  toolRunner: ToolRunner;
  generateReply(turn: Turn, isMidTurn: boolean): Promise<ReplyResult>;
}

/**
 * Runs `inputs` to their outcomes. After a crash, resumes where the transcript ends. Throws only on a storage failure
 * or shutdown, which leaves the inputs in the inbox.
 */
export async function runTurn(
  dependencies: RunTurnDependencies,
  turn: Turn,
  inputs: Input[],
  takeSteeringInputs: () => Promise<Input[]>,
): Promise<RunCompletion[]> {
  const { clock, toolRunner, generateReply } = dependencies;
  turn.emitEvent({ type: "start" });
  const hasFinalReply = await storeInputs(dependencies, turn, inputs);
  if (hasFinalReply) return turn.finish(undefined, resolveOutcome(turn));

  let result: ReplyResult;
  try {
    result = await runToolLoop<ReplyResult>({
      signal: turn.signal,
      clock,
      maxSteps: LIMITS.toolSteps,
      async generateReply(step) {
        if (step > 0) await turn.appendInputs(await takeSteeringInputs());
        return generateReply(turn, step > 0);
      },
      recordMessage: (message) => turn.appendMessage(message),
      runTool: (call, { context }) => toolRunner.runCall(turn, context, call),
      getClientCalls: (reply) => getClientToolCalls(turn.leadInput.program?.setup, reply),
      isPaused: () => isShutdown(turn.signal.reason),
    });
  } catch (error) {
    if (isShutdown(error) || isStorageFailure(error)) throw error;
    return finishWithoutReply(turn, errorToOutcome(error), clock.now());
  }
  const unrecordedReply = turn.replies.includes(result.reply) ? undefined : result.reply;
  return turn.finish(unrecordedReply, resolveOutcome(turn, unrecordedReply), computeTokenStats(result));
}

/** Stores an input whose run was stopped, or hit a storage failure, before its turn could store it. */
export async function storeEndedInput(dependencies: RunTurnDependencies, turn: Turn, outcome: Outcome): Promise<void> {
  turn.hasRunEnded = true;
  const hasFinalReply = await storeInputs(dependencies, turn, [turn.leadInput]);
  await (hasFinalReply ? turn.finish(undefined, outcome) : finishWithoutReply(turn, outcome, dependencies.clock.now()));
}

/** Appends `inputs` to the transcript unless a crashed turn did. Returns whether that turn stored its final reply. */
async function storeInputs(
  { contextPipeline, toolRunner }: RunTurnDependencies,
  turn: Turn,
  inputs: Input[],
): Promise<boolean> {
  const { session, leadInput } = turn;
  session.setRequestOptions(leadInput.program && { ...leadInput.program.setup, runId: leadInput.runId });
  const progress = getRunProgress(session.snapshot.entries, leadInput);
  if (!progress) {
    await turn.appendInputs(
      inputs,
      await contextPipeline.prepareSession(session, leadInput, (text) => turn.notify(text)),
    );
    return false;
  }
  turn.resume(inputs, progress);
  for (const [index, call] of progress.pendingCalls.entries())
    await turn.appendMessage(await toolRunner.recoverCall(turn, call, index === 0 && !turn.hasRunEnded));
  return progress.finalReply !== undefined;
}

/** Builds the outcome from the turn's replies, and emits the truncation notice if the last one is truncated. */
function resolveOutcome(turn: Turn, unrecordedReply?: AssistantMessage): Outcome {
  const { machine, program, policy, sender } = turn.leadInput;
  const replies = unrecordedReply ? [...turn.replies, unrecordedReply] : turn.replies;
  const outcome = repliesToOutcome(replies, {
    isPrivate: isPrivateAudience(turn.session.snapshot.audience) && policy.isInteractive,
    ackMaxChars: machine && (machine.ackMaxChars ?? 0),
  });
  if (isTruncatedReply(replies.at(-1))) {
    // The recipient of a scheduled run and the parent of a sub-agent receive only the text.
    if (sender.system && outcome.kind === "replied") outcome.text += `\n\n${TRUNCATION_NOTICE}`;
    else turn.notify(TRUNCATION_NOTICE);
  }
  return program ? buildApiOutcome(program, replies, outcome) : outcome;
}

/** Ends a failed or aborted turn. The closing message contains any partial text from the model. */
function finishWithoutReply(turn: Turn, outcome: Outcome, timestamp: number): Promise<RunCompletion[]> {
  const model = turn.model ?? { api: "none", provider: "tidemark", id: "none" };
  const content = turn.stream.rawText ? [createTextBlock(turn.stream.rawText)] : [];
  return turn.finish(createLocalReply(model, { ...buildClosingFields(outcome), content, timestamp }), outcome);
}

function computeTokenStats({ reply, context }: ReplyResult): Partial<SessionRow> {
  const reportedTokens = getPromptTokens(reply.usage);
  const totalTokensFresh = isCredible(reportedTokens, context.size);
  return {
    modelProvider: context.model.provider,
    model: context.model.id,
    contextTokens: context.budget.window,
    totalTokens: totalTokensFresh
      ? reportedTokens + countReplayedTokens(reply)
      : context.tokens + estimateMessageTokens(reply),
    totalTokensFresh,
  };
}
