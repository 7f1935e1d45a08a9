import { computeMedian } from "../bench/metrics.ts";
import { formatTable } from "../src/cli/terminal/table.ts";
import { calibrateTokens } from "../src/context/calibrate-tokens.ts";
import { buildContextView } from "../src/context/context-view.ts";
import { sum } from "../src/platform/record.ts";
import { scriptedModel } from "../src/testing/scripted-model.ts";
import { toEntry } from "../src/transcript/line.ts";
import { selectLiveBranch } from "../src/transcript/live-branch.ts";
import { getContentText, getPromptTokens, isIncompleteReply } from "../src/transcript/message.ts";
import { loadCodingSession } from "./data.ts";

/** Estimates each call's prompt tokens from the preceding entries, and compares the growth with reported usage. */
export function evaluateTokenEstimates(): void {
  const entries = loadCodingSession().flatMap((line, position) => toEntry(line, position) ?? []);
  const model = scriptedModel(() => "", { provider: "anthropic", id: "claude-opus-4-5" });
  const errors = { Tidemark: [] as number[], "Four characters a token": [] as number[] };
  for (const [index, entry] of entries.entries()) {
    if (entry.type !== "message" || entry.message.role !== "assistant" || isIncompleteReply(entry.message)) continue;
    const view = buildContextView(selectLiveBranch(entries.slice(0, index)), "UTC");
    const { tokens, isReported } = calibrateTokens(view, 0, model);
    const lastReplyIndex = view.items.findLastIndex(({ message }) => message.role === "assistant");
    const lastReply = view.items[lastReplyIndex]?.message;
    if (!isReported || lastReply?.role !== "assistant") continue;
    const previousTokens = getPromptTokens(lastReply.usage) + lastReply.usage.output;
    const addedTokens = getPromptTokens(entry.message.usage) - previousTokens;
    if (addedTokens <= 1000) continue;
    errors.Tidemark.push((tokens - previousTokens) / addedTokens - 1);
    errors["Four characters a token"].push(
      sum(view.items.slice(lastReplyIndex + 1), ({ message }) => getContentText(message.content).length) /
        4 /
        addedTokens -
        1,
    );
  }
  const formatPercent = (ratio: number): string => `${(100 * ratio).toFixed(1)}%`;
  const rows = Object.entries(errors).map(([name, values]) => [
    name,
    String(values.length),
    formatPercent(computeMedian(values)),
    formatPercent(computeMedian(values.map(Math.abs))),
  ]);
  console.log(
    formatTable([["Growth of over 1,000 tokens", "Calls", "Median error", "Median absolute error"], ...rows]),
  );
}
