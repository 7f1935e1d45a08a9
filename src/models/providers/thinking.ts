import type { Api, Model as PiSpec } from "@earendil-works/pi-ai";
import { THINKING_LEVELS, type ThinkingLevel } from "../../config/choices.ts";
import type { Sampling } from "../../transcript/setup.ts";

/** Anthropic requires `1024 <= budget_tokens < max_tokens`, and pi-ai reserves another 1,024 tokens for the answer. */
const MIN_MAX_TOKENS_FOR_THINKING_BUDGET = 2048;
/** Later Claude models reject `temperature`, `top_p` and `top_k`. */
const LAST_CLAUDE_VERSION_WITH_SAMPLING = 4.6;
const FIRST_CLAUDE_VERSION_WITH_ADAPTIVE_THINKING = 4.6;
const MIN_CLAUDE_TOP_P_WITH_THINKING = 0.95;
const MAX_CLAUDE_TEMPERATURE = 1;
const MAX_MISTRAL_TEMPERATURE = 1.5;

/**
 * Returns the level to send in a request whose output limit is `spec.maxTokens`. For a model that always reasons, "off"
 * maps to its lowest level: without a level, pi-ai sends "high" to Claude, and OpenAI uses its default.
 */
export function resolveThinkingLevel(
  spec: PiSpec<Api>,
  requestedLevel: ThinkingLevel,
): Exclude<ThinkingLevel, "off"> | undefined {
  if (usesThinkingBudget(spec) && spec.maxTokens < MIN_MAX_TOKENS_FOR_THINKING_BUDGET) return undefined;
  const level =
    requestedLevel === "off"
      ? THINKING_LEVELS.find((candidate) => spec.thinkingLevelMap?.[candidate] !== null)
      : requestedLevel;
  return level === "off" ? undefined : level;
}

function usesThinkingBudget({ api, id, compat }: PiSpec<Api>): boolean {
  if (api === "anthropic-messages") return Object(compat).forceAdaptiveThinking !== true;
  const version = api === "bedrock-converse-stream" ? parseClaudeVersion(id) : undefined;
  return version !== undefined && version < FIRST_CLAUDE_VERSION_WITH_ADAPTIVE_THINKING;
}

/** Parses any provider's id of a Claude model. An alias such as `claude-opus-latest` counts as the newest version. */
function parseClaudeVersion(id: string): number | undefined {
  const match = /(?:^|[/.])claude-(?=\d|opus|sonnet|haiku|fable|mythos)(?:[a-z]+-)?(\d(?:[.-]\d(?!\d))?)?/.exec(id);
  return match ? Number(match[1]?.replace("-", ".") ?? Number.POSITIVE_INFINITY) : undefined;
}

/** Removes or clamps the values that the model would reject. Chat clients send the same sampling to every model. */
export function sanitizeSampling(spec: PiSpec<Api>, hasThinkingLevel: boolean, sampling: Sampling): Sampling {
  const isThinking = hasThinkingLevel && spec.reasoning;
  const claudeVersion = parseClaudeVersion(spec.id);
  const { temperature, top_p, top_k, ...otherOptions } = sampling;
  if (Object(spec.compat).supportsTemperature === false || (claudeVersion ?? 0) > LAST_CLAUDE_VERSION_WITH_SAMPLING)
    return otherOptions;
  if (claudeVersion !== undefined || spec.api === "anthropic-messages") {
    if (isThinking) return (top_p ?? 0) >= MIN_CLAUDE_TOP_P_WITH_THINKING ? { ...otherOptions, top_p } : otherOptions;
    // Anthropic rejects `temperature` together with `top_p`.
    if (temperature !== undefined)
      return { ...otherOptions, top_k, temperature: Math.min(temperature, MAX_CLAUDE_TEMPERATURE) };
  } else if (isThinking && (spec.provider === "openai" || spec.api === "azure-openai-responses")) {
    return { ...otherOptions, presence_penalty: undefined, frequency_penalty: undefined, logit_bias: undefined };
  } else if (spec.api === "mistral-conversations" && temperature !== undefined) {
    // Mistral rejects a `top_p` other than 1 with greedy sampling, where it has no effect.
    return temperature === 0
      ? { ...otherOptions, temperature }
      : { ...sampling, temperature: Math.min(temperature, MAX_MISTRAL_TEMPERATURE) };
  }
  return sampling;
}

/** pi-ai requests a reasoning summary at every level, which OpenAI rejects for unverified organisations. */
export function dropReasoningSummary({ reasoning }: { reasoning?: { summary?: string } }): void {
  delete reasoning?.summary;
}

/** Google's documented placeholder signature for a tool call from another model or from an API caller. */
const PLACEHOLDER_SIGNATURE = "skip_thought_signature_validator";

interface GooglePayload {
  contents: { parts: { functionCall?: object; thoughtSignature?: string }[] }[];
}

/** Gemini 3 and later reject a step whose first call is unsigned. pi-ai would drop a placeholder in the messages. */
export function signForeignCalls({ api, id }: PiSpec<Api>, payload: object): void {
  if (api !== "google-generative-ai" || !/^gemini-(?![12]\.)/.test(id)) return;
  for (const { parts } of (payload as GooglePayload).contents) {
    const firstCall = parts.find((part) => part.functionCall);
    if (firstCall) firstCall.thoughtSignature ??= PLACEHOLDER_SIGNATURE;
  }
}
