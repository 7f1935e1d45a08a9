import type { LeaseProvider } from "../cluster/coordinator.ts";
import type { Config } from "../config/config.ts";
import type { Clock } from "../platform/clock.ts";
import { ClockStepFilter } from "../platform/clock-step-filter.ts";
import { describeError } from "../platform/error.ts";
import { forEachWithYield } from "../platform/iteration.ts";
import type { Log } from "../platform/log.ts";
import { Semaphore } from "../platform/semaphore.ts";
import type { EngineEvent } from "../queue/events.ts";
import type { SessionQueueRegistry } from "../queue/session-queue-registry.ts";
import type { Cron } from "../schedule/cron.ts";
import { getMainKey } from "../sessions/key.ts";
import { parseAgentId } from "../storage/key.ts";
import type { Inventory } from "../storage/retention.ts";
import type { InboxStore, RecordStore, RowStore, Storage } from "../storage/storage.ts";
import { type CleanupPlan, planCleanup } from "./plan-cleanup.ts";
import { buildCleanupReport, type CleanupReport, listRemovals, type RemovalRecord } from "./report.ts";

export interface CleanupRequest {
  /** Apply the removals regardless of `session.maintenance.mode`. */
  enforce?: boolean;
  dryRun?: boolean;
  fixMissing?: boolean;
  /** An additional session key to protect. */
  activeKey?: string;
}

export type CleanupResult = CleanupReport & { mode: "warn" | "enforce"; dryRun: boolean; applied: boolean };

interface AgentState {
  sweptAt: number;
  /** The row count after the last sweep if that sweep could not meet a limit, and otherwise 0. */
  protectedRowCount: number;
  cancelTimer?: () => void;
  warning?: string;
}

const SWEEP_INTERVAL_MS = 5 * 60_000;
const SWEEP_DELAY_MS = { enforce: 500, warn: 10_000 };
const REMOVALS_PER_LOG_LINE = 250;

export interface MaintenanceDependencies {
  config: Config;
  storage: RowStore & InboxStore & RecordStore & Pick<Storage, "retention">;
  coordinator: LeaseProvider;
  queues: Pick<SessionQueueRegistry, "isBusy">;
  clock: Clock;
  log: Log;
  emit(event: EngineEvent): void;
}

/** Enforces `session.maintenance`. Only writes trigger a sweep, never reads or startup. */
export class Maintenance {
  readonly #dependencies: MaintenanceDependencies;
  readonly #cron: Cron;
  readonly #stepFilter: ClockStepFilter;
  readonly #mutex = new Semaphore(1);
  readonly #closeController = new AbortController();
  readonly #agentStates = new Map<string, AgentState>();
  readonly #pendingCleanups = new Set<Promise<unknown>>();

  constructor(dependencies: MaintenanceDependencies, cron: Cron) {
    this.#dependencies = dependencies;
    this.#cron = cron;
    this.#stepFilter = new ClockStepFilter(dependencies.clock);
  }

  cleanup(agentId: string, request: CleanupRequest): Promise<CleanupResult> {
    return this.#enqueueCleanup(agentId, request, 0);
  }

