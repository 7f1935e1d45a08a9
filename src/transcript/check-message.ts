import { createInputError } from "../platform/error.ts";
import { checkStorable } from "../platform/json-limits.ts";
import { LIMITS } from "../platform/limits.ts";
import { type Block, type Message, toBlocks } from "./message.ts";

/** Throws if an external message exceeds a limit. */
export function checkMessage(message: Pick<Message, "content">): void {
  if (toBlocks<Block>(message.content).filter(({ type }) => type === "image").length > LIMITS.images)
    throw createInputError(`A message can have ${LIMITS.images} images at most.`);
  checkStorable("The message", message);
}
