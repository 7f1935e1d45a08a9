import type { ModelRequest } from "../../src/models/model.ts";
import { type Block, getToolCalls, toBlocks } from "../../src/transcript/message.ts";

/** Throws unless a strict provider would accept `messages`. */
export function expectWellFormed({ messages }: Pick<ModelRequest, "messages">): void {
  const problems: string[] = [];
  const ids = new Set<string>();
  let pendingCallIds: string[] = [];
  for (const [index, message] of messages.entries()) {
    const blocks = toBlocks<Block>(message.content);
    if (
      blocks.length === 0 ||
      blocks.some((block) => block.type === "text" && !(/\S/.test(block.text) && block.text.isWellFormed()))
    ) {
      problems.push(`${index} is empty or has half a character`);
    }
    if (message.role === "toolResult") {
      if (pendingCallIds.shift() !== message.toolCallId) problems.push(`${index} is a result without its call`);
      continue;
    }
    if (pendingCallIds.length > 0) problems.push(`${index} comes before a result`);
    if (message.role === (messages[index - 1]?.role ?? "assistant")) problems.push(`${index} does not alternate`);
    pendingCallIds = getToolCalls(message).map(({ id }) => id);
    for (const id of pendingCallIds) if (ids.has(id) || !ids.add(id)) problems.push(`${index} repeats an id`);
  }
  if (pendingCallIds.length > 0 || messages.at(-1)?.role === "assistant") problems.push("it ends with the assistant");
  if (problems.length > 0) throw new Error(`Malformed request: ${problems.join("; ")}`);
}
