import { z } from "zod";
import { isRecord, pick } from "../platform/record.ts";
import { collectExtraFields, isEmptyValue, omitEmptyFields } from "./extra-fields.ts";
import { parseImage } from "./image.ts";
import { type Block, createTextBlock, type Message, type ToolCall } from "./message.ts";
import { convertToTranscript, type MessageExtras, type ParsedMessage } from "./parsed-message.ts";
import { parseToolArguments, stringifyToolArguments } from "./tool-arguments.ts";
import { uiMessageSchema } from "./ui-message.ts";

/** Fields that some providers add to an assistant message and require in later requests. */
const REASONING_FIELDS = ["reasoning_content", "reasoning_details", "reasoning"];

const textSchema = z.object({ type: z.literal("text"), text: z.string() });
const refusalSchema = z
  .object({ type: z.literal("refusal"), refusal: z.string() })
  .transform((part) => createTextBlock(part.refusal));
const imageSchema = z
  .object({
    type: z.literal("image_url"),
    image_url: z.object({ url: z.string().startsWith("data:", "no image is fetched: expected a data: URL") }),
  })
  .transform(({ image_url }, context) => parseImage({ content: image_url.url }, context));

/** A string is parsed as one text part, and null as no parts. */
function createContentSchema<Part extends z.ZodType>(part: Part): z.ZodType<z.output<Part>[]> {
  return z.preprocess(
    (value) => (typeof value === "string" ? [createTextBlock(value)] : (value ?? [])),
    z.array(part, "expected a string or a list of parts"),
  );
}

const textOrImageSchema = z.discriminatedUnion(
  "type",
  [textSchema, imageSchema],
  "expected a part of the type text or image_url",
);

const toolCallSchema = z
  .object({
    id: z.string(),
    function: z.object({
      name: z.string(),
      arguments: z.string().default(""),
    }),
    extra_content: z.unknown().optional(),
  })
  .transform(({ id, function: { name, arguments: json }, extra_content }): ToolCall & MessageExtras => {
    const openai = omitEmptyFields({ extra_content });
    return { type: "toolCall", id, name, ...parseToolArguments(json), ...(openai && { openai }) };
  });

const name = z.string().nullish();

const openAiMessageSchema: z.ZodType<ParsedMessage[]> = z
  .discriminatedUnion(
    "role",
    [
      z.looseObject({ role: z.enum(["system", "developer"]), content: createContentSchema(textSchema), name }),
      z.looseObject({ role: z.literal("user"), content: createContentSchema(textOrImageSchema), name }),
      z.looseObject({
        role: z.literal("assistant"),
        content: createContentSchema(z.discriminatedUnion("type", [textSchema, refusalSchema])).default([]),
        name,
        refusal: z.string().nullish(),
        tool_calls: z.array(toolCallSchema).nullish(),
        reasoning_content: z.string().nullish(),
      }),
      z.looseObject({
        role: z.literal("tool"),
        tool_call_id: z.string(),
        content: createContentSchema(textOrImageSchema),
        name,
      }),
    ],
    "expected the role system, developer, user, assistant or tool",
  )
  .transform((item, context): ParsedMessage[] => {
    const collectUnread = (
      blocks: readonly Block[],
      readFields: readonly string[] = [],
    ): MessageExtras["extraFields"] => {
      const unreadFields = Object.entries(item).filter(
        ([key]) => !["role", "content", "name", ...readFields].includes(key),
      );
      const hasContent = blocks.some((block) => block.type !== "text" || block.text);
      return collectExtraFields(Object.fromEntries(unreadFields), hasContent, context);
    };
    if (item.role === "assistant") {
      const blocks = [
        ...item.content,
        ...(item.refusal ? [createTextBlock(item.refusal)] : []),
        ...(item.tool_calls ?? []),
      ];
      const extraFields = collectUnread(blocks, ["refusal", "tool_calls", ...REASONING_FIELDS]);
      const openai = omitEmptyFields(pick(item, ["name", ...REASONING_FIELDS]));
      return [{ role: "assistant", content: blocks, openai, extraFields }];
    }
    if (item.role === "tool") {
      const { tool_call_id: toolCallId, content, name } = item;
      const extraFields = collectUnread(content, ["tool_call_id"]);
      return [{ role: "tool", toolCallId, name: name ?? undefined, content, isError: false, extraFields }];
    }
    const extraFields = collectUnread(item.content);
    if (item.role !== "user") return [{ role: "system", content: item.content }];
    return [{ role: "user", content: item.content, openai: omitEmptyFields({ name: item.name }), extraFields }];
  });

/** Whether a message is in the AI SDK's UI format. */
export function hasParts(item: unknown): boolean {
  return isRecord(item) && !isEmptyValue(item.parts);
}

/** A union would report the issues of both formats, so the format is selected first. */
const messageSchema = z.unknown().transform((item, context): ParsedMessage[] => {
  const { data, error } = (hasParts(item) ? uiMessageSchema : openAiMessageSchema).safeParse(item);
  for (const { path, message } of error?.issues ?? []) context.addIssue({ code: "custom", path, message });
  return data ?? z.NEVER;
});

/** Parses OpenAI chat messages or AI SDK UI messages into transcript messages. */
export const openAiMessagesSchema: z.ZodType<{ system: string; messages: Message[] }> = z
  .array(messageSchema)
  .transform((items) => convertToTranscript(items.flat()));

interface OpenAiCall {
  id: string;
  type: "function";
  function: { name: string; arguments: string };
}

export function toOpenAiCall(call: ToolCall & MessageExtras): OpenAiCall {
  const { id, name, openai } = call;
  return { ...openai, id, type: "function", function: { name, arguments: stringifyToolArguments(call) } };
}

export function toOpenAiReply(
  text: string,
  calls: readonly ToolCall[],
): { role: "assistant"; content: string | null; tool_calls?: OpenAiCall[] } {
  if (calls.length === 0) return { role: "assistant", content: text };
  return { role: "assistant", content: text || null, tool_calls: calls.map(toOpenAiCall) };
}
