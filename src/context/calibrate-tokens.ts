import type { Model } from "../models/model.ts";
import { type AssistantMessage, getPromptTokens } from "../transcript/message.ts";
import type { ContextItem, ContextView } from "./context-view.ts";
import { estimateMessageTokens } from "./estimate.ts";

export interface TokenMeasurement {
  /** The size of the next request, in the model's tokens. */
  tokens: number;
  /** The size of the next request from the calibrated estimate alone. */
  estimate: number;
  /** Model tokens per estimated token. */
  ratio: number;
  /** Whether `tokens` is based on a provider-reported count. */
  isReported: boolean;
}

/** The amount of recent context growth from which the ratio is computed, and the weight of the previous ratio. */
const SAMPLE_SIZE = 30_000;
const PRIOR_WEIGHT = 200;
const [MIN_RATIO, MAX_RATIO] = [0.2, 6];

/** The most recently calibrated ratio of each model. A new session uses it as its prior. */
const ratioByModel = new WeakMap<Model, number>();

/** The usage of the reply at `index`, which gives the token count of all preceding items. */
interface UsageReport {
  index: number;
  promptTokens: number;
  outputTokens: number;
  epoch: number;
}

/**
 * Returns the last provider-reported count plus an estimate of the later items. The estimate is calibrated with the
 * growth of the earlier counts of `model`. Those are stored in the transcript, so the calibration survives a restart.
 */
export function calibrateTokens(view: ContextView, fixedSize: number, model: Model): TokenMeasurement {
  const { items } = view;
  const reports = listUsageReports(view, model);
  const prefixSums = [0];
  for (const item of items) prefixSums.push((prefixSums.at(-1) ?? 0) + item.size);
  const sumSizes = (start: number, end = items.length): number => (prefixSums[end] ?? 0) - (prefixSums[start] ?? 0);
  let size = PRIOR_WEIGHT;
  let tokens = PRIOR_WEIGHT * (ratioByModel.get(model) ?? 1);
  for (let index = reports.length - 1; index >= 0 && size < SAMPLE_SIZE; index--) {
    const [previousReport, report] = [reports[index - 1], reports[index] as UsageReport];
    const isFirstRequest = !previousReport && report.epoch === 0 && items[0]?.entry.type !== "compaction";
    if (
      !isFirstRequest &&
      (previousReport?.epoch !== report.epoch || items.slice(previousReport.index, report.index).some(isTrimmed))
    )
      continue;
    // The token count of the reply is exact, so only the items after the reply are compared with their estimate.
    const reportedGrowth =
      report.promptTokens - (previousReport ? previousReport.promptTokens + previousReport.outputTokens : 0);
    const estimatedGrowth = previousReport
      ? sumSizes(previousReport.index + 1, report.index)
      : fixedSize + sumSizes(0, report.index);
    if (reportedGrowth < estimatedGrowth * MIN_RATIO || reportedGrowth > estimatedGrowth * MAX_RATIO + 100) continue;
    size += estimatedGrowth;
    tokens += reportedGrowth;
  }
  const ratio = Math.min(tokens / size, MAX_RATIO);
  if (size > PRIOR_WEIGHT) ratioByModel.set(model, ratio);
  const estimate = Math.ceil(ratio * (fixedSize + sumSizes(0)));
  const lastReport = reports.at(-1);
  const reportedTokens =
    lastReport?.epoch === view.epoch
      ? lastReport.promptTokens + lastReport.outputTokens + Math.ceil(ratio * sumSizes(lastReport.index + 1))
      : 0;
  const isReported = isCredible(reportedTokens, estimate / ratio);
  return { tokens: isReported ? reportedTokens : estimate, estimate, ratio, isReported };
}

/** A count far below the estimate is a placeholder, or belongs to a prompt that the server truncated. */
export function isCredible(reportedTokens: number, size: number): boolean {
  return reportedTokens >= size * MIN_RATIO;
}

export function getTokenRatio(model: Model): number {
  return ratioByModel.get(model) ?? 1;
}

/** The output tokens of `reply` that are part of the next prompt. Reasoning that was not returned is excluded. */
export function countReplayedTokens(reply: AssistantMessage, size = estimateMessageTokens(reply)): number {
  const { output, reasoning = 0 } = reply.usage;
  const hiddenTokens = reply.content.some(({ type }) => type === "thinking") ? 0 : reasoning;
  return Math.max(0, Math.min((output || 0) - hiddenTokens, Math.ceil(size * MAX_RATIO)));
}

export function listUsageReports({ items, epochByEntry }: ContextView, model: Model): UsageReport[] {
  const reports: UsageReport[] = [];
  items.forEach(({ entry, message, size }, index) => {
    if (message.role !== "assistant" || message.model !== model.id || message.provider !== model.provider) return;
    const promptTokens = getPromptTokens(message.usage);
    if (promptTokens > 0)
      reports.push({
        index,
        promptTokens,
        outputTokens: countReplayedTokens(message, size),
        epoch: epochByEntry.get(entry) ?? 0,
      });
  });
  return reports;
}

function isTrimmed(item: ContextItem): boolean {
  return item.trim !== undefined;
}
