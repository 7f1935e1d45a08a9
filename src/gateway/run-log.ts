import type { Engine } from "../engine/engine.ts";
import type { Log } from "../platform/log.ts";
import type { Outcome } from "../storage/input.ts";

export interface FinishedRun {
  key: string;
  runId: string;
  outcome: Outcome["kind"];
  errorKind?: string;
  /** Measured from the start of the turn. Undefined for a run without a turn, such as a command. */
  durationMs?: number;
}

/** Calls `listener` for each run that ends in this process, without message text. Returns an unsubscribe function. */
export function onRunFinished(engine: Pick<Engine, "on">, listener: (run: FinishedRun) => void): () => void {
  const startTimes = new Map<string, number>();
  return engine.on((event, isRemote) => {
    if (event.type !== "start" && event.type !== "end") return;
    const { key, runId } = event;
    const id = `${key} ${runId}`;
    if (event.type === "start") return void startTimes.set(id, performance.now());
    const { outcome } = event;
    const startedAt = startTimes.get(id);
    startTimes.delete(id);
    if (isRemote) return;
    const errorKind = outcome.kind === "failed" ? outcome.errorKind : undefined;
    const durationMs = startedAt && Math.round(performance.now() - startedAt);
    listener({ key, runId, outcome: outcome.kind, errorKind, durationMs });
  });
}

export function logRuns(engine: Pick<Engine, "on">, log: Log): void {
  onRunFinished(engine, (run) => log.info({ ...run }, "A run ended."));
}
