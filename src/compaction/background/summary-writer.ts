import type { ContextBuilder } from "../../context/context-builder.ts";
import type { ContextItem } from "../../context/context-view.ts";
import { loadImages } from "../../context/images.ts";
import type { ModelClient } from "../../models/model-client.ts";
import { OFFLINE_MODEL_REF } from "../../models/providers/offline-model.ts";
import { describeError } from "../../platform/error.ts";
import type { Log } from "../../platform/log.ts";
import { sum } from "../../platform/record.ts";
import type { Snapshot } from "../../sessions/session.ts";
import type { HistoryStore } from "../../storage/storage.ts";
import { type CompactionReason, getEntryMetadata } from "../../transcript/entry.ts";
import type { Usage } from "../../transcript/message.ts";
import { formatPassages } from "../passages.ts";
import type { CompactionPlan } from "../plan.ts";
import type { BeforeCompactEvent, BeforeCompactResult, Plugins } from "../plugins.ts";
import { withQualityGuard } from "../quality-guard.ts";
import { hasSummaryContent, type Summariser, summarisePassages } from "../summarise.ts";
import { buildSummarySpec } from "../summary-prompt.ts";
import { readUnsummarisedSpan } from "./unsummarised-span.ts";

export interface SummaryWriterDependencies {
  plugins: Plugins;
  storage: HistoryStore;
  log: Log;
  modelClient: ModelClient;
  contextBuilder: ContextBuilder;
}

interface SummaryTask {
  session: Snapshot;
  plan: CompactionPlan;
  reason: CompactionReason;
  targetTokens: number;
  instructions?: string;
  signal: AbortSignal;
  priorityBoost: AbortSignal;
  /** Receives the usage of each model call. */
  usages: Usage[];
}

const BRANCH_SUMMARY_TIMEOUT_MS = 30_000;
const MAX_BRANCH_SUMMARY_TOKENS = 400;

/** Writes the summary of a compaction or of an abandoned branch. */
export class SummaryWriter {
  readonly #dependencies: SummaryWriterDependencies;

  constructor(dependencies: SummaryWriterDependencies) {
    this.#dependencies = dependencies;
  }

