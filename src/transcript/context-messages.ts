import type { ContextEditEntry, Entry } from "./entry.ts";
import { findLatestCompaction } from "./live-branch.ts";
import { type BashMessage, type Content, type Message, toBlocks, type UserMessage } from "./message.ts";

// These wrappers are part of the format: every reader of a transcript must give the model the same text.
const COMPACTION_SUMMARY_PREFIX =
  "The conversation history before this point was compacted into the following summary:\n\n<summary>\n";
const BRANCH_SUMMARY_PREFIX =
  "The following is a summary of a branch that this conversation came back from:\n\n<summary>\n";

/** The entries of a live branch in request order, summary first, with context edits applied. */
export function selectContextEntries(liveEntries: readonly Entry[]): Entry[] {
  const edits = new Map<string, ContextEditEntry["replacement"]>();
  for (const entry of liveEntries) if (entry.type === "context_edit") edits.set(entry.targetId, entry.replacement);
  const compaction = findLatestCompaction(liveEntries);
  const entries: Entry[] = compaction ? [compaction] : [];
  for (const entry of liveEntries) {
    const edit = edits.get(entry.id);
    if (entry.type !== "compaction" && edit !== null) entries.push(edit ? replaceContent(entry, edit.content) : entry);
  }
  return entries;
}

/** Undefined for an entry that is not sent to the model. */
export function toContextMessage(entry: Entry): Message | undefined {
  const toUserMessage = (content: Content, timestamp = Date.parse(entry.timestamp)): UserMessage => ({
    role: "user",
    content: [...toBlocks(content)],
    timestamp,
  });
  switch (entry.type) {
    case "compaction":
      return toUserMessage(`${COMPACTION_SUMMARY_PREFIX}${entry.summary}\n</summary>`);
    case "branch_summary":
      return entry.summary ? toUserMessage(`${BRANCH_SUMMARY_PREFIX}${entry.summary}</summary>`) : undefined;
    case "custom_message":
      return toUserMessage(entry.content);
    case "message": {
      const { message } = entry;
      if (message.role === "custom") return toUserMessage(message.content, message.timestamp);
      if (message.role !== "bashExecution") return message;
      return message.excludeFromContext ? undefined : toUserMessage(formatBashMessage(message), message.timestamp);
    }
    default:
      return undefined;
  }
}

function replaceContent(entry: Entry, content: Content): Entry {
  if (entry.type === "custom_message") return { ...entry, content };
  if (entry.type !== "message" || entry.message.role === "bashExecution") return entry;
  return { ...entry, message: { ...entry.message, content: toBlocks(content) } as Message };
}

function formatBashMessage({ command, output, cancelled, exitCode, truncated, fullOutputPath }: BashMessage): string {
  return [
    `Ran \`${command}\`\n${output ? `\`\`\`\n${output}\n\`\`\`` : "(no output)"}`,
    cancelled ? "(command cancelled)" : exitCode && `Command exited with code ${exitCode}`,
    truncated && fullOutputPath && `[Output truncated. Full output: ${fullOutputPath}]`,
  ]
    .filter(Boolean)
    .join("\n\n");
}
