import type { ContextBuilder } from "../context/context-builder.ts";
import type { MeasuredContext } from "../context/measured-context.ts";
import type { MemoryInjector } from "../memory/memory-injection.ts";
import { createModelPin } from "../memory/pins.ts";
import { createInputError, describeError } from "../platform/error.ts";
import { toExcerpt } from "../platform/text.ts";
import { isShutdown } from "../queue/run-outcome.ts";
import { assertCanCall, type Tool, type ToolContext } from "../tools/tool.ts";
import { createToolContext, type ToolContextDependencies } from "../tools/tool-context.ts";
import { getEntryMetadata } from "../transcript/entry.ts";
import {
  type Content,
  createToolResult,
  createUnknownOutcomeResult,
  type ToolCall,
  type ToolResultMessage,
} from "../transcript/message.ts";
import { getExactArguments, stringifyToolArguments } from "../transcript/tool-arguments.ts";
import type { Turn } from "./turn.ts";

interface ToolRunnerDependencies extends ToolContextDependencies {
  contextBuilder: ContextBuilder<Tool>;
  memory: MemoryInjector;
  listTools(): Promise<Tool[]>;
  spawnSubagent(turn: Turn, call: ToolCall, task: string): Promise<string>;
}

export class ToolRunner {
  readonly #dependencies: ToolRunnerDependencies;

  constructor(dependencies: ToolRunnerDependencies) {
    this.#dependencies = dependencies;
  }

  /** The steps before every call: announce, resolve, authorise. A step rejects the call by throwing. */
  async runCall(turn: Turn, measuredContext: MeasuredContext<Tool>, call: ToolCall): Promise<Content> {
    announceCall(turn, call);
    const tool = measuredContext.engineTools.find(({ name }) => name === call.name);
    if (!tool) throw createInputError(`There is no tool "${call.name}" any more.`);
    const context = this.#createContext(turn, measuredContext, call);
    assertCanCall(tool, context);
    // The arguments of an MCP tool are only serialised.
    return tool.run(tool.server ? getExactArguments(call) : call.arguments, context);
  }

  /** A call that a crash interrupted may have run, so it is repeated only if its tool `isSafeToRepeat`. */
  async recoverCall(turn: Turn, call: ToolCall, canRepeat: boolean): Promise<ToolResultMessage> {
    const { contextBuilder, clock, listTools } = this.#dependencies;
    const { session, signal } = turn;
    if (canRepeat && (await listTools()).some(({ name, isSafeToRepeat }) => name === call.name && isSafeToRepeat)) {
      try {
        const content = await this.runCall(turn, await contextBuilder.measure(session.snapshot), call);
        return createToolResult(call, content, false, clock.now());
      } catch (error) {
        if (isShutdown(signal.reason)) throw signal.reason;
        if (!signal.aborted) return createToolResult(call, describeError(error), true, clock.now());
      }
    }
    return createUnknownOutcomeResult(call, clock.now());
  }

  #createContext(turn: Turn, measuredContext: MeasuredContext, call: ToolCall): ToolContext {
    const { memory, spawnSubagent } = this.#dependencies;
    const { session, signal, hasUnprivilegedSender, leadInput } = turn;
    const turnEntries = session.snapshot.entries.filter(
      (entry) => getEntryMetadata(entry).runs?.[0] === turn.runIds[0],
    );
    return createToolContext(this.#dependencies, session.snapshot, measuredContext, {
      signal,
      hasUnprivilegedSender,
      input: leadInput,
      pin: async (text) =>
        turn.commit({
          pins: await memory.appendPin(session.snapshot, createModelPin(session.snapshot, text, hasUnprivilegedSender)),
        }),
      spawn: (task) => spawnSubagent(turn, call, task),
      turnEntryIds: new Set(turnEntries.map(({ id }) => id)),
    });
  }
}

function announceCall(turn: Turn, call: ToolCall): void {
  turn.emitEvent({ type: "tool", phase: "start", call });
  if (turn.verbosity !== "off") turn.notify(`🔧 ${call.name} ${toExcerpt(stringifyToolArguments(call), 200)}`);
}
