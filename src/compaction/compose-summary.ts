import { type CompactionSettings, isSafeguard } from "../config/compaction-schema.ts";
import { escapeMarkers, escapeWrapperTags } from "../context/escape-markers.ts";
import { estimateTextTokens } from "../context/estimate.ts";
import { toExcerpt } from "../platform/text.ts";
import {
  type CompactionEntry,
  getEntryMetadata,
  joinSections,
  type Section,
  splitSections,
} from "../transcript/entry.ts";
import { getContentText } from "../transcript/message.ts";
import type { PreservationCandidates } from "./collect-candidates.ts";
import { buildDigest, truncateToTokens } from "./digest.ts";
import { type CompactionPlan, isTurnStart } from "./plan.ts";
import { selectPreservedContext } from "./preserved-context.ts";

export interface SummaryParts {
  plan: CompactionPlan;
  /** The summariser's output. If undefined, the result is a digest appended to the previous summary. */
  modelSummary: string | undefined;
  candidates: PreservationCandidates;
  /** Formatted for the prompt, like `notes`. */
  pins: string;
  notes: string;
}

export interface ComposedSummary {
  text: string;
  sections: Section[];
  preservedContext: PreservationCandidates;
  unsummarisedFrom?: string;
}

/** Transcripts of format 1 can have compactions whose summary the offline model wrote. Each starts with this line. */
const OFFLINE_SUMMARY_HEADING = "Quoted by the offline model, which cannot summarise:";
const MAX_QUOTE_LENGTH = 600;

/** Returns the summariser's output in `entry`, or the whole summary if another program wrote `entry`. */
export function getSummaryText(entry: CompactionEntry | undefined): string | undefined {
  return entry && getEntryMetadata(entry).sections ? getSectionText(entry, "summary") : entry?.summary || undefined;
}

/** Whether `entry` holds quotations by the offline model in place of a summary. */
export function hasOfflineSummary(entry: CompactionEntry | undefined): boolean {
  return getSummaryText(entry)?.startsWith(OFFLINE_SUMMARY_HEADING) ?? false;
}

/** Whether `entry` replaced messages that no summariser has read. */
export function hasUnsummarisedSpan(entry: CompactionEntry | undefined): boolean {
  return (
    entry !== undefined &&
    (getEntryMetadata(entry).compaction?.unsummarisedFrom !== undefined || hasOfflineSummary(entry))
  );
}

function getSectionText(entry: CompactionEntry | undefined, sectionName: Section["name"]): string | undefined {
  return (
    entry &&
    splitSections(entry.summary, getEntryMetadata(entry).sections ?? []).find(({ name }) => name === sectionName)?.text
  );
}

/** Builds the text of a compaction entry from the summary and the sections that are generated without a model. */
export function composeSummary(
  { plan, modelSummary, candidates, pins, notes }: SummaryParts,
  settings: CompactionSettings,
  tokenBudgets: { summary: number; preserved: number },
): ComposedSummary {
  const isDigest = modelSummary === undefined;
  // For a small span, the full budget would cancel out the reduction.
  const { text: preservedText, preservedContext } = selectPreservedContext(
    candidates,
    Math.min(tokenBudgets.preserved - estimateTextTokens(pins), plan.replacedTokens * 0.8),
  );
  const quotedTurns = isSafeguard(settings) && !isDigest && quoteTurns(plan, settings.recentTurnsPreserve);
  const summaryText = modelSummary ?? truncateToTokens(getSummaryText(plan.previous) ?? "", tokenBudgets.summary * 1.5);
  const joinedSections = joinSections([
    ["summary", escapeWrapperTags(escapeMarkers(summaryText))],
    ["digest", isDigest && buildDigest(plan, Math.min(tokenBudgets.summary / 2, plan.replacedTokens / 8))],
    [
      "recent turns",
      quotedTurns &&
        `## The last turns before the cut\n${escapeWrapperTags(truncateToTokens(quotedTurns, tokenBudgets.summary / 2))}`,
    ],
    ["hint", "(recall finds the original words of all that came before.)"],
    ["memory", notes],
    ["carried", preservedText],
    ["pins", pins],
    ["request", plan.isTurnSplit && quoteRequest(plan, tokenBudgets.summary / 2)],
  ]);
  const previousStartId = plan.previous && getEntryMetadata(plan.previous).compaction?.unsummarisedFrom;
  return {
    ...joinedSections,
    preservedContext,
    unsummarisedFrom: isDigest ? (previousStartId ?? plan.span[0]?.entry.id) : undefined,
  };
}

/** A long turn can be split repeatedly, in which case its request is copied from the previous compaction. */
function quoteRequest({ span, previous }: CompactionPlan, maxTokens: number): string | undefined {
  const request = span.findLast(isTurnStart);
  if (!request) return getSectionText(previous, "request");
  return `## The request that the next messages work on\n${escapeWrapperTags(truncateToTokens(getContentText(request.message.content), maxTokens))}`;
}

function quoteTurns({ span }: CompactionPlan, turnCount: number): string {
  const firstItem = turnCount > 0 ? span.filter(isTurnStart).slice(-turnCount)[0] : undefined;
  return (firstItem ? span.slice(span.indexOf(firstItem)) : [])
    .map(({ message }) => ({
      role: message.role,
      text: toExcerpt(getContentText(message.content), MAX_QUOTE_LENGTH),
    }))
    .filter(({ role, text }) => text && role !== "toolResult")
    .map(({ role, text }) => (role === "user" ? `User: ${text}` : `You: ${escapeMarkers(text)}`))
    .join("\n");
}
