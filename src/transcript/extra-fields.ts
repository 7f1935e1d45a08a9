import type { z } from "zod";
import { isRecord } from "../platform/record.ts";

type Fields = Record<string, unknown>;

/** Fields in which other formats carry content. Storing one unread would hide that content from the model. */
const CONTENT_FIELDS = new Set([
  ...["text", "parts", "audio", "images", "files", "attachments", "experimental_attachments"],
  ...["function_call", "tool_calls", "toolCalls", "toolInvocations"],
]);
const METADATA_FIELDS = new Set(["id", "timestamp", "createdAt", "created_at", "metadata", "model", "finish_reason"]);

export function isEmptyValue(value: unknown): boolean {
  if (Array.isArray(value)) return value.length === 0;
  return isRecord(value) ? Object.keys(value).length === 0 : (value ?? "") === "";
}

/** Returns undefined if every field is empty. */
export function omitEmptyFields(fields: Fields): Fields | undefined {
  const entries = Object.entries(fields).filter(([, value]) => !isEmptyValue(value));
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}

/**
 * Returns the unread `fields` of a message, to be stored with it. Adds an issue for each that holds content: a known
 * content field, or any unknown text or structure if the message has no other content.
 */
export function collectExtraFields(fields: Fields, hasContent: boolean, context: z.RefinementCtx): Fields | undefined {
  const extraFields = omitEmptyFields(fields);
  for (const [name, value] of Object.entries(extraFields ?? {})) {
    const isLikelyContent = !hasContent && !METADATA_FIELDS.has(name) && ["string", "object"].includes(typeof value);
    if (!CONTENT_FIELDS.has(name) && !isLikelyContent) continue;
    const advice =
      name === "function_call"
        ? "use tool_calls"
        : "put text and images into content, and an assistant's calls into tool_calls";
    context.addIssue({ code: "custom", path: [name], message: `unsupported field: ${advice}` });
  }
  return extraFields;
}

const IMAGE_CONTENT_FIELDS = ["text", "caption", "description", "alt", "url", "path", "data", "content"];

/** Adds an issue for each unread field of an attached image that holds content. Names and dimensions are ignored. */
export function rejectImageContentFields(fields: Fields, context: z.RefinementCtx): void {
  const message = "unsupported field: an attachment is one base64 image, and text belongs in the message";
  for (const name of IMAGE_CONTENT_FIELDS)
    if (!isEmptyValue(fields[name])) context.addIssue({ code: "custom", path: [name], message });
}
