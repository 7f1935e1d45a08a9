import { formatCount, pluralize } from "../platform/text.ts";

export function formatAmount(
  amount: Record<"calls" | "inputTokens" | "outputTokens" | "costUsd" | "unpricedCalls", number>,
): string {
  const { calls, inputTokens, outputTokens, costUsd, unpricedCalls } = amount;
  const knownCost = `$${costUsd.toFixed(costUsd > 0 && costUsd < 1 ? 4 : 2)}`;
  const costText =
    unpricedCalls === 0
      ? knownCost
      : unpricedCalls === calls
        ? "price unknown"
        : `${knownCost} and ${pluralize(unpricedCalls, "call")} without a price`;
  return `${costText} (${pluralize(calls, "call")}, ${formatCount(inputTokens)} in / ${formatCount(outputTokens)} out)`;
}
