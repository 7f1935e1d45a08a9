import { getHeapStatistics } from "node:v8";
import { LIMITS, MB } from "../../platform/limits.ts";
import type { Log } from "../../platform/log.ts";
import { Semaphore } from "../../platform/semaphore.ts";
import type { MethodName } from "../methods/table.ts";
import { ResponseBacklog } from "./response-backlog.ts";

/** Methods whose memory use depends on stored data. None may wait for a model or a turn, as it holds a permit. */
const READ_METHODS: ReadonlySet<string> = new Set<MethodName>([
  "chat.history",
  "cron.list",
  "cron.runs",
  "outbound.list",
  "people.export",
  "sessions.branches.list",
  "sessions.compaction.branch",
  "sessions.compaction.explain",
  "sessions.compaction.get",
  "sessions.compaction.list",
  "sessions.context",
  "sessions.describe",
  "sessions.export",
  "sessions.fork",
  "sessions.image",
  "sessions.list",
  "sessions.notes",
  "sessions.search",
  "sessions.timeline",
  "sessions.tokens",
]);

export function isReadMethod(method: string): boolean {
  return READ_METHODS.has(method);
}

/** A read can hold two of the largest messages and their JSON text, all as two-byte strings. */
const HEAP_BYTES_PER_READ = 256 * MB;

function getReadPermitCount(): number {
  const maxReadsForHeap = Math.floor(getHeapStatistics().heap_size_limit / HEAP_BYTES_PER_READ);
  return Math.max(1, Math.min(LIMITS.concurrentReads, maxReadsForHeap));
}

/** The limits that all connections of a gateway share. */
export class BackPressure {
  readonly responses: ResponseBacklog;
  readonly #readPermits = new Semaphore(getReadPermitCount());

  constructor(log: Log) {
    this.responses = new ResponseBacklog(log);
  }

  /** Runs `task`, after waiting for a permit if `method` is a read. Rejects if `signal` aborts during the wait. */
  runMethod<T>(method: string, signal: AbortSignal, task: () => Promise<T>): Promise<T> {
    return isReadMethod(method) ? this.#readPermits.run(signal, task) : task();
  }
}
