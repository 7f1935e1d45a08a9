import { formatCount } from "../platform/text.ts";
import { type Budget, type Overhead, sumOverhead } from "./budget.ts";

/** The share of the window above which the overhead is reported. */
const WARNING_SHARE = 0.5;

/** Lists the parts of `overhead`, largest first, such as `tool schemas 26k, system prompt 120`. */
export function formatOverhead({ tools, systemPrompt, pins }: Overhead): string {
  return Object.entries({ "tool schemas": tools, "system prompt": systemPrompt, pins })
    .filter(([, tokens]) => tokens > 0)
    .sort((a, b) => b[1] - a[1])
    .map(([name, tokens]) => `${name} ${formatCount(tokens)}`)
    .join(", ");
}

/** Returns undefined unless `overhead` exceeds `WARNING_SHARE` of the window. */
export function getOverheadWarning({ overhead, budget }: { overhead: Overhead; budget: Budget }): string | undefined {
  const tokens = sumOverhead(overhead);
  if (tokens <= budget.window * WARNING_SHARE) return undefined;
  const effect = budget.canSummarize ? "compactions are frequent" : "old messages leave the context without a summary";
  return (
    `${formatCount(tokens)} of the window's ${formatCount(budget.window)} tokens cannot be compacted ` +
    `(${formatOverhead(overhead)}), so ${effect}. Reduce them, or use a model with a larger window.`
  );
}