  get warnings(): string[] {
    return [...this.#agentStates.values()].flatMap(({ warning }) => warning ?? []);
  }

  get pendingWork(): Promise<unknown> | undefined {
    return this.#pendingCleanups.values().next().value;
  }

  handleEvent(event: EngineEvent): void {
    if (event.type !== "session" || (event.change !== "turn" && event.change !== "create")) return;
    const { clock, config, storage } = this.#dependencies;
    const { mode, maxEntries } = config.session.maintenance;
    const agentId = parseAgentId(event.key);
    const state = this.#getAgentState(agentId);
    const scheduleSweep = (): void => {
      if (!this.#closeController.signal.aborted)
        state.cancelTimer ??= clock.startTimer(SWEEP_DELAY_MS[mode], () => this.#startSweep(agentId));
    };
    if (Math.abs(clock.now() - state.sweptAt) >= SWEEP_INTERVAL_MS) scheduleSweep();
    else if (mode === "enforce" && event.change === "create") {
      // Rows that the last sweep could not remove do not trigger another sweep.
      const maxRowCount = Math.max(maxEntries, state.protectedRowCount) + computeTolerance(maxEntries);
      storage.listRows({ agentId, limit: 0 }).then(
        ({ total }) => total > maxRowCount && scheduleSweep(),
        () => {},
      );
    }
  }

  close(): void {
    this.#closeController.abort();
    for (const { cancelTimer } of this.#agentStates.values()) cancelTimer?.();
  }

  #startSweep(agentId: string): void {
    const { clock, config, log } = this.#dependencies;
    Object.assign(this.#getAgentState(agentId), { sweptAt: clock.now(), cancelTimer: undefined });
    if (!config.agents.has(agentId)) return;
    this.#enqueueCleanup(agentId, {}, computeTolerance(config.session.maintenance.maxEntries)).catch(
      (error: unknown) => {
        if (!this.#closeController.signal.aborted)
          log.error({ agentId }, `Maintenance failed: ${describeError(error)}`);
      },
    );
  }

  #enqueueCleanup(agentId: string, request: CleanupRequest, tolerance: number): Promise<CleanupResult> {
    const { signal } = this.#closeController;
    const runCleanup = (): Promise<CleanupResult> => this.#runCleanup(agentId, request, tolerance);
    const resultPromise = this.#mutex.run(signal, () =>
      this.#dependencies.coordinator.runWithLease("maintenance", signal, runCleanup),
    );
    const completion = resultPromise.catch(() => {}).finally(() => this.#pendingCleanups.delete(completion));
    this.#pendingCleanups.add(completion);
    return resultPromise;
  }

  async #runCleanup(agentId: string, request: CleanupRequest, tolerance: number): Promise<CleanupResult> {
    const { config, storage, queues } = this.#dependencies;
    const { dryRun = false, fixMissing = false, activeKey } = request;
    const settings = config.session.maintenance;
    const mode = request.enforce ? "enforce" : settings.mode;
    const { ids: jobIds } = await this.#cron.read();
    const hasJob = (key: string): boolean => !key.includes(":run:") && (jobIds?.has(key.split(":")[3]) ?? true);
    const inventory = await storage.retention.listInventory(agentId, this.#closeController.signal);
    const protectedKeys = new Set([getMainKey(config, agentId), activeKey, ...(await storage.listPendingKeys())]);
    const plan = await planCleanup(inventory, {
      ...{
        ...settings,
        now: this.#stepFilter.getExpiryTime(),
        runRetention: config.cron.sessionRetention,
        tolerance,
        fixMissing,
        hasJob,
      },
      isProtected: (key) => protectedKeys.has(key) || queues.isBusy(key),
    });
    const applied = !dryRun && mode === "enforce";
    // Expired runs, and the rows that `fixMissing` selects, are also removed in `warn` mode.
    const shouldApply = ({ reason }: Pick<RemovalRecord, "reason">): boolean =>
      applied || reason === "retention" || reason === "missing";
    const effectivePlan = applied
      ? plan
      : { ...plan, sessions: plan.sessions.filter(shouldApply), files: plan.files.filter(shouldApply) };
    const appliedRemovals = dryRun ? [] : await this.#applyPlan(inventory, effectivePlan);
    const report = buildCleanupReport(inventory, plan, applied ? appliedRemovals : await listRemovals(plan), settings);
    if (!dryRun) this.#updateWarning(agentId, report, report.removals.length - appliedRemovals.length);
    return { ...report, mode, dryRun, applied };
  }

  async #applyPlan(inventory: Inventory, plan: CleanupPlan): Promise<RemovalRecord[]> {
    const { storage, queues, log, emit, config } = this.#dependencies;
    const removalsByName = new Map<string, RemovalRecord>();
    await forEachWithYield(await listRemovals(plan), (removal) => removalsByName.set(removal.name, removal));
    const appliedRemovals: RemovalRecord[] = [];
    let loggedCount = 0;
    const logRemovals = (): void => {
      if (loggedCount < appliedRemovals.length) log.info({ removals: appliedRemovals.slice(loggedCount) }, "Cleanup");
      loggedCount = appliedRemovals.length;
    };
    const recordRemoval = (name: string): void => {
      if (appliedRemovals.push(removalsByName.get(name) as RemovalRecord) % REMOVALS_PER_LOG_LINE > 0) return;
      logRemovals();
      emit({
        type: "cleanup",
        key: getMainKey(config, inventory.agentId),
        done: appliedRemovals.length,
        total: removalsByName.size,
      });
    };
    const removal = { sessions: plan.sessions, files: plan.files.map(({ file }) => file) };
    const watcher = {
      isBusy: (key: string) => queues.isBusy(key),
      onRemoved: recordRemoval,
      signal: this.#closeController.signal,
    };
    if (removalsByName.size > 0) await storage.retention.remove(inventory, removal, watcher).finally(logRemovals);
    return appliedRemovals;
  }

  /** Logs a warning only when it first appears. `status` shows it until it clears. */
  #updateWarning(agentId: string, report: CleanupReport, unappliedCount: number): void {
    const state = this.#getAgentState(agentId);
    const sessionCount = report.beforeCount - report.afterCount - report.expiredRuns;
    const previewMessage = `Maintenance would remove ${sessionCount} sessions and ${unappliedCount - sessionCount} files. See tidemark sessions cleanup --dry-run.`;
    const problems = [...(unappliedCount > 0 ? [previewMessage] : []), ...report.unmet];
    const warning = problems.length > 0 ? `Agent ${agentId}: ${problems.join(" ")}` : undefined;
    if (warning && !state.warning) this.#dependencies.log.warn({ agentId }, warning);
    Object.assign(state, { warning, protectedRowCount: report.unmet.length > 0 ? report.afterCount : 0 });
  }

  #getAgentState(agentId: string): AgentState {
    return this.#agentStates.getOrInsert(agentId, { sweptAt: 0, protectedRowCount: 0 });
  }
}

/** Returns how many rows may exceed `maxEntries`, so that a large store is capped in batches. */
function computeTolerance(maxEntries: number): number {
  return maxEntries < 50 ? 0 : Math.max(25, Math.ceil(maxEntries / 10));
}
