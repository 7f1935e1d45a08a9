// Rewrites stream events that pi-ai would misread. pi-ai parses each event after `onProviderStreamEvent` returns and
// has no other hook for this, so the event is modified in place.

/** Stop reasons that mean a token limit, from Anthropic and from servers that pass an upstream value through. */
const TRUNCATED_PATTERN = /^(?:length|max_(?:output_)?tokens|model_length|model_context_window_exceeded)$/i;
const COMPLETED_PATTERN = /^(?:stop|eos|eos_token|end_turn|stop_sequence)$/i;
const REASONING_TYPE_PATTERN = /^(?:thinking|reasoning)/;

interface ChatCompletionChunk {
  choices?: { finish_reason?: unknown; delta?: { content?: unknown; reasoning_content?: unknown } }[];
}

export function normalizeProviderEvent(api: string, event: unknown): void {
  if (api === "openai-completions") normalizeChatCompletionChunk(Object(event));
  if (api === "anthropic-messages") {
    const { delta }: { delta?: { stop_reason?: unknown } } = Object(event);
    if (delta && TRUNCATED_PATTERN.test(String(delta.stop_reason))) delta.stop_reason = "max_tokens";
  }
}

function normalizeChatCompletionChunk({ choices }: ChatCompletionChunk): void {
  const choice = choices?.[0];
  if (!choice) return;
  if (TRUNCATED_PATTERN.test(String(choice.finish_reason))) choice.finish_reason = "length";
  if (COMPLETED_PATTERN.test(String(choice.finish_reason))) choice.finish_reason = "stop";
  const { delta } = choice;
  if (!delta?.content || typeof delta.content !== "object") return;
  const parts: unknown[] = [delta.content].flat();
  const isReasoning = (part: unknown): boolean => REASONING_TYPE_PATTERN.test(String(Object(part).type));
  delta.content = extractText(parts.filter((part) => !isReasoning(part)));
  delta.reasoning_content ||= extractText(parts.filter(isReasoning));
}

/** Mistral nests text parts in `thinking`, and Databricks in `summary`. A part without text, such as an image, is "". */
function extractText(value: unknown): string {
  if (typeof value === "string") return value;
  if (Array.isArray(value)) return value.map(extractText).join("");
  if (!value || typeof value !== "object") return "";
  const { text, thinking, reasoning, summary, content, refusal } = value as Record<string, unknown>;
  return extractText(text ?? thinking ?? reasoning ?? summary ?? content ?? refusal);
}