  /**
   * Summarises the plan's span and any span that an earlier digest replaced. Tries hooks, then a plugin's provider,
   * then the model. Returns undefined for the offline model, so that the compaction becomes a digest.
   */
  async summarisePlan(task: SummaryTask): Promise<string | undefined> {
    const { plugins, storage, modelClient } = this.#dependencies;
    const { session, plan, reason, signal } = task;
    const { model, provider } = session.agent.compaction;
    const hasPlugin = plugins.hooks.length > 0 || provider !== undefined;
    // Returns before reading the unsummarised span, which grows with every digest.
    if (!hasPlugin && modelClient.getBackgroundChain(session, model)[0] === OFFLINE_MODEL_REF) return undefined;
    const { items: earlierItems, previousSummary } = await readUnsummarisedSpan(storage, session, plan.previous);
    // Notes and pins are read again at the commit, so earlier injections are not summarised.
    const items = [...earlierItems, ...plan.span].filter(({ entry }) => !getEntryMetadata(entry).briefed);
    const messages = items.map((item) => item.message);
    const event = {
      ...{ sessionKey: session.key, reason, signal, previousSummary },
      customInstructions: task.instructions,
      // The built-in summariser reads no image data.
      messages: hasPlugin ? await loadImages(messages, session.agent.imageMaxDimensionPx) : messages,
    };
    const { cancel, summary, customInstructions: instructions } = await runHooks(this.#dependencies, event);
    if (cancel) throw new Error("A plugin cancelled the compaction.");
    if (typeof summary === "string" && hasSummaryContent(summary)) return summary;
    const updatedTask = { ...task, instructions };
    return (
      (await callProvider(this.#dependencies, updatedTask, event)) ??
      summariseItems(this.#dependencies, updatedTask, items, event.previousSummary)
    );
  }

  /** Undefined if `items` is empty or the summariser fails, which must not prevent a move in the tree. */
  async summariseBranch(session: Snapshot, items: readonly ContextItem[]): Promise<string | undefined> {
    const { log, contextBuilder } = this.#dependencies;
    if (items.length === 0) return undefined;
    try {
      const { budget, ratio } = await contextBuilder.measure(session);
      const itemTokens = sum(items, (item) => item.size);
      const targetTokens = Math.min(MAX_BRANCH_SUMMARY_TOKENS, budget.summary / ratio, itemTokens);
      const signal = AbortSignal.timeout(BRANCH_SUMMARY_TIMEOUT_MS);
      return await summariseItems(
        this.#dependencies,
        { session, targetTokens, signal, priorityBoost: AbortSignal.abort(), usages: [] },
        items,
      );
    } catch (error) {
      log.warn({ key: session.key }, `Summarising the abandoned branch failed: ${describeError(error)}`);
      return undefined;
    }
  }
}

async function runHooks(
  { plugins, log }: SummaryWriterDependencies,
  event: BeforeCompactEvent,
): Promise<BeforeCompactResult> {
  let result: BeforeCompactResult = { customInstructions: event.customInstructions };
  for (const hook of plugins.hooks) {
    try {
      const { customInstructions } = result;
      const hookResult = await hook({ ...event, customInstructions, messages: structuredClone(event.messages) });
      result = { ...result, ...hookResult };
      if (result.cancel) break;
    } catch (error) {
      event.signal.throwIfAborted();
      log.warn({ key: event.sessionKey }, `A session_before_compact hook failed: ${describeError(error)}`);
    }
  }
  return result;
}

async function callProvider(
  { plugins, log }: SummaryWriterDependencies,
  task: SummaryTask,
  event: BeforeCompactEvent,
): Promise<string | undefined> {
  const { session, signal, targetTokens, plan } = task;
  const { provider: id, identifierPolicy, identifierInstructions, customInstructions } = session.agent.compaction;
  if (id === undefined) return undefined;
  let failureReason = "empty summary";
  try {
    const summary = await plugins.providers.get(id)?.summarize({
      // Cloned because the running conversation shares these objects.
      messages: structuredClone(event.messages),
      previousSummary: event.previousSummary,
      customInstructions: [customInstructions, task.instructions].filter(Boolean).join("\n\n") || undefined,
      compressionRatio: Math.min(1, targetTokens / plan.replacedTokens),
      summarizationInstructions: { identifierPolicy, identifierInstructions },
      signal,
    });
    if (typeof summary === "string" && hasSummaryContent(summary)) return summary.trim();
  } catch (error) {
    if (signal.aborted || (error instanceof Error && ["AbortError", "TimeoutError"].includes(error.name))) throw error;
    failureReason = describeError(error);
  }
  log.warn(
    { key: session.key },
    `The compaction provider ${id} failed (${failureReason}). Falling back to the built-in summariser.`,
  );
  return undefined;
}

/** The built-in summariser. Undefined if the chain of models reaches the offline model. */
function summariseItems(
  { modelClient, contextBuilder }: SummaryWriterDependencies,
  task: Omit<SummaryTask, "plan" | "reason">,
  items: readonly ContextItem[],
  previousSummary?: string,
): Promise<string | undefined> {
  const { session, signal, priorityBoost, usages } = task;
  const settings = session.agent.compaction;
  const passages = formatPassages(items);
  const chain = modelClient.getBackgroundChain(session, settings.model);
  return modelClient.runWithFallbacks(
    chain,
    { session, purpose: "summary", signal, priorityBoost },
    async ({ model, call }) => {
      if (model.ref === OFFLINE_MODEL_REF) return undefined;
      await model.prepare?.();
      const summariser: Summariser = {
        model,
        getWindowTokens: () => contextBuilder.getWindow(session, model),
        async callModel(request) {
          const reply = await call(request);
          usages.push(reply.usage);
          return reply;
        },
      };
      return withQualityGuard(settings, buildSummarySpec(settings, task.targetTokens, task.instructions), (spec) =>
        summarisePassages(summariser, previousSummary, passages, spec),
      );
    },
  );
}
