import type { TurnWriter } from "../compaction/background/commit-compaction.ts";
import type { CompactionScheduler } from "../compaction/background/compaction-scheduler.ts";
import type { ContextBuilder } from "../context/context-builder.ts";
import type { MeasuredContext } from "../context/measured-context.ts";
import { formatOverhead } from "../context/overhead-warning.ts";
import { planBlockRemoval, planTruncation } from "../context/plan-truncation.ts";
import { createTrimEntry, type Trims } from "../context/trim.ts";
import { ModelError } from "../models/call-model.ts";
import type { Failure } from "../models/failure.ts";
import { learnWindow } from "../models/learn-window.ts";
import type { Model } from "../models/model.ts";
import { recordTokenRateLimit } from "../models/token-rate-limit.ts";
import type { Clock } from "../platform/clock.ts";
import type { Log } from "../platform/log.ts";
import { formatCount } from "../platform/text.ts";
import type { Tool } from "../tools/tool.ts";

export interface ContextFitterDependencies {
  contextBuilder: ContextBuilder<Tool>;
  compactions: Pick<CompactionScheduler, "commitIfReady" | "forceCompaction" | "scheduleIfDue">;
  clock: Clock;
  log: Log;
}

/** No message is truncated below this size, which still shows its start and end. */
const MIN_TRUNCATED_SIZE = 120;

/** Shrinks a context: before a request to fit the window, and after one that the provider rejected. */
export class ContextFitter {
  readonly #dependencies: ContextFitterDependencies;

  constructor(dependencies: ContextFitterDependencies) {
    this.#dependencies = dependencies;
  }

  /**
   * Makes the next request fit the window of `model`, and `maxSize`. In order of cost: truncates oversized tool
   * results, compacts, truncates any message. Each iteration shrinks the request, so the loop terminates.
   */
  async fitContext(
    writer: TurnWriter,
    model: Model,
    maxSize = Number.POSITIVE_INFINITY,
  ): Promise<MeasuredContext<Tool>> {
    const { contextBuilder, compactions } = this.#dependencies;
    const { session } = writer;
    for (let hasCompacted = false; ;) {
      await compactions.commitIfReady(session, writer);
      const context = await contextBuilder.measure(session.snapshot, model);
      const getExcessSize = (tokens: number): number =>
        Math.max((tokens - context.budget.limit) / context.ratio, context.size - maxSize);
      if (getExcessSize(context.tokens) <= 0) return context;
      // Compaction cannot help, so the history is left intact for a model with a larger window.
      if (context.overhead.tools + context.overhead.systemPrompt >= context.budget.window)
        throw createOverflowError(context, describeFullPrompt(context));

      let trims = truncateOversizedItems(context, getExcessSize(context.tokens));
      if (!trims && !session.snapshot.agent.compaction.enabled)
        throw createOverflowError(context, COMPACTION_DISABLED_MESSAGE);
      if (!trims) {
        const availableSize = context.size - getExcessSize(context.tokens) - context.fixedSize;
        // A second iteration means that the kept tail was too large, so only unanswered messages are kept.
        const keepSize = hasCompacted
          ? 0
          : Math.min(context.budget.keepRecent / context.ratio, Math.max(0, availableSize / 2));
        const reason = Number.isFinite(maxSize) ? "overflow-retry" : "auto-threshold";
        const wasCompacted = await compactions.forceCompaction(writer, context, { keepTokens: keepSize, reason });
        if (wasCompacted || !hasCompacted) {
          hasCompacted = true;
          continue;
        }
        trims = truncateAnyItems(context, getExcessSize(context.estimate));
      }
      if (trims) await writer.commit({ entries: [createTrimEntry(trims)] });
      // Nothing more can be removed. If the local estimate fits, the request is sent and the provider decides.
      else if (context.estimate < context.budget.window) return { ...context, tokens: context.estimate };
      else throw createOverflowError(context, describeFullPrompt(context));
    }
  }

