import { getOverheadWarning } from "../context/overhead-warning.ts";
import { formatCount } from "../platform/text.ts";
import { canSend } from "../sessions/send-policy.ts";
import type { Command } from "./command.ts";

export const statusCommand: Command = {
  names: ["status"],
  summary: "Show the session, its model and how full its context is",
  permission: "anyone",
  isImmediate: true,
  async run({ services, key, input }) {
    const { storage, config, queues } = services;
    const session = await services.sessionLoader.readSnapshot(key);
    const { row, agent } = session;
    const context = await services.measureContext(session);
    const { model, tokens, isReported, budget, system } = context;
    const overheadWarning = getOverheadWarning(context);
    const otherOpenItems = (await storage.listInbox(key)).filter(
      (item) => !item.outcome && item.input.runId !== input.runId,
    );
    const isRunning = queues.isRunning(key);
    const promptTokens = (row.inputTokens ?? 0) + (row.cacheRead ?? 0) + (row.cacheWrite ?? 0);
    const formatPercent = (part: number, total: number): string => `${Math.round((100 * part) / (total || 1))}%`;
    const lastModelRef = row.model && `${row.modelProvider}/${row.model}`;
    const lines = [
      `Session: ${key}${row.sessionId ? ` (${row.sessionId})` : ""}`,
      `Model: ${model.ref}${lastModelRef && lastModelRef !== model.ref ? ` (last answer: ${lastModelRef})` : ""}`,
      `Context: ${isReported ? "" : "~"}${formatCount(tokens)}/${formatCount(budget.window)} (${formatPercent(tokens, budget.window)})` +
        ` · Compacts at ${formatCount(budget.threshold)} · Compactions: ${row.compactionCount ?? 0}`,
      `Tokens: ${formatCount(promptTokens)} in / ${formatCount(row.outputTokens ?? 0)} out` +
        ` · Cache: ${formatPercent(row.cacheRead ?? 0, promptTokens)} hit · Cost: $${(row.estimatedCostUsd ?? 0).toFixed(4)}`,
      `Think: ${row.thinkingLevel ?? agent.thinkingDefault} · Verbose: ${row.verboseLevel ?? agent.verboseDefault}` +
        ` · Reasoning: ${row.reasoningLevel ?? "off"}` +
        ` · Send: ${canSend(config.session.sendPolicy, { key, row, address: input.address }) ? "on" : "off"}`,
      `Queue: ${input.queueMode} (${isRunning ? "running" : "idle"}, ${Math.max(0, otherOpenItems.length - Number(isRunning))} waiting)`,
      row.memoryFlushResult && `Last memory flush: ${row.memoryFlushResult}`,
      overheadWarning && `Warning: ${overheadWarning}`,
      system.truncatedFiles.length > 0 && `Cut to fit the window: ${system.truncatedFiles.join(", ")}`,
    ];
    return lines.filter(Boolean).join("\n");
  },
};
