import { toExcerpt } from "../../platform/text.ts";
import type { HistoryStore } from "../../storage/storage.ts";
import { getContentText } from "../../transcript/message.ts";

export interface Branch {
  leafEntryId: string;
  /** An excerpt of the branch's last user message. */
  headline: string;
  messageCount: number;
  updatedAt: string;
  active: boolean;
}

/** The state of a branch at one of its entries. */
interface BranchState {
  id: string | null;
  headline: string;
  messageCount: number;
  updatedAt: string;
}

const ROOT_STATE: BranchState = { id: null, headline: "", messageCount: 0, updatedAt: "" };

/** Uses two passes to keep memory independent of the entry count: one finds the fork points, one their states. */
export async function listBranches(storage: HistoryStore, key: string): Promise<Branch[]> {
  const forkStates = new Map<string | null, BranchState>();
  const firstPassLeaves = await readLeaves(storage, key, forkStates);
  // In a damaged transcript, a child can precede its parent.
  for (const id of forkStates.keys()) forkStates.set(id, ROOT_STATE);
  const leaves = forkStates.size > 0 ? await readLeaves(storage, key, forkStates) : firstPassLeaves;
  return leaves.reverse().map(({ id, headline, messageCount, updatedAt }, index) => ({
    leafEntryId: String(id),
    headline,
    messageCount,
    updatedAt,
    active: index === 0,
  }));
}

async function readLeaves(
  storage: HistoryStore,
  key: string,
  forkStates: Map<string | null, BranchState>,
): Promise<BranchState[]> {
  const leaves = new Map<string | null, BranchState>();
  let lastState = ROOT_STATE;
  for await (const { entry } of storage.readEntries(key)) {
    const { id, parentId, timestamp } = entry;
    const message = entry.type === "message" ? entry.message : undefined;
    if (parentId !== lastState.id && !forkStates.has(parentId)) forkStates.set(parentId, ROOT_STATE);
    const { headline, messageCount } = parentId === lastState.id ? lastState : (forkStates.get(parentId) ?? ROOT_STATE);
    lastState = {
      id,
      headline: message?.role === "user" ? toExcerpt(getContentText(message.content), 80) : headline,
      messageCount: messageCount + (message ? 1 : 0),
      updatedAt: timestamp,
    };
    if (forkStates.has(id)) forkStates.set(id, lastState);
    leaves.delete(parentId);
    leaves.set(id, lastState);
  }
  return [...leaves.values()];
}
