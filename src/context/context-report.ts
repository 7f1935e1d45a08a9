import { sum } from "../platform/record.ts";
import { formatCount } from "../platform/text.ts";
import type { Snapshot } from "../sessions/session.ts";
import { getEntryMetadata, splitSections } from "../transcript/entry.ts";
import { getContentText, type Message } from "../transcript/message.ts";
import type { ContextItem } from "./context-view.ts";
import { estimateTextTokens } from "./estimate.ts";
import type { MeasuredContext } from "./measured-context.ts";
import { sanitizeMessagesForProvider } from "./sanitize-messages.ts";

/** The context of a session's next turn. The field names are part of the gateway protocol. */
export interface ContextReport {
  key: string;
  model: string;
  tokens: number;
  /** Whether `tokens` is based on a provider-reported count. `parts` are estimates, scaled to sum to `tokens`. */
  isReported: boolean;
  window: number;
  isFlushOn: boolean;
  flushAt: number;
  compactAt: number;
  parts: { name: string; tokens: number }[];
  /** The number of trimmed messages. */
  shortened: number;
  system: string;
  tools: string[];
  messages: Message[];
}

const PART_NAME_BY_ROLE = { user: "user messages", assistant: "replies", toolResult: "tool results" };

export function buildContextReport(session: Snapshot, context: MeasuredContext): ContextReport {
  const { model, tokens, isReported, budget, system, view, fixedSize } = context;
  const sizes = new Map([
    ["system prompt", system.size],
    ["tools", fixedSize - system.size],
  ]);
  for (const [name, size] of view.items.flatMap(getItemParts)) sizes.set(name, (sizes.get(name) ?? 0) + size);
  const scale = tokens / sum(sizes.values(), (size) => size);
  return {
    ...{ key: session.key, model: model.ref, tokens, isReported },
    ...{ window: budget.window, flushAt: budget.flushThreshold, compactAt: budget.threshold },
    isFlushOn: session.agent.compaction.memoryFlush.enabled,
    parts: Array.from(sizes, ([name, size]) => ({ name, tokens: Math.round(size * scale) })),
    shortened: view.items.filter((item) => item.trim).length,
    system: system.text,
    tools: context.tools.map((tool) => tool.name),
    messages: sanitizeMessagesForProvider(
      model,
      view.items.map((item) => item.message),
    ),
  };
}

function getItemParts({ entry, message, size }: ContextItem): [string, number][] {
  const { sections } = getEntryMetadata(entry);
  if (!sections) return [[entry.type === "compaction" ? "summary" : PART_NAME_BY_ROLE[message.role], size]];
  const fullText = entry.type === "compaction" ? entry.summary : getContentText(message.content);
  return splitSections(fullText, sections).map(({ name, text }) => [
    name === "hint" ? "summary" : name,
    estimateTextTokens(text),
  ]);
}

export function formatContextReport(report: Omit<ContextReport, "system" | "tools" | "messages">): string {
  const { model, tokens, isReported, window, parts, isFlushOn, flushAt, compactAt, shortened } = report;
  const flushLabel = isFlushOn ? `at ${formatCount(Math.max(0, flushAt))}` : "off";
  return [
    `Context: ${isReported ? "" : "~"}${formatCount(tokens)} of ${formatCount(window)} tokens for ${model}`,
    ...parts.map((part) => `  ${part.name}: ${formatCount(part.tokens)}`),
    `Memory flush ${flushLabel}, compaction at ${formatCount(compactAt)}.`,
    ...(shortened > 0 ? [`Messages sent in shortened form: ${shortened}.`] : []),
  ].join("\n");
}
