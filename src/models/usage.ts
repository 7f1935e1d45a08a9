import { getPromptTokens, type Usage } from "../transcript/message.ts";
import type { Model, ModelRequest } from "./model.ts";

/** A token count above this multiple of the model's window is rejected. The configured window may be too low. */
const MAX_WINDOW_MULTIPLE = 10;
/** Bounds a cost that the provider reports itself, far above any list price. */
const MAX_USD_PER_TOKEN = 0.01;
const BYTES_PER_TOKEN = 4;
const ZERO_COUNTS = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
const ZERO_COST = { ...ZERO_COUNTS, total: 0 };

/** Returns `usage`, or zero usage (as for a provider that reports none) if a token count is invalid. */
export function sanitizeUsage(usage: Usage, model: Model, promptTokens = 0): Usage {
  const maxCount = MAX_WINDOW_MULTIPLE * Math.max(model.window, model.maxTokens, promptTokens);
  const isValidCount = (count: number): boolean => Number.isInteger(count) && count >= 0 && count <= maxCount;
  const { input, output, cacheRead, cacheWrite, cacheWrite1h = 0, reasoning = 0, cost } = usage;
  if (![input, output, cacheRead, cacheWrite, cacheWrite1h].every(isValidCount)) return priceUsage(ZERO_COUNTS, model);
  const totalTokens = getPromptTokens(usage) + output;
  const counts = { ...usage, totalTokens, ...(!isValidCount(reasoning) && { reasoning: 0 }) };
  const isPlausible = !cost.totalFromProvider || cost.total <= totalTokens * MAX_USD_PER_TOKEN;
  return isValidCost(cost) && isPlausible ? counts : priceUsage(counts, model);
}

/** Estimates the usage of a call that ended early. The counts in `reportedUsage` take precedence. */
export function estimateUsage(model: Model, request: ModelRequest, outputBytes: number, reportedUsage?: Usage): Usage {
  const promptUsage =
    reportedUsage && getPromptTokens(reportedUsage) > 0
      ? reportedUsage
      : { ...ZERO_COUNTS, input: Math.ceil(request.promptTokens) };
  const estimatedOutput = Math.min(request.maxTokens, Math.ceil(outputBytes / BYTES_PER_TOKEN));
  return priceUsage({ ...promptUsage, output: Math.max(reportedUsage?.output ?? 0, estimatedOutput) }, model);
}

function priceUsage(counts: Omit<Usage, "totalTokens" | "cost">, model: Model): Usage {
  const usage = { ...counts, totalTokens: 0, cost: { ...ZERO_COST } };
  usage.totalTokens = getPromptTokens(usage) + usage.output;
  const cost = model.calculateCost?.(usage);
  return { ...usage, cost: cost && isValidCost(cost) ? cost : { ...ZERO_COST } };
}

function isValidCost({ total }: Usage["cost"]): boolean {
  return Number.isFinite(total) && total >= 0;
}
