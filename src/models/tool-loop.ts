import { isDeepStrictEqual } from "node:util";
import { raceWithAbort } from "../platform/abortable.ts";
import type { Clock } from "../platform/clock.ts";
import { describeError } from "../platform/error.ts";
import { checkStorable } from "../platform/json-limits.ts";
import {
  type AssistantMessage,
  type Content,
  createToolResult,
  createUnknownOutcomeResult,
  getToolCalls,
  type ToolCall,
  type ToolResultMessage,
} from "../transcript/message.ts";
import type { ToolSpec } from "./model.ts";
import { hasGeneratedId } from "./output/normalize-reply.ts";

/** The loop fails after this many consecutive steps that contain only invalid calls. */
const MAX_INVALID_STEPS = 5;

/** A tool throws this if the arguments do not match its schema. The call then counts as invalid. */
export class InvalidArgumentsError extends Error {
  constructor(problems: readonly string[]) {
    super(`Bad arguments. ${problems.join("; ")}`);
  }
}

/** A model reply and the tools that its request offered. */
export interface StepResult {
  reply: AssistantMessage;
  tools: readonly ToolSpec[];
}

interface ToolLoopOptions<Result extends StepResult> {
  /** Requests the next reply, given all recorded messages. */
  generateReply(step: number): Promise<Result>;
  /** A call is recorded before it runs, so that a crash can never make it run twice. */
  recordMessage(message: AssistantMessage | ToolResultMessage): Promise<void>;
  /** A thrown error is sent to the model as the result of `call`. */
  runTool(call: ToolCall, stepResult: Result): Promise<Content>;
  /** Returns the calls in `reply` that the client executes. The loop returns without results for them. */
  getClientCalls?(reply: AssistantMessage): ToolCall[];
  /** Returns whether an abort only suspends the run. Results are then not recorded, and recovery handles the calls. */
  isPaused?(): boolean;
  maxSteps: number;
  signal: AbortSignal;
  clock: Clock;
}

/**
 * Runs tool calls until a reply has none, or has client calls. That reply is returned, and is recorded only if some of
 * its calls were executed.
 */
export async function runToolLoop<Result extends StepResult>(loop: ToolLoopOptions<Result>): Promise<Result> {
  let invalidStepCount = 0;
  let previousCalls: ToolCall[] = [];
  for (let step = 0; step < loop.maxSteps; step++) {
    const stepResult = await loop.generateReply(step);
    const clientCalls = loop.getClientCalls?.(stepResult.reply) ?? [];
    const calls = getToolCalls(stepResult.reply).filter((call) => !clientCalls.includes(call));
    if (calls.length === 0) return stepResult;
    await loop.recordMessage(stepResult.reply);
    const errors: (string | undefined)[] = [];
    for (const call of calls) {
      const { result, validationError } = await runCall(call, stepResult, loop);
      errors.push(validationError ?? detectRepeatWithoutId(call, previousCalls));
      if (!loop.isPaused?.()) await loop.recordMessage(result);
    }
    loop.signal.throwIfAborted();
    if (clientCalls.length > 0) return stepResult;
    invalidStepCount = errors.every(Boolean) ? invalidStepCount + 1 : 0;
    if (invalidStepCount === MAX_INVALID_STEPS)
      throw new Error(`The model made only invalid tool calls in ${MAX_INVALID_STEPS} consecutive steps. ${errors[0]}`);
    previousCalls = calls;
  }
  throw new Error(`The model was still calling tools after ${loop.maxSteps} steps, and was stopped.`);
}

async function runCall<Result extends StepResult>(
  call: ToolCall,
  stepResult: Result,
  loop: ToolLoopOptions<Result>,
): Promise<{ result: ToolResultMessage; validationError?: string }> {
  const { signal, clock } = loop;
  const createErrorResult = (reason: string): ToolResultMessage => createToolResult(call, reason, true, clock.now());
  if (signal.aborted) return { result: createErrorResult("Not run: the turn was stopped first.") };
  const validationError = validateCall(call, stepResult);
  if (validationError) return { result: createErrorResult(validationError), validationError };
  try {
    const content = await raceWithAbort(loop.runTool(call, stepResult), signal);
    checkStorable("The tool has run, but its result", content);
    return { result: createToolResult(call, content, false, clock.now()) };
  } catch (error) {
    if (error instanceof InvalidArgumentsError)
      return { result: createErrorResult(error.message), validationError: error.message };
    return {
      result: signal.aborted ? createUnknownOutcomeResult(call, clock.now()) : createErrorResult(describeError(error)),
    };
  }
}

/** Returns the reason why `call` cannot run, if there is one. */
function validateCall(call: ToolCall, { reply, tools }: StepResult): string | undefined {
  if (reply.stopReason === "length") return "Not run: the reply hit its length limit inside the call.";
  if (call.argumentsError) return call.argumentsError;
  if (tools.some((tool) => tool.name === call.name)) return undefined;
  return `There is no tool "${call.name}". The tools are: ${tools.map((tool) => tool.name).join(", ") || "none"}.`;
}

/** A server that sends no call ids may be unable to match a result to its call, and then repeats the call forever. */
function detectRepeatWithoutId(call: ToolCall, previousCalls: readonly ToolCall[]): string | undefined {
  const isRepeat =
    hasGeneratedId(call) &&
    previousCalls.some(({ name, arguments: args }) => name === call.name && isDeepStrictEqual(args, call.arguments));
  return isRepeat ? `The call to "${call.name}" has no id and repeats the previous call.` : undefined;
}
