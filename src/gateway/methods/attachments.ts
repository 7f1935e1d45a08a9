import { z } from "zod";
import { LIMITS } from "../../platform/limits.ts";
import { rejectImageContentFields } from "../../transcript/extra-fields.ts";
import { parseImage } from "../../transcript/image.ts";
import type { ImageContent } from "../../transcript/message.ts";

const attachmentSchema: z.ZodType<ImageContent, { mimeType?: string; content: string }> = z
  .looseObject({ mimeType: z.string().optional(), content: z.string() })
  .transform(({ mimeType, content, ...fields }, context) => {
    rejectImageContentFields(fields, context);
    return parseImage({ mimeType, content }, context);
  });

export const attachmentsSchema = z
  .array(attachmentSchema)
  .max(LIMITS.images)
  .optional()
  .transform((images) => (images?.length ? images : undefined));
