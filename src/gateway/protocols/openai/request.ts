import { z } from "zod";
import { THINKING_LEVELS } from "../../../config/choices.ts";
import { defineEnum } from "../../../config/values.ts";
import { parseExactJson } from "../../../platform/exact-json.ts";
import { isRecord } from "../../../platform/record.ts";
import { callerIdSchema } from "../../../sessions/caller.ts";
import { hasParts, openAiMessagesSchema } from "../../../transcript/openai.ts";
import type { RequestOptions, Sampling } from "../../../transcript/setup.ts";

const MAX_TOOLS = 512;

const toolSchema = z
  .object({
    type: z.literal("function", "only function tools are supported"),
    function: z.object({
      name: z.string().min(1).max(128),
      description: z.string().nullish(),
      strict: z.boolean().nullish(),
      parameters: z.record(z.string(), z.unknown()).nullish(),
    }),
  })
  .transform(({ function: { name, description, parameters, strict } }) => ({
    ...(strict && { constrainedSampling: { type: "json_schema", strict: "prefer" } as const }),
    name,
    description: description ?? "",
    parameters: parameters ?? { type: "object", properties: {} },
  }));

const penaltySchema = z.number().min(-2).max(2);
const namedObjectSchema = z.object({ name: z.string() });

const samplingShape = {
  temperature: z.number().min(0).max(2),
  top_p: z.number().min(0).max(1),
  top_k: z.int(),
  min_p: z.number().min(0).max(1),
  stop: z.union([z.string().transform((sequence) => [sequence]), z.array(z.string()).max(16)]),
  seed: z.number(),
  presence_penalty: penaltySchema,
  frequency_penalty: penaltySchema,
  logit_bias: z.record(z.string(), z.number()),
  response_format: z.discriminatedUnion("type", [
    z.strictObject({ type: z.literal("json_object") }),
    z.object({ type: z.literal("json_schema"), json_schema: namedObjectSchema.loose() }),
  ]),
  tool_choice: z.union([
    z.enum(["none", "required"]),
    z.object({ type: z.literal("function"), function: namedObjectSchema }),
  ]),
  parallel_tool_calls: z.literal(false),
};

/** Front ends send every option, most at a default value that has no effect. */
const DEFAULT_JSON_BY_FIELD = new Map(
  Object.entries({
    ...{ top_p: 1, top_k: 0, min_p: 0, presence_penalty: 0, frequency_penalty: 0, stop: [], logit_bias: {}, seed: -1 },
    ...{ response_format: { type: "text" }, tool_choice: "auto", parallel_tool_calls: true, tools: [], user: "" },
    ...{ n: 1, logprobs: false, top_logprobs: 0, modalities: ["text"], verbosity: "medium" },
  }).map(([name, value]) => [name, JSON.stringify(value)]),
);
/** These fields affect OpenAI's billing, storage or latency, but not the reply. */
const IGNORED_FIELDS = new Set([
  ...["store", "metadata", "service_tier", "safety_identifier", "prediction"],
  ...["prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"],
]);

/** A UI message has tool inputs and outputs as JSON values, not as strings, so its numbers are parsed exactly. */
export function parseRequestJson(json: string): unknown {
  const body: unknown = JSON.parse(json);
  if (!isRecord(body) || !Array.isArray(body.messages) || !body.messages.some(hasParts)) return body;
  return { ...body, messages: (parseExactJson(json) as { messages: unknown }).messages };
}

function removeNoOpFields(body: unknown): unknown {
  const isNoOp = ([name, value]: [string, unknown]): boolean =>
    value === null ||
    IGNORED_FIELDS.has(name) ||
    (DEFAULT_JSON_BY_FIELD.has(name) && DEFAULT_JSON_BY_FIELD.get(name) === JSON.stringify(value));
  return isRecord(body) ? Object.fromEntries(Object.entries(body).filter((field) => !isNoOp(field))) : body;
}

const bodySchema = z.strictObject(
  {
    model: z.string().max(256).default("tidemark"),
    messages: openAiMessagesSchema.refine(
      ({ messages }) => ["user", "toolResult"].includes(messages.at(-1)?.role ?? ""),
      "expected a user or tool message at the end",
    ),
    user: callerIdSchema.optional(),
    stream: z.boolean().default(false),
    stream_options: z.object({ include_usage: z.boolean().nullish() }).optional(),
    tools: z.array(toolSchema).max(MAX_TOOLS).optional(),
    max_tokens: z.int().min(1).optional(),
    max_completion_tokens: z.int().min(1).optional(),
    reasoning_effort: z
      .preprocess((value) => (value === "none" ? "off" : value), defineEnum(THINKING_LEVELS))
      .optional(),
    ...z.object(samplingShape).partial().shape,
  },
  { error: (issue) => (issue.code === "unrecognized_keys" ? `not supported: ${issue.keys.join(", ")}` : undefined) },
);

export const chatRequestSchema = z.preprocess(removeNoOpFields, bodySchema).transform((request, context) => {
  const {
    model,
    messages,
    user,
    stream,
    stream_options,
    tools,
    reasoning_effort,
    max_completion_tokens,
    ...samplingFields
  } = request;
  const options: Sampling = { ...samplingFields, ...(max_completion_tokens && { max_tokens: max_completion_tokens }) };
  const { tool_choice: toolChoice } = options;
  const isToolMissing =
    typeof toolChoice === "object"
      ? !tools?.some(({ name }) => name === toolChoice.function.name)
      : toolChoice === "required" && !tools;
  if (isToolMissing)
    context.addIssue({ code: "custom", path: ["tool_choice"], message: "requires a tool that is not in tools" });
  // Providers reject these two options in a request without tools.
  if (!tools) for (const name of ["tool_choice", "parallel_tool_calls"] as const) delete options[name];
  const requestOptions: RequestOptions = {
    system: messages.system || undefined,
    tools,
    sampling: Object.keys(options).length > 0 ? options : undefined,
  };
  return {
    ...{ model, user, stream, setup: requestOptions, messages: messages.messages },
    includeUsage: stream_options?.include_usage ?? false,
    thinkingLevel: reasoning_effort,
  };
});
