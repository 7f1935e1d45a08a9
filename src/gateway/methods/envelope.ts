import { z } from "zod";
import { chatTypeSchema } from "../../config/session-schema.ts";
import { externalIdSchema, nameSchema } from "../../config/values.ts";
import { attachmentsSchema } from "./attachments.ts";

const idSchema = externalIdSchema.refine(
  (text) => text.isWellFormed(),
  "expected well-formed Unicode (no lone surrogates)",
);

/** Bridges in many languages write null, or an empty string, for a field that they do not have. */
function allowEmpty<Value>(schema: z.ZodType<Value>): z.ZodType<Value | undefined> {
  return z.preprocess((value) => (value === null || value === "" ? undefined : value), schema.optional()).optional();
}

/** A message from a bridge or a channel. */
export const envelopeSchema = z.strictObject({
  channel: nameSchema,
  accountId: allowEmpty(idSchema),
  chatType: chatTypeSchema,
  chatId: idSchema,
  threadId: allowEmpty(idSchema),
  subject: allowEmpty(z.string().max(256)),
  senderId: idSchema,
  senderName: allowEmpty(z.string().max(256)),
  messageId: idSchema,
  text: z.string(),
  attachments: attachmentsSchema,
});
