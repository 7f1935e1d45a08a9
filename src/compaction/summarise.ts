import { computeMaxReplyTokens } from "../context/budget.ts";
import { getTokenRatio } from "../context/calibrate-tokens.ts";
import { estimateTextTokens } from "../context/estimate.ts";
import { ModelError } from "../models/call-model.ts";
import type { Model, ModelRequest } from "../models/model.ts";
import { isSilent } from "../sessions/silent-token.ts";
import { type AssistantMessage, getContentText } from "../transcript/message.ts";
import { takeChunk, truncatePassagesToBudget } from "./passages.ts";
import { buildSummaryPrompt, SUMMARISER_SYSTEM_PROMPT, type SummarySpec } from "./summary-prompt.ts";

export interface Summariser {
  model: Model;
  /** Returns the usable part of the model's context window. */
  getWindowTokens(): number;
  callModel(request: Omit<ModelRequest, "signal">): Promise<AssistantMessage>;
}

const MAX_CHUNKS = 32;
const MIN_CHUNK_TOKENS = 200;
/** Extra output budget for a reasoning model, whose reasoning counts against the output limit. */
const REASONING_TOKENS = 8000;

/**
 * Folds `passages` into one summary, in chunks that fit the summariser's window. Throws if a summary is empty or
 * truncated.
 */
export async function summarisePassages(
  summariser: Summariser,
  previousSummary: string | undefined,
  passages: readonly string[],
  requestedSpec: SummarySpec,
): Promise<string> {
  const { model } = summariser;
  const getUsableTokens = (): number => summariser.getWindowTokens() / getTokenRatio(model);
  const spec = {
    ...requestedSpec,
    targetTokens: Math.min(requestedSpec.targetTokens, Math.floor(getUsableTokens() / 6)),
  };
  // A summary written for a larger window may itself need summarising.
  const canReusePrevious =
    previousSummary !== undefined && passages.length > 0 && estimateTextTokens(previousSummary) < getUsableTokens() / 4;
  let summary = canReusePrevious ? previousSummary : undefined;
  let pendingPassages = truncatePassagesToBudget(
    previousSummary && !canReusePrevious ? [previousSummary, ...passages] : passages,
    (MAX_CHUNKS * getUsableTokens()) / 2,
  );
  let fillRatio = 0.85;
  while (pendingPassages.length > 0) {
    const overheadTokens =
      estimateTextTokens(SUMMARISER_SYSTEM_PROMPT + buildSummaryPrompt(spec, summary, "")) + spec.targetTokens * 1.5;
    const maxChunkTokens = Math.max(MIN_CHUNK_TOKENS, (getUsableTokens() - overheadTokens) * fillRatio);
    const split = takeChunk(pendingPassages, maxChunkTokens);
    try {
      summary = await summariseChunk(summariser, spec, summary, split.chunk);
      pendingPassages = split.remainder;
    } catch (error) {
      const isTooLarge =
        error instanceof ModelError && ["overflow", "bytes", "over_rate_cap"].includes(error.failure.class);
      const chunkTokens = estimateTextTokens(split.chunk);
      if (!isTooLarge || chunkTokens <= MIN_CHUNK_TOKENS) throw error;
      fillRatio *= Math.min(1, chunkTokens / maxChunkTokens) / 2;
    }
  }
  return summary ?? "";
}

async function summariseChunk(
  { model, callModel }: Summariser,
  spec: SummarySpec,
  previousSummary: string | undefined,
  chunk: string,
): Promise<string> {
  const tokenRatio = getTokenRatio(model);
  const maxOutputTokens = Math.ceil(spec.targetTokens * tokenRatio * 2) + (model.reasoning ? REASONING_TOKENS : 0);
  // A summary that reaches the output limit is retried once with half the target length.
  for (const targetTokens of [spec.targetTokens, spec.targetTokens / 2]) {
    const content = buildSummaryPrompt({ ...spec, targetTokens }, previousSummary, chunk);
    const promptTokens = Math.ceil(estimateTextTokens(SUMMARISER_SYSTEM_PROMPT + content) * tokenRatio);
    const reply = await callModel({
      purpose: "summary",
      system: SUMMARISER_SYSTEM_PROMPT,
      messages: [{ role: "user", content, timestamp: 0 }],
      tools: [],
      promptTokens,
      maxTokens: Math.min(maxOutputTokens, computeMaxReplyTokens(model, promptTokens)),
    });
    if (reply.stopReason === "length") continue;
    const text = getContentText(reply.content).trim();
    if (!hasSummaryContent(text)) throw new Error(`${model.ref} gave an empty summary.`);
    return text;
  }
  throw new Error(`${model.ref} was cut off at its output limit.`);
}

/** Returns false for the silent token and for a summary that has only headings. */
export function hasSummaryContent(summary: string): boolean {
  return !isSilent(summary) && /[\p{L}\p{N}]/u.test(summary.replace(/^#{1,6} .{0,40}$/gm, ""));
}
