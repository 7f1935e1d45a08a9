import { z } from "zod";
import { stringifyExactJson } from "../platform/exact-json.ts";
import { isRecord } from "../platform/record.ts";
import { collectExtraFields, omitEmptyFields } from "./extra-fields.ts";
import { parseImage } from "./image.ts";
import { createTextBlock, type ImageContent, type TextContent, type ToolCall } from "./message.ts";
import type { ParsedMessage } from "./parsed-message.ts";
import { parseToolArguments } from "./tool-arguments.ts";

// Reads the AI SDK's `UIMessage`, whose `parts` hold all steps of a turn, with each tool result inside its call.

type ToolResult = Extract<ParsedMessage, { role: "tool" }>;
type Part =
  | TextContent
  | ImageContent
  | { type: "reasoning"; text: string }
  | { type: "step-start" }
  | { type: "steering-message"; parts: (TextContent | ImageContent)[] }
  | { type: "tool"; call: ToolCall; result?: ToolResult }
  | { type: "annotation"; part: unknown };

const toolFields = {
  toolCallId: z.string(),
  state: z.string(),
  input: z.unknown().optional(),
  rawInput: z.unknown().optional(),
  output: z.unknown().optional(),
  errorText: z.string().optional(),
  approval: z.object({ reason: z.string().optional() }).optional(),
};

function convertToolPart(name: string, part: z.output<z.ZodObject<typeof toolFields>>): Part {
  const { toolCallId, state, input, rawInput, output, errorText, approval } = part;
  const toText = (value: unknown): string => (typeof value === "string" ? value : (stringifyExactJson(value) ?? ""));
  const call: ToolCall = { type: "toolCall", id: toolCallId, name, ...parseToolArguments(toText(input ?? rawInput)) };
  const error = state === "output-denied" ? (approval?.reason ?? "The call was denied.") : errorText;
  if (error === undefined && output === undefined && !state.startsWith("output-")) return { type: "tool", call };
  const content = [createTextBlock(error ?? toText(output))];
  return { type: "tool", call, result: { role: "tool", toolCallId, content, isError: error !== undefined } };
}

const text = z.object({ type: z.literal("text"), text: z.string() });
const imageSchema = z
  .object({
    type: z.literal("file"),
    mediaType: z.string().startsWith("image/", "only image files are supported"),
    url: z.string().startsWith("data:", "no file is fetched: expected a data: URL"),
  })
  .transform(({ mediaType, url }, context) => parseImage({ mimeType: mediaType, content: url }, context));
/** Sources and application data, which the AI SDK does not send to a model either. */
const annotationSchema = z
  .looseObject({ type: z.literal("annotation"), originalType: z.string() })
  .transform(({ originalType, ...part }): Part => ({ type: "annotation", part: { ...part, type: originalType } }));
const toolPartSchema = z
  .object({ type: z.literal("dynamic-tool"), toolName: z.string(), ...toolFields })
  .transform((part) => convertToolPart(part.toolName, part));
/** The tool part of AI SDK 4. */
const toolInvocation = z
  .object({
    type: z.literal("tool-invocation"),
    toolInvocation: z.object({
      ...toolFields,
      toolName: z.string(),
      args: z.unknown().optional(),
      result: z.unknown().optional(),
    }),
  })
  .transform(({ toolInvocation: { toolName, args, result, ...part } }) =>
    convertToolPart(toolName, { ...part, input: args, output: result }),
  );
const reasoning = z
  .object({ type: z.literal("reasoning"), text: z.string().optional(), reasoning: z.string().optional() })
  .transform(({ type, text, reasoning }) => ({ type, text: text ?? reasoning ?? "" }));
/** A user message that arrived between two steps. */
const steeringSchema = z.object({
  type: z.literal("steering-message"),
  parts: z.array(z.discriminatedUnion("type", [text, imageSchema])),
});
const stepStartSchema = z.object({ type: z.literal("step-start") });

