import type { Agent } from "../config/config.ts";
import type { Model, ToolSpec } from "../models/model.ts";
import type { Budget, Overhead } from "./budget.ts";
import type { TokenMeasurement } from "./calibrate-tokens.ts";
import type { ContextView } from "./context-view.ts";
import { estimateTextTokens } from "./estimate.ts";
import type { SystemPrompt } from "./system-prompt.ts";

/** The next request of a session, with its token counts and budget. */
export interface MeasuredContext<T extends ToolSpec = ToolSpec> extends TokenMeasurement {
  model: Model;
  system: SystemPrompt & { size: number };
  /** All tools that are offered to the model. `engineTools` is the subset that the engine executes. */
  tools: ToolSpec[];
  engineTools: T[];
  /** The size of the system prompt and the tools. `size` also includes the messages. */
  fixedSize: number;
  size: number;
  overhead: Overhead;
  view: ContextView;
  budget: Budget;
}

export function getConfiguredWindow(model: Model, agent: Agent): number {
  return Math.min(model.window, agent.contextTokens ?? model.window);
}

const toolSizes = new WeakMap<ToolSpec, number>();

export function estimateToolTokens(tool: ToolSpec): number {
  const { name, description, parameters } = tool;
  const size = toolSizes.get(tool) ?? estimateTextTokens(JSON.stringify({ name, description, parameters }));
  toolSizes.set(tool, size);
  return size;
}
