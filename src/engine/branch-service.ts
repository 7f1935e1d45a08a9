import type { SummaryWriter } from "../compaction/background/summary-writer.ts";
import { createInputError } from "../platform/error.ts";
import type { SessionQueueRegistry } from "../queue/session-queue-registry.ts";
import { removePendingToolCalls } from "../sessions/lifecycle/fork.ts";
import type { SessionLifecycle } from "../sessions/lifecycle/session-lifecycle.ts";
import { describeAbandonedBranch, resolveBranchPoint } from "../sessions/lifecycle/tree.ts";
import type { SessionLoader } from "../sessions/session-loader.ts";
import type { HistoryStore, KeyedRow, SessionStore } from "../storage/storage.ts";
import type { Content } from "../transcript/message.ts";
import type { Checkpoint } from "./inspection/checkpoints.ts";
import { type Branch, listBranches } from "./inspection/list-branches.ts";

export interface MoveOptions {
  /** Whether a model summarises the abandoned branch. If false, the note only states the branch's size. */
  summarize: boolean;
}

export interface BranchServiceDependencies {
  storage: SessionStore & HistoryStore;
  sessionLoader: SessionLoader;
  lifecycle: SessionLifecycle;
  summaries: SummaryWriter;
  queues: Pick<SessionQueueRegistry, "runTask">;
}

/** Navigates a session's entry tree without deleting entries. Session keys must be canonical. */
export class BranchService {
  readonly #dependencies: BranchServiceDependencies;

  constructor(dependencies: BranchServiceDependencies) {
    this.#dependencies = dependencies;
  }

  /** Returns the branches, newest first. Reads the whole transcript. */
  list(sessionKey: string): Promise<Branch[]> {
    return listBranches(this.#dependencies.storage, sessionKey);
  }

  /** Moves the leaf to before `entryId` if that is a user message, and returns its content; otherwise to after it. */
  rewind(sessionKey: string, entryId: string, moveOptions: MoveOptions): Promise<Content | undefined> {
    return this.#moveLeaf(sessionKey, entryId, moveOptions, { after: false });
  }

  async switchTo(sessionKey: string, leafEntryId: string, moveOptions: MoveOptions): Promise<void> {
    await this.#moveLeaf(sessionKey, leafEntryId, moveOptions, { after: true });
  }

  /** Forks to a new thread key at `entryId` (resolved as in `rewind`), or at the leaf if `entryId` is undefined. */
  async fork(
    sessionKey: string,
    entryId?: string,
    options = { after: false },
  ): Promise<KeyedRow & { message?: Content }> {
    const dependencies = this.#dependencies;
    const storedSession = await dependencies.storage.readSession(sessionKey);
    if (!storedSession) throw createInputError(`There is no session ${sessionKey}.`);
    const parent = dependencies.sessionLoader.createSnapshot(sessionKey, storedSession);
    const branchPoint =
      entryId === undefined ? undefined : await resolveBranchPoint(dependencies.storage, parent, entryId, options);
    const key = `${sessionKey}:thread:fork-${dependencies.sessionLoader.createEntryId()}`;
    return dependencies.queues.runTask(key, async (session) => {
      await dependencies.lifecycle.startFork(session, {
        parent,
        entries: branchPoint?.entries ?? removePendingToolCalls(parent.entries),
      });
      return { key, row: session.snapshot.row, message: branchPoint?.message };
    });
  }

  /** Forks at the last entry before the checkpoint's compaction. */
  async forkBeforeCompaction({ sessionKey, checkpointId, preCompaction }: Checkpoint): Promise<KeyedRow> {
    if (!preCompaction.leafId) throw createInputError(`Cannot fork: no entry precedes compaction ${checkpointId}.`);
    return this.fork(sessionKey, preCompaction.leafId, { after: true });
  }

  #moveLeaf(
    sessionKey: string,
    entryId: string,
    { summarize }: MoveOptions,
    options: { after: boolean },
  ): Promise<Content | undefined> {
    const dependencies = this.#dependencies;
    return dependencies.queues.runTask(sessionKey, async (session) => {
      if (!session.storedSession) throw createInputError(`There is no session ${session.key}.`);
      const branchPoint = await resolveBranchPoint(dependencies.storage, session.snapshot, entryId, options);
      if (branchPoint.leafId === session.snapshot.entries.at(-1)?.id) return undefined;
      const { items, note } = describeAbandonedBranch(session.snapshot, branchPoint);
      const summary =
        (summarize ? await dependencies.summaries.summariseBranch(session.snapshot, items) : undefined) ?? note;
      await dependencies.lifecycle.moveToBranchPoint(session, branchPoint, { summary });
      return branchPoint.message;
    });
  }
}
