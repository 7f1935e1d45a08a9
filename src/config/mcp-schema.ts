import { z } from "zod";
import { defineDuration, defineEnum, defineSection, headersSchema, serviceUrlSchema, textSchema } from "./values.ts";

const patternsSchema = z.array(z.string().trim().min(1));

function defineTimeout(defaultMs: number): z.ZodType<number> {
  return defineDuration("ms")
    .refine((ms) => ms > 0 && ms <= 86_400_000, "expected more than 0, and a day at most")
    .prefault(defaultMs);
}

const serverSchema = defineSection({
  enabled: z.boolean().default(true).describe("`false` keeps the entry and starts nothing."),
  command: z.string().trim().min(1).optional().describe("The program that speaks MCP on stdio. No shell reads it."),
  args: z.array(textSchema).optional().describe("Its arguments."),
  env: z.record(z.string(), textSchema).optional().describe("Its environment, besides `PATH`, `HOME` and the like."),
  cwd: z.string().optional().describe("Its working directory. Unset: the state directory."),
  url: serviceUrlSchema.optional().describe("In place of `command`: a server on HTTP."),
  headers: headersSchema.optional().describe("Sent with every request to `url`."),
  transport: defineEnum(["stdio", "streamable-http", "sse"])
    .optional()
    .describe("Unset: `stdio` for a `command`, and for a `url` whichever the server speaks."),
  connectionTimeoutMs: defineTimeout(30_000).describe("How long it may take to start and list its tools."),
  requestTimeoutMs: defineTimeout(60_000).describe(
    "A call fails after this long without a result or a progress report.",
  ),
  toolFilter: defineSection({
    include: patternsSchema.optional().describe("Use only these tools, by the server's names. `*` is a wildcard."),
    exclude: patternsSchema.default([]).describe("Never use these."),
  }).prefault({}),
  openTo: z
    .array(defineEnum(["people", "groups", "anonymous"]))
    .default([])
    .describe(
      "Who gets its tools besides the owner: `people`, `groups`, `anonymous`. See [Tools](tools.md#who-gets-them).",
    ),
  elevated: z
    .preprocess((value) => (value === true ? ["*"] : value === false ? [] : value), patternsSchema)
    .default([])
    .describe("The tools that need `/elevated on`, by the server's names. `true` means all."),
}).superRefine((settings, context) => {
  const { enabled, command, url, transport } = settings;
  if (!enabled) return;
  if (!command === !url) return context.addIssue("expected either a command or a url");
  const inapplicableFields = command ? (["headers"] as const) : (["args", "env", "cwd"] as const);
  const message = `does not go with a ${command ? "command" : "url"}`;
  for (const key of inapplicableFields) {
    if (Object.keys(settings[key] ?? {}).length > 0) context.addIssue({ code: "custom", path: [key], message });
  }
  if (transport && (transport === "stdio") !== Boolean(command))
    context.addIssue({ code: "custom", path: ["transport"], message });
});

export const mcpSchema = defineSection({ servers: z.record(z.string().min(1), serverSchema).default({}) });

export type McpServerSettings = z.infer<typeof serverSchema>;
