import { getOwnProperty } from "../../platform/record.ts";
import type { Sampling } from "../../transcript/setup.ts";

// pi-ai maps `temperature` and `max_tokens` to every API. The other options are written directly into its payload.

type SamplingOption = Exclude<keyof Sampling, "temperature" | "max_tokens">;
type Fields = Record<string, unknown>;
/** Maps each option that an API supports to its field name, or to a function that returns its fields. */
type Dialect = {
  [Name in SamplingOption]?: string | ((value: NonNullable<Sampling[Name]>, payload: Fields) => Fields);
};

const mapUnchanged = (...names: SamplingOption[]): Dialect => Object.fromEntries(names.map((name) => [name, name]));
const CHAT_DIALECT = mapUnchanged(
  ...([
    "top_p",
    "stop",
    "presence_penalty",
    "frequency_penalty",
    "response_format",
    "tool_choice",
    "parallel_tool_calls",
  ] as const),
);

const RESPONSES_DIALECT: Dialect = {
  ...mapUnchanged("top_p", "parallel_tool_calls"),
  tool_choice: (choice) => ({
    tool_choice: typeof choice === "string" ? choice : { type: "function", ...choice.function },
  }),
  response_format: (format, { text }) => ({
    text: { ...Object(text), format: { type: format.type, ...("json_schema" in format && format.json_schema) } },
  }),
};

const DIALECTS: Record<string, Dialect> = {
  "openai-completions": { ...CHAT_DIALECT, ...mapUnchanged("top_k", "min_p", "seed", "logit_bias") },
  "openai-responses": RESPONSES_DIALECT,
  "azure-openai-responses": RESPONSES_DIALECT,
  "mistral-conversations": { ...CHAT_DIALECT, seed: "random_seed" },
  "anthropic-messages": {
    ...mapUnchanged("top_p", "top_k"),
    stop: "stop_sequences",
    tool_choice: (choice, { thinking }) => ({
      tool_choice:
        typeof choice === "string"
          ? { type: choice === "none" ? choice : "any" }
          : { type: "tool", ...choice.function },
      // Anthropic rejects forced tool use with a thinking budget, and the caller depends on the tool call.
      ...(choice !== "none" && Object(thinking).type === "enabled" && { thinking: { type: "disabled" } }),
    }),
    // The tool choice `none` has no `disable_parallel_tool_use` field.
    parallel_tool_calls: (_, { tool_choice }) =>
      Object(tool_choice).type === "none"
        ? {}
        : { tool_choice: { type: "auto", ...Object(tool_choice), disable_parallel_tool_use: true } },
  },
  "google-generative-ai": {
    ...{ top_p: "topP", top_k: "topK", stop: "stopSequences", seed: "seed" },
    ...{ presence_penalty: "presencePenalty", frequency_penalty: "frequencyPenalty" },
    response_format: (format) => ({
      responseMimeType: "application/json",
      responseJsonSchema: "json_schema" in format ? format.json_schema.schema : undefined,
    }),
    tool_choice: (choice) => ({
      toolConfig: {
        functionCallingConfig: {
          mode: choice === "none" ? "NONE" : "ANY",
          allowedFunctionNames: typeof choice === "string" ? undefined : [choice.function.name],
        },
      },
    }),
  },
};

export function listUnsupportedOptions(
  api: string,
  { temperature: _, max_tokens: __, ...options }: Sampling,
): string[] {
  const dialect = getOwnProperty(DIALECTS, api) ?? {};
  return Object.keys(options).filter((name) => !(name in dialect));
}

/** Mutates `payload`. Options that `api` does not support are skipped, so that a fallback model can still reply. */
export function addSampling(api: string, sampling: Sampling, payload: Fields): void {
  const target = api === "google-generative-ai" ? (payload.config as Fields) : payload;
  // Providers reject the tool options in a request without tools.
  const options =
    Object(target.tools).length > 0
      ? sampling
      : { ...sampling, tool_choice: undefined, parallel_tool_calls: undefined };
  for (const [name, mapping] of Object.entries(getOwnProperty(DIALECTS, api) ?? {})) {
    const value = options[name as SamplingOption];
    if (value !== undefined)
      Object.assign(target, typeof mapping === "string" ? { [mapping]: value } : mapping(value as never, target));
  }
}
