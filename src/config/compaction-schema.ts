import { z } from "zod";
import { byteSizeSchema, defineDuration, defineEnum, defineInteger, defineSection } from "./values.ts";

const nonEmptyTextSchema = z.string().trim().min(1);
const ratioSchema = z.number().min(0).max(1);

// The budgets have no defaults here, because context/budget.ts derives them from the window.
export const compactionSchema = defineSection({
  enabled: z.boolean().default(true).describe("Compact by itself. `/compact` works either way."),
  mode: defineEnum(["default", "safeguard"])
    .default("default")
    .describe("`safeguard` checks the summary and quotes the last turns."),
  model: nonEmptyTextSchema
    .optional()
    .describe("The summariser, with no fallbacks. Unset: the session's model and its fallbacks."),
  provider: nonEmptyTextSchema.optional().describe("A plugin's summariser. It selects `safeguard`."),
  reserveTokens: defineInteger(0)
    .optional()
    .describe("Compact when less than this is left of the window. Unset: 16,384."),
  reserveTokensFloor: defineInteger(0).optional().describe("Raises a lower `reserveTokens`; 0 is off. Unset: 20,000."),
  keepRecentTokens: defineInteger(0).optional().describe("How much of the end stays word for word. Unset: 20,000."),
  maxHistoryShare: ratioSchema.optional().describe("The most of the window that the kept end may take."),
  recentTurnsPreserve: defineInteger(0, 12).default(3).describe("How many of the summarised turns `safeguard` quotes."),
  customInstructions: nonEmptyTextSchema.optional().describe("Added to every request for a summary."),
  identifierPolicy: defineEnum(["strict", "off", "custom"])
    .default("strict")
    .describe("What the summariser is told of ids."),
  identifierInstructions: nonEmptyTextSchema.optional().describe("The words for the `custom` policy."),
  qualityGuard: defineSection({
    enabled: z.boolean().optional().describe("Ask again for a summary that lacks parts. Unset: on in `safeguard`."),
    maxRetries: defineInteger(0, 3).default(1).describe("How often."),
  }).prefault({}),
  midTurnPrecheck: defineSection({
    enabled: z.boolean().default(true).describe("Check that the context fits after tool results too."),
  }).prefault({}),
  truncateAfterCompaction: z.boolean().default(false).describe("Go on in a new, short transcript after a compaction."),
  maxActiveTranscriptBytes: byteSizeSchema
    .optional()
    .describe("Compact at this file size. Needs `truncateAfterCompaction`."),
  notifyUser: z.boolean().default(false).describe("Send the notice of a compaction outside verbose mode too."),
  timeoutSeconds: defineDuration("s").prefault(900).describe("The deadline for one compaction; 0 is none."),
  memoryFlush: defineSection({
    enabled: z.boolean().default(true).describe("Have the model save notes before a compaction or a reset."),
    model: nonEmptyTextSchema.optional().describe("The model for that, with no fallbacks. Unset: the session's."),
    softThresholdTokens: defineInteger(0)
      .optional()
      .describe("How far below the compaction threshold it runs. Unset: 4,000."),
    forceFlushTranscriptBytes: byteSizeSchema
      .prefault("2mb")
      .describe("Also run when the live branch has this size; 0 is off."),
    prompt: nonEmptyTextSchema.optional().describe("Replaces the request."),
    systemPrompt: nonEmptyTextSchema.optional().describe("Replaces what is added to the system prompt."),
  }).prefault({}),
});

export const pruningSchema = defineSection({
  mode: defineEnum(["off", "cache-ttl"])
    .default("off")
    .describe("`cache-ttl` prunes when the provider's cache has run out."),
  ttl: defineDuration("m").prefault("5m").describe("How long that takes."),
  keepLastAssistants: defineInteger(0).default(3).describe("Nothing is pruned from this many replies back on."),
  softTrimRatio: ratioSchema.default(0.3).describe("Shorten old tool results above this share of the window."),
  hardClearRatio: ratioSchema.default(0.5).describe("Clear them above this share."),
  minPrunableToolChars: defineInteger(0).default(50_000).describe("Clear none unless they add up to this."),
  softTrim: defineSection({
    maxChars: defineInteger(0).default(4000).describe("Shorten results longer than this,"),
    headChars: defineInteger(0).default(1500).describe("to this much of their start"),
    tailChars: defineInteger(0).default(1500).describe("and this much of their end."),
  }).prefault({}),
  hardClear: defineSection({
    enabled: z.boolean().default(true).describe("Whether results are cleared at all."),
    placeholder: nonEmptyTextSchema
      .default("[Old tool result content cleared]")
      .describe("What stands in their place."),
  }).prefault({}),
  tools: defineSection({
    allow: z.array(z.string()).optional().describe("Prune only these tools' results. `*` is a wildcard."),
    deny: z.array(z.string()).default([]).describe("Never prune these."),
  }).prefault({}),
});

export type CompactionSettings = z.infer<typeof compactionSchema>;
export type PruningSettings = z.infer<typeof pruningSchema>;

export function isSafeguard({ mode, provider }: CompactionSettings): boolean {
  return mode === "safeguard" || provider !== undefined;
}
