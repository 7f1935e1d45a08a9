import { setTimeout as sleep } from "node:timers/promises";
import type { Coordinator } from "../cluster/coordinator.ts";
import type { CompactionScheduler } from "../compaction/background/compaction-scheduler.ts";
import type { Config } from "../config/config.ts";
import type { Maintenance } from "../maintenance/maintenance.ts";
import type { FlushScheduler } from "../memory/flush-scheduler.ts";
import type { CallLimiter } from "../models/call-limiter.ts";
import type { Log } from "../platform/log.ts";
import { waitWithTimeout } from "../platform/wait-with-timeout.ts";
import { RunAbortedError } from "../queue/run-outcome.ts";
import type { SessionQueueRegistry } from "../queue/session-queue-registry.ts";
import type { Heartbeats } from "../schedule/heartbeats.ts";
import type { Scheduler } from "../schedule/scheduler.ts";
import { parseKey } from "../sessions/key.ts";
import { StorageInterruptedError } from "../storage/interrupted-error.ts";
import { parseAgentId } from "../storage/key.ts";
import type { Storage } from "../storage/storage.ts";
import type { McpTools } from "../tools/mcp/mcp-tools.ts";
import type { ChatService } from "./chat-service.ts";
import type { ConversationService } from "./conversation-service.ts";
import type { IdentityMigration } from "./people/identity-migration.ts";

const FAILURE_BACKOFF_MS = 5000;

interface EngineLifecycleDependencies {
  config: Config;
  storage: Pick<Storage, "listPendingKeys" | "close">;
  log: Log;
  mcp: McpTools;
  coordinator: Coordinator;
  callLimiter: Pick<CallLimiter, "availableCapacity">;
  queues: SessionQueueRegistry;
  flushes: FlushScheduler;
  compactions: CompactionScheduler;
  scheduler: Scheduler;
  heartbeats: Heartbeats;
  maintenance: Maintenance;
  identityMigration: IdentityMigration;
  chat: ChatService;
  conversations: ConversationService;
}

/** Starts and stops the engine's services in dependency order. */
export class EngineLifecycle {
  readonly #dependencies: EngineLifecycleDependencies;
  #closePromise?: Promise<void>;

  constructor(dependencies: EngineLifecycleDependencies) {
    this.#dependencies = dependencies;
  }

  /**
   * Continues the work that an earlier process acknowledged and did not finish, for `onlyKey` or for all sessions. For
   * all, it also starts the scheduler and the heartbeats.
   */
  async resume(onlyKey?: string): Promise<void> {
    const { storage, mcp, coordinator, callLimiter, flushes, scheduler, heartbeats, identityMigration } =
      this.#dependencies;
    // A library instance can share the storage without having the gateway's identity links in its config.
    if (!onlyKey || parseKey(onlyKey).peer !== undefined) await identityMigration.ensureComplete();
    if (onlyKey) {
      await this.#resumeInbox(onlyKey);
      return flushes.resume(onlyKey);
    }
    await coordinator.start({
      getFreeSlotCount: () => callLimiter.availableCapacity,
      processKey: (key, isResumed) => this.#processKey(key, isResumed),
      recoverInboxes: async () => {
        for (const key of await storage.listPendingKeys()) await this.#resumeInbox(key);
      },
      recoverBackgroundWork: () => flushes.resume(),
      onLeadership(term) {
        scheduler.start(term);
        heartbeats.start(term);
      },
    });
    void mcp.list();
  }

  /** Leaves new work to the other gateways of a cluster. */
  stopClaimingWork(): void {
    this.#dependencies.coordinator.stopAcceptingKeys();
  }

  /** Resolves when no turn and no background task is running. */
  async waitUntilIdle(): Promise<void> {
    const { queues, compactions, flushes, coordinator, scheduler, heartbeats, maintenance } = this.#dependencies;
    const services = [queues, compactions, flushes, coordinator, scheduler, heartbeats, maintenance];
    const findPendingWork = (): Promise<unknown> | undefined =>
      services
        .values()
        .map((service) => service.pendingWork)
        .find(Boolean);
    for (let pendingWork = findPendingWork(); pendingWork; pendingWork = findPendingWork()) await pendingWork;
  }

  /** Rejects new messages and waits up to `graceMs` for running work. Unfinished work resumes at the next start. */
  close(graceMs = 0): Promise<void> {
    this.#closePromise ??= this.#close(graceMs);
    return this.#closePromise;
  }

  get isClosing(): boolean {
    return this.#closePromise !== undefined;
  }

  async #resumeInbox(key: string): Promise<void> {
    const { config, log, queues, conversations } = this.#dependencies;
    await conversations.recordInterruptedInput(key);
    if (config.agents.has(parseAgentId(key))) await queues.resume(key);
    else log.warn({ key }, "Messages are waiting for an agent that is no longer in the config.");
  }

  /** Keeps `key` assigned until its background work has ended too, so that no other gateway starts the same work. */
  async #processKey(key: string, isResumed: boolean): Promise<void> {
    const { config, queues, compactions, flushes } = this.#dependencies;
    // Another gateway's config may already have the agent.
    if (!config.agents.has(parseAgentId(key))) return;
    try {
      if (isResumed) await Promise.all([queues.resume(key), flushes.resume(key)]);
      for (;;) {
        await queues.drainInbox(key);
        const backgroundWork =
          compactions.getPendingWork(key) ?? flushes.getPendingWork(key) ?? queues.getPendingWork(key);
        if (!backgroundWork) return;
        await backgroundWork;
      }
    } catch (error) {
      // The key is reassigned at once, so a persistent error would cause a busy loop.
      if (!(error instanceof StorageInterruptedError || error instanceof RunAbortedError))
        await sleep(FAILURE_BACKOFF_MS, undefined, { ref: false });
      throw error;
    }
  }

  async #close(graceMs: number): Promise<void> {
    const { chat, scheduler, heartbeats, maintenance } = this.#dependencies;
    this.stopClaimingWork();
    chat.rejectNewMessages();
    for (const service of [scheduler, heartbeats, maintenance]) service.close();
    await waitWithTimeout(graceMs, this.waitUntilIdle());

    const { queues, compactions, flushes, coordinator, conversations, mcp, storage } = this.#dependencies;
    const abortReason = new RunAbortedError("shutdown", "Tidemark is shutting down.");
    for (const service of [queues, compactions, flushes, coordinator, conversations]) service.close(abortReason);
    // Only a wait for another process's lock reaches this timeout, and closing the storage cancels that wait.
    await waitWithTimeout(1000, this.waitUntilIdle());
    await Promise.all([mcp.close(), storage.close()]);
  }
}
