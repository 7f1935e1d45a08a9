import type { MemoryInjector } from "../../memory/memory-injection.ts";
import { MEMORY_FILE } from "../../memory/notes.ts";
import { createInputError } from "../../platform/error.ts";
import type { EngineEvent } from "../../queue/events.ts";
import type { Draft, RunRegistry } from "../../queue/run-registry.ts";
import type { SessionQueueRegistry } from "../../queue/session-queue-registry.ts";
import type { SessionLifecycle } from "../../sessions/lifecycle/session-lifecycle.ts";
import type { HistoryStore, Pin, SessionStore, Storage, WorkspaceStore } from "../../storage/storage.ts";
import { toContextMessage } from "../../transcript/context-messages.ts";
import { type CompactionEntry, getEntryMetadata, type Section, splitSections } from "../../transcript/entry.ts";
import { type Block, type ImageContent, toBlocks } from "../../transcript/message.ts";
import type { TimelineDependencies } from "./timeline.ts";
import { readTimeline, type Timeline, type TimelineQuery } from "./timeline.ts";
import { readTokenSeries } from "./token-series.ts";

export interface CompactionDetail {
  /** The summary text, split into sections by origin. */
  sections: { name: Section["name"]; text: string }[];
  /** The range of replaced messages. Undefined if the compaction only shortened an earlier summary. */
  span?: { messages: number; firstId: string; lastId: string; from: number; to: number };
}

export interface InspectorDependencies extends TimelineDependencies {
  storage: HistoryStore & SessionStore & WorkspaceStore & Pick<Storage, "search">;
  lifecycle: SessionLifecycle;
  memory: MemoryInjector;
  queues: Pick<SessionQueueRegistry, "runTask">;
  runs: Pick<RunRegistry, "getDraft">;
  emit(event: EngineEvent): void;
}

/** Reports what a session's context contains and what compaction removed. Session keys must be canonical. */
export class SessionInspector {
  readonly #dependencies: InspectorDependencies;

  constructor(dependencies: InspectorDependencies) {
    this.#dependencies = dependencies;
  }

  getTimeline(key: string, query: TimelineQuery): Promise<Timeline> {
    return readTimeline(this.#dependencies, key, query);
  }

  getDraft(key: string): Draft | undefined {
    return this.#dependencies.runs.getDraft(key);
  }

  getTokenSeries(key: string, cursor?: string): ReturnType<typeof readTokenSeries> {
    return readTokenSeries(this.#dependencies.storage, key, cursor);
  }

  /** Returns the image at index `block` of the entry at the timeline cursor `cursor`. */
  async getImage(
    key: string,
    { cursor, block, sessionId }: { cursor: string; block: number; sessionId?: string },
  ): Promise<ImageContent> {
    for await (const { entry } of this.#dependencies.storage.walkBranch(key, { cursor }, sessionId)) {
      const contentBlock = toBlocks<Block>(toContextMessage(entry)?.content ?? "")[block];
      if (contentBlock?.type === "image") return contentBlock;
      break;
    }
    throw createInputError(`Content block ${block} of the entry at cursor "${cursor}" is missing or is not an image.`);
  }

  async getCompaction(key: string, id: string): Promise<CompactionDetail> {
    let [compaction, previousCompaction]: (CompactionEntry | undefined)[] = [];
    let isReplaced = false;
    let span: CompactionDetail["span"];
    for await (const { entry } of this.#dependencies.storage.walkBranch(key)) {
      if (entry.type === "compaction" && compaction) previousCompaction ??= entry;
      if (entry.type === "compaction" && entry.id === id) compaction = entry;
      if (isReplaced && entry.type === "message") {
        const time = Date.parse(entry.timestamp) || 0;
        span = {
          lastId: entry.id,
          to: time,
          ...span,
          firstId: entry.id,
          from: time,
          messages: (span?.messages ?? 0) + 1,
        };
      }
      isReplaced ||= entry.id === compaction?.firstKeptEntryId;
      if (entry.id === previousCompaction?.firstKeptEntryId) break;
    }
    if (!compaction) throw createInputError(`${key} has no compaction "${id}".`);
    const { summary: text } = compaction;
    return {
      sections: splitSections(
        text,
        getEntryMetadata(compaction).sections ?? [{ name: "summary", length: text.length }],
      ),
      span,
    };
  }

  listPins(key: string): Promise<Pin[]> {
    return this.#dependencies.storage.listPins(key);
  }

  /** Adds or removes a pin, or replaces one if both `add` and `remove` are set. Waits for a running turn. */
  changePins(key: string, { add, remove }: { add?: string; remove?: string }): Promise<Pin[]> {
    const dependencies = this.#dependencies;
    return dependencies.queues.runTask(key, async (session) => {
      const currentPins = await dependencies.storage.listPins(key);
      const removedIndex = currentPins.findIndex(({ text }) => text === remove);
      const remainingPins = currentPins.filter(({ text }) => text !== remove);
      const newPins =
        add === undefined
          ? remainingPins
          : await dependencies.memory.appendPin(session.snapshot, { text: add }, remainingPins);
      // A replaced pin keeps its index, which is its number in /unpin.
      if (removedIndex >= 0) newPins.splice(removedIndex, 0, ...newPins.splice(remainingPins.length));
      await dependencies.lifecycle.ensureWritable(session);
      await session.commit({ pins: newPins });
      dependencies.emit({ type: "session", key, change: "patch" });
      return newPins;
    });
  }

  /** Returns the audience's memory files, newest first, and the text of `requestedPath` (default: the first). */
  async getNotes(key: string, requestedPath?: string): Promise<{ paths: string[]; path?: string; text?: string }> {
    const { storage } = this.#dependencies;
    const { agent, audience } = await this.#dependencies.sessionLoader.readSnapshot(key);
    const directory = storage.getDirectory(agent.id, audience);
    const dailyNotePaths = ((await directory.list("memory")) ?? [])
      .filter((name) => name.endsWith(".md"))
      .map((name) => `memory/${name}`);
    const paths = [
      ...((await directory.list("."))?.includes(MEMORY_FILE) ? [MEMORY_FILE] : []),
      ...dailyNotePaths.reverse(),
    ];
    const path = requestedPath ?? paths[0];
    if (path !== undefined && !paths.includes(path))
      throw createInputError(`${path} is not one of this session's notes.`);
    return { paths, path, text: path && (await directory.read(path)) };
  }
}