/** Gives the open-ended types `tool-NAME`, `data-NAME` and `source-KIND` a fixed discriminator. */
function normalizePartType(part: unknown): unknown {
  if (!isRecord(part) || typeof part.type !== "string" || "toolInvocation" in part) return part;
  if (part.type.startsWith("tool-"))
    return { ...part, type: "dynamic-tool", toolName: part.type.slice("tool-".length) };
  return /^(data-|source(-|$)|custom$)/.test(part.type)
    ? { ...part, type: "annotation", originalType: part.type }
    : part;
}

function createPartsSchema(part: z.ZodType<Part>): z.ZodType<Part[]> {
  return z.array(z.preprocess(normalizePartType, part));
}

const message = z.discriminatedUnion(
  "role",
  [
    z.looseObject({ role: z.literal("system"), parts: createPartsSchema(text) }),
    z.looseObject({
      role: z.literal("user"),
      parts: createPartsSchema(
        z.discriminatedUnion(
          "type",
          [text, imageSchema, annotationSchema],
          "expected a part of the type text, file or data-NAME",
        ),
      ),
    }),
    z.looseObject({
      role: z.literal("assistant"),
      parts: createPartsSchema(
        z.discriminatedUnion(
          "type",
          [text, reasoning, stepStartSchema, steeringSchema, toolPartSchema, toolInvocation, annotationSchema],
          "expected a part of the type text, reasoning, step-start, steering-message, tool-NAME, dynamic-tool, source-KIND or data-NAME",
        ),
      ),
    }),
  ],
  "expected the role system, user or assistant in a message with parts",
);

/** One assistant message for each step, followed by the results of that step's calls. */
function splitIntoSteps(parts: readonly Part[]): ParsedMessage[] {
  const steps: Part[][] = [[]];
  for (const part of parts) {
    if (part.type === "step-start") steps.push([]);
    else if (part.type === "steering-message") steps.push([part], []);
    else if (part.type !== "annotation") steps.at(-1)?.push(part);
  }
  const nonEmptySteps = steps.filter((step) => step.length > 0);
  return (nonEmptySteps.length > 0 ? nonEmptySteps : [[]]).flatMap((step): ParsedMessage[] => {
    if (step[0]?.type === "steering-message") return [{ role: "user", content: step[0].parts }];
    const tools = step.filter((part) => part.type === "tool");
    const reasoningTexts = step.flatMap((part) => (part.type === "reasoning" ? [part.text] : []));
    const reply: ParsedMessage = {
      role: "assistant",
      content: [...step.filter((part) => part.type === "text"), ...tools.map(({ call }) => call)],
      openai: omitEmptyFields({ reasoning_content: reasoningTexts.join("\n\n") }),
    };
    return [reply, ...tools.flatMap(({ result }) => result ?? [])];
  });
}

export const uiMessageSchema: z.ZodType<ParsedMessage[]> = message.transform(
  ({ role, parts, content, ...fields }, context) => {
    const texts = parts.filter((part) => part.type === "text");
    // AI SDK 4 repeats the text in `content`, and the tool parts in `toolInvocations`.
    const removeSpace = (value: string): string => value.replace(/\s+/g, "");
    const partsText = texts.map((part) => part.text).join("");
    if (content && (typeof content !== "string" || removeSpace(content) !== removeSpace(partsText)))
      context.addIssue({
        code: "custom",
        path: ["content"],
        message: "differs from the text in parts: give one of them",
      });
    if (parts.some((part) => part.type === "tool")) delete fields.toolInvocations;
    const annotations = parts.flatMap((part) => (part.type === "annotation" ? [part.part] : []));
    const extraFields = omitEmptyFields({ ...collectExtraFields(fields, true, context), parts: annotations });
    if (role === "system") return [{ role, content: texts }];
    if (role === "user")
      return [{ role, content: parts.filter((part) => part.type === "text" || part.type === "image"), extraFields }];
    return splitIntoSteps(parts).map((item, index) => (index === 0 ? { ...item, extraFields } : item));
  },
);
