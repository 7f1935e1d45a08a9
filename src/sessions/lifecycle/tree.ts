import { buildContextView, type ContextItem } from "../../context/context-view.ts";
import { createInputError } from "../../platform/error.ts";
import type { HistoryStore } from "../../storage/storage.ts";
import { type Entry, getEntryMetadata } from "../../transcript/entry.ts";
import { readLiveBranch } from "../../transcript/live-branch.ts";
import { type Content, getToolCalls } from "../../transcript/message.ts";
import type { Snapshot } from "../session.ts";

/** A position in a session's entry tree. */
export interface BranchPoint {
  /** The parent id of the first entry of a branch from this point. */
  leafId: string | null;
  /** The live branch that ends at `leafId`. */
  entries: Entry[];
  /** The user message that follows this point, which the user can edit and resend. */
  message?: Content;
}

/** Returns the point before `entryId` if it is a user message and `after` is false; otherwise the point after it. */
export async function resolveBranchPoint(
  storage: Pick<HistoryStore, "walkBranch">,
  session: Snapshot,
  entryId: string,
  { after = false } = {},
): Promise<BranchPoint> {
  let target: Entry | undefined;
  let message: Content | undefined;
  async function* walkPath(): AsyncGenerator<Entry> {
    for await (const { entry } of storage.walkBranch(session.key, { entryId })) {
      const isTargetUserMessage = !target && !after && entry.type === "message" && entry.message.role === "user";
      target ??= entry;
      if (isTargetUserMessage) message = (entry.message as { content: Content }).content;
      else yield entry;
    }
  }
  const entries = await readLiveBranch(walkPath());
  if (!target) throw createInputError(`The entry "${entryId}" is not from this session.`);
  return { leafId: entries.at(-1)?.id ?? null, entries, message };
}

/** The point before the last turn's first user message, and a note for the model. Undefined if there is no turn. */
export async function findUndoPoint(
  storage: Pick<HistoryStore, "walkBranch">,
  session: Snapshot,
): Promise<{ point: BranchPoint; summary: string } | undefined> {
  const toolNames = new Set<string>();
  for await (const { entry } of storage.walkBranch(session.key)) {
    for (const name of getCalledToolNames(entry)) toolNames.add(name);
    // A turn can have several user messages. Only the first lists a single run.
    if (entry.type !== "message" || entry.message.role !== "user" || (getEntryMetadata(entry).runs?.length ?? 1) > 1)
      continue;
    const summary = `The person took their last message back.${describeEffects(toolNames)}`;
    return { point: await resolveBranchPoint(storage, session, entry.id), summary };
  }
  return undefined;
}

/** The messages that a move to `point` removes from the live branch, and a note about them that needs no model. */
export function describeAbandonedBranch(session: Snapshot, point: BranchPoint): { items: ContextItem[]; note: string } {
  const keptIds = new Set(point.entries.map(({ id }) => id));
  const abandonedEntries = session.entries.filter(({ id }) => !keptIds.has(id));
  const { items } = buildContextView(abandonedEntries, session.agent.userTimezone);
  const effects = describeEffects(new Set(abandonedEntries.flatMap(getCalledToolNames)));
  return { items, note: `${items.length} messages were set aside. recall can still find them.${effects}` };
}

function getCalledToolNames(entry: Entry): string[] {
  return entry.type === "message" ? getToolCalls(entry.message).map(({ name }) => name) : [];
}

function describeEffects(names: ReadonlySet<string>): string {
  return names.size > 0 ? ` What its tool calls did (${[...names].join(", ")}) was not undone.` : "";
}
