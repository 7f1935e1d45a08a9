import type { Agent } from "../config/config.ts";
import type { Catalog } from "../models/catalog.ts";
import type { Model, ToolSpec } from "../models/model.ts";
import type { RequestBody } from "../models/model-client.ts";
import { resolveModelRef } from "../models/model-selection.ts";
import { getRateLimitedWindow } from "../models/token-rate-limit.ts";
import type { Clock } from "../platform/clock.ts";
import type { Log } from "../platform/log.ts";
import { sum } from "../platform/record.ts";
import { isPrivateAudience } from "../sessions/audience.ts";
import { getClientPolicy } from "../sessions/input-policy.ts";
import type { Snapshot } from "../sessions/session.ts";
import { type InstructionFile, SHARED_INSTRUCTION_FILES, type WorkspaceStore } from "../storage/storage.ts";
import { type Entry, getEntryMetadata } from "../transcript/entry.ts";
import { computeBudget, computeMaxReplyTokens } from "./budget.ts";
import { calibrateTokens, getTokenRatio } from "./calibrate-tokens.ts";
import { buildContextView } from "./context-view.ts";
import { estimateTextTokens } from "./estimate.ts";
import { fitImages } from "./images.ts";
import { estimateToolTokens, getConfiguredWindow, type MeasuredContext } from "./measured-context.ts";
import { sanitizeMessagesForProvider } from "./sanitize-messages.ts";
import { buildSystemPrompt, type Instruction } from "./system-prompt.ts";

interface ContextBuilderDependencies<T extends ToolSpec> {
  catalog: Catalog;
  storage: WorkspaceStore;
  clock: Clock;
  log: Log;
  /** The tools that the engine offers to the model of `session`, and runs itself. */
  selectTools(session: Snapshot): Promise<T[]>;
}

/** Measures the context of a session and builds model requests. It never writes to a session. */
export class ContextBuilder<T extends ToolSpec = ToolSpec> {
  readonly #dependencies: ContextBuilderDependencies<T>;
  readonly #promptCache = new WeakMap<
    Agent,
    Map<string, { files: Instruction[]; prompt: MeasuredContext["system"] }>
  >();

  constructor(dependencies: ContextBuilderDependencies<T>) {
    this.#dependencies = dependencies;
  }

  async getModel(session: Snapshot): Promise<Model> {
    const { catalog } = this.#dependencies;
    return session.requestOptions?.externalLoop?.model ?? catalog.get(resolveModelRef({ catalog }, session));
  }

  /** The model's window, limited by `contextTokens` and by the account's token rate limit. */
  getWindow(session: Snapshot, model: Model, fixedTokens = 0): number {
    return Math.min(
      getConfiguredWindow(model, session.agent),
      getRateLimitedWindow(this.#dependencies.clock, session, model, fixedTokens),
    );
  }

  async measure(session: Snapshot, selectedModel?: Model): Promise<MeasuredContext<T>> {
    const { agent, entries, requestOptions } = session;
    const model = selectedModel ?? (await this.getModel(session));
    await model.prepare?.();
    const engineTools = model.hasTools ? await this.#dependencies.selectTools(session) : [];
    const tools = requestOptions?.tools ? [...engineTools, ...requestOptions.tools] : engineTools;
    const toolsSize = sum(tools, estimateToolTokens);
    const callerPromptSize = estimateTextTokens(requestOptions?.system ?? "");
    const window = this.getWindow(session, model, (toolsSize + callerPromptSize) * getTokenRatio(model));
    const agentPrompt = getClientPolicy(session).runsAgent
      ? await this.#getSystemPrompt(session, model, window)
      : EMPTY_PROMPT;
    const system = appendCallerPrompt(agentPrompt, requestOptions?.system, callerPromptSize);
    const fixedSize = system.size + toolsSize;
    const view = buildContextView(entries, agent.userTimezone);
    const measurement = calibrateTokens(view, fixedSize, model);
    const toTokens = (size: number): number => Math.ceil(size * measurement.ratio);
    const overhead = {
      tools: toTokens(toolsSize),
      systemPrompt: toTokens(system.size),
      pins: toTokens(measurePins(entries)),
    };
    const budget = computeBudget({ window, maxTokens: model.maxTokens }, agent.compaction, overhead);
    const size = fixedSize + sum(view.items, (item) => item.size);
    return { ...measurement, model, system, tools, engineTools, overhead, fixedSize, size, view, budget };
  }

  /** Applies the image limits and the provider's message rules to `draft`, and sets the output limit. */
  async buildRequest(
    { agent, row }: Snapshot,
    model: Model,
    draft: Omit<RequestBody, "maxTokens">,
  ): Promise<RequestBody> {
    return {
      sessionId: row.sessionId,
      ...draft,
      messages: sanitizeMessagesForProvider(model, await fitImages(draft.messages, agent.imageMaxDimensionPx)),
      maxTokens: Math.min(
        computeMaxReplyTokens(model, draft.promptTokens),
        draft.sampling?.max_tokens ?? model.maxTokens,
      ),
    };
  }

  /** Cached until an instruction file changes. */
  async #getSystemPrompt(
    { agent, audience }: Snapshot,
    model: Model,
    usableWindow: number,
  ): Promise<MeasuredContext["system"]> {
    const { storage, log } = this.#dependencies;
    const names: InstructionFile[] =
      audience === "owner" ? [...SHARED_INSTRUCTION_FILES, "USER.md"] : [...SHARED_INSTRUCTION_FILES];
    const files: Instruction[] = [];
    for (const name of names) files.push({ name, text: (await storage.readInstructions(agent.id, name)) ?? "" });
    // The ratio is rounded down to a power of two, because each change of the truncation invalidates the prompt cache.
    const window = usableWindow / 2 ** Math.max(0, Math.floor(Math.log2(getTokenRatio(model))));
    const cacheKey = `${names.length} ${isPrivateAudience(audience)} ${window}`;
    const agentCache = this.#promptCache.getOrInsertComputed(agent, () => new Map());
    const cacheEntry = agentCache.get(cacheKey);
    if (cacheEntry?.files.every((file, index) => file.text === files[index]?.text)) return cacheEntry.prompt;
    const builtPrompt = buildSystemPrompt(audience, files, window);
    const prompt = { ...builtPrompt, size: estimateTextTokens(builtPrompt.text) };
    agentCache.set(cacheKey, { files, prompt });
    if (builtPrompt.truncatedFiles.length > 0) {
      log.warn(
        { agent: agent.id },
        `Truncated ${builtPrompt.truncatedFiles.join(" and ")} to fit the window of ${model.ref}.`,
      );
    }
    return prompt;
  }
}

/** The size of the most recently injected pins. Every compaction repeats them. */
function measurePins(entries: readonly Entry[]): number {
  const latestInjection = entries.findLast((entry) => getEntryMetadata(entry).briefed);
  return sum((latestInjection && getEntryMetadata(latestInjection).briefed?.pins) ?? [], estimateTextTokens);
}

const EMPTY_PROMPT: MeasuredContext["system"] = { text: "", truncatedFiles: [], size: 0 };

function appendCallerPrompt(
  prompt: MeasuredContext["system"],
  text: string | undefined,
  size: number,
): MeasuredContext["system"] {
  if (!text) return prompt;
  return { ...prompt, text: prompt.text ? `${prompt.text}\n\n${text}` : text, size: prompt.size + size };
}
