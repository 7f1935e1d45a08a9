const FLUSH_STATUSES = ["written", "nothing", "incomplete", "skipped", "failed"] as const;

type FlushStatus = (typeof FLUSH_STATUSES)[number];

/** The format of a session row's `memoryFlushResult`: a status, optionally followed by a reason for display. */
export type FlushResult = FlushStatus | `${FlushStatus}: ${string}`;

/** Undefined if `storedResult` is absent or has no known status, as after a manual edit. */
export function parseFlushStatus(storedResult: string | undefined): FlushStatus | undefined {
  return FLUSH_STATUSES.find((status) => status === storedResult?.split(":", 1)[0]);
}
