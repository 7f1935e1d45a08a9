import { z } from "zod";
import { defineDuration, defineEnum, defineInteger, defineSection, headersSchema, serviceUrlSchema } from "./values.ts";

const priceSchema = z.number().min(0).default(0);

const limitsShape = {
  contextWindow: defineInteger(1024).optional().describe("The model's window, in tokens."),
  contextTokens: defineInteger(1024).optional().describe("Use no more of the window than this."),
  maxTokens: defineInteger(1).optional().describe("The longest reply, in tokens."),
};

const modelSchema = defineSection({
  id: z.string().min(1).describe("The name that the provider knows."),
  name: z.string().optional().describe("The name that people see."),
  reasoning: z.boolean().optional().describe("Whether it takes a thinking level."),
  tools: z.boolean().optional().describe("Whether it can call tools. Unset: yes, until the server says otherwise."),
  input: z
    .array(defineEnum(["text", "image"]))
    .optional()
    .describe('What it reads. Unset: `["text"]`.'),
  cost: defineSection({ input: priceSchema, output: priceSchema, cacheRead: priceSchema, cacheWrite: priceSchema })
    .optional()
    .describe("Dollars a million tokens: `input`, `output`, `cacheRead`, `cacheWrite`."),
  compat: z.record(z.string(), z.unknown()).optional().describe("pi-ai's compatibility flags for this API."),
  ...limitsShape,
});

export const providerSchema = defineSection({
  baseUrl: serviceUrlSchema.optional().describe("Needed for a provider that is not in the catalog."),
  api: defineEnum([
    "openai-completions",
    "openai-responses",
    "openai-codex-responses",
    "azure-openai-responses",
    "anthropic-messages",
    "google-generative-ai",
    "mistral-conversations",
    "bedrock-converse-stream",
    "ollama",
  ])
    .optional()
    .describe("Unset: the catalog's, else `openai-completions`."),
  apiKey: z.string().trim().optional().describe("Unset: the provider's usual environment variable."),
  headers: headersSchema.optional().describe("Sent with every request."),
  timeoutSeconds: defineDuration("s")
    .prefault(300)
    .describe("Give a call up after this long without a word; 0 is never."),
  maxConcurrent: defineInteger(1)
    .optional()
    .describe("Calls at once. With 1, background work waits for idle time and yields to user turns."),
  models: z.array(modelSchema).default([]),
  ...limitsShape,
});

export type ProviderSettings = z.infer<typeof providerSchema>;
export type ModelSettings = z.infer<typeof modelSchema>;
