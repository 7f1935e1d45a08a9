import type { Cluster } from "../storage/cluster.ts";
import type { RunRef, Subscriber, WatchOptions } from "./coordinator.ts";

const POLL_INTERVAL_MS = 1000;

interface PollerDependencies extends Pick<Subscriber<never>, "onRunEnd"> {
  cluster: Pick<Cluster, "getRunStates">;
  isKeyBusy(key: string): boolean;
}

/**
 * Polls storage for runs whose `end` event was lost. Without it a caller would wait forever, and a session that still
 * appeared to be running would get no more heartbeats.
 */
export class RunEndPoller {
  readonly #dependencies: PollerDependencies;
  /** `isDue` is set by a run's first poll, so a short run costs no query. */
  readonly #runs = new Map<string, RunRef & WatchOptions & { isDue?: boolean }>();
  readonly #timer = setInterval(() => this.#poll().catch(() => {}), POLL_INTERVAL_MS).unref();
  #idleResolvers?: PromiseWithResolvers<void>;

  constructor(dependencies: PollerDependencies) {
    this.#dependencies = dependencies;
  }

  get pendingWork(): Promise<void> | undefined {
    return this.#idleResolvers?.promise;
  }

  watch({ key, runId }: RunRef, options: WatchOptions): void {
    Object.assign(this.#runs.getOrInsert(`${key} ${runId}`, { key, runId }), options);
    if (!options.isAwaited) return;
    this.#idleResolvers ??= Promise.withResolvers();
    this.#timer.ref();
  }

  unwatch({ key, runId }: RunRef): void {
    this.#runs.delete(`${key} ${runId}`);
    this.#resolveIfIdle();
  }

  close(): void {
    clearInterval(this.#timer);
    this.#runs.clear();
    this.#resolveIfIdle();
  }

  async #poll(): Promise<void> {
    const { cluster, isKeyBusy, onRunEnd } = this.#dependencies;
    const runs = [...this.#runs.values()].filter(({ key, isAwaited }) => isAwaited || !isKeyBusy(key));
    const dueRuns = runs.filter(({ isDue }) => isDue);
    for (const run of runs) run.isDue = true;
    const states = dueRuns.length > 0 ? await cluster.getRunStates(dueRuns) : [];
    for (const [index, run] of dueRuns.entries()) {
      const state = states[index];
      if (state === "open") run.wasStored = true;
      else {
        this.unwatch(run);
        if (state || run.wasStored) onRunEnd(run, state);
      }
    }
  }

  #resolveIfIdle(): void {
    if (this.#runs.values().some(({ isAwaited }) => isAwaited)) return;
    this.#timer.unref();
    this.#idleResolvers?.resolve();
    this.#idleResolvers = undefined;
  }
}