  /** Changes the request so that `failure` should not recur. Returns undefined if no change can help. */
  async repairRequest(
    writer: TurnWriter,
    context: MeasuredContext,
    failure: Failure,
    hasFallback: boolean,
  ): Promise<MeasuredContext<Tool> | undefined> {
    const { model, view } = context;
    const dropBlocks = async (
      type: "image" | "thinking",
      items = view.items,
    ): Promise<MeasuredContext<Tool> | undefined> => {
      const trims = planBlockRemoval(items, type);
      if (trims) await writer.commit({ entries: [createTrimEntry(trims)] });
      return trims && this.fitContext(writer, model);
    };
    // The newest image is usually the subject of the question, so it is dropped last.
    const dropImages = async (): Promise<MeasuredContext<Tool> | undefined> =>
      (await dropBlocks("image", view.items.slice(0, -1))) ?? dropBlocks("image");
    switch (failure.class) {
      case "overflow":
        learnWindow(model, failure, context.tokens);
        return this.#shrinkContext(writer, context, failure);
      case "over_rate_cap":
        return this.#fitRateLimit(writer, context, failure, hasFallback);
      case "bytes":
        return (await dropImages()) ?? this.#shrinkContext(writer, context, failure);
      case "media":
        return dropImages();
      case "history":
        return dropBlocks("thinking");
      case "no_tools":
        return context.engineTools.length > 0 ? this.fitContext(writer, model) : undefined;
      default:
        return undefined;
    }
  }

  /** Records the token rate limit for later turns. If `hasFallback`, the fallback model gets this turn unchanged. */
  async #fitRateLimit(
    writer: TurnWriter,
    context: MeasuredContext,
    { limit = 0 }: Failure,
    hasFallback: boolean,
  ): Promise<MeasuredContext<Tool> | undefined> {
    const { session } = writer;
    const { model } = context;
    if (!session.snapshot.agent.compaction.enabled) return undefined;
    const window = recordTokenRateLimit(this.#dependencies, session.snapshot, model, limit);
    if (window === undefined || hasFallback) return undefined;
    const { budget, fixedSize, ratio } = await this.#dependencies.contextBuilder.measure(session.snapshot, model);
    if (budget.window < context.budget.window && context.tokens > budget.limit) return this.fitContext(writer, model);
    return fixedSize * ratio < window
      ? this.#shrinkContext(writer, context, { limit: window, promptTokens: context.tokens })
      : undefined;
  }

  /** The provider's error disproves the token count, so the next request is limited to a fraction of `size`. */
  #shrinkContext(
    writer: TurnWriter,
    { model, size }: MeasuredContext,
    { limit, promptTokens }: Partial<Failure>,
  ): Promise<MeasuredContext<Tool>> {
    const fraction = limit && promptTokens ? (limit * 0.85) / promptTokens : 0.7;
    return this.fitContext(writer, model, Math.floor(size * Math.min(fraction, 0.9)));
  }
}

function truncateOversizedItems(
  { view, budget, ratio, size, fixedSize }: MeasuredContext,
  minReduction: number,
): Trims | undefined {
  const availableSize = size - minReduction - fixedSize;
  return planTruncation(view.items, {
    minSavings: minReduction,
    targetSavings: minReduction + (budget.limit - budget.threshold) / ratio,
    minSize: Math.max(MIN_TRUNCATED_SIZE, availableSize / 8),
    // Also truncates a message that could not fit after any compaction, which preserves the history around it.
    canTruncate: (item) => item.message.role === "toolResult" || item.size > availableSize * 0.8,
  });
}

function truncateAnyItems({ view }: MeasuredContext, targetReduction: number): Trims | undefined {
  return targetReduction > 0
    ? planTruncation(view.items, {
        minSavings: 1,
        targetSavings: targetReduction,
        minSize: MIN_TRUNCATED_SIZE,
        canTruncate: () => true,
      })
    : undefined;
}

const COMPACTION_DISABLED_MESSAGE = "Compaction is turned off: send /compact or /new, or set compaction.enabled.";

function describeFullPrompt({ overhead }: MeasuredContext): string {
  return `The instructions and tools alone fill it (${formatOverhead(overhead)}): shorten them, or choose a model with a larger window.`;
}

function createOverflowError({ model, tokens, budget }: MeasuredContext, advice: string): ModelError {
  const message = `${formatCount(tokens)} tokens do not fit the window of ${formatCount(budget.window)}. ${advice}`;
  return new ModelError(model, { class: "overflow", message });
}
