import type { Log } from "../platform/log.ts";
import type { Lease } from "../storage/cluster.ts";
import type { Records } from "../storage/records.ts";
import type { Coordinator } from "./coordinator.ts";
import { Leadership } from "./leadership.ts";

/** For a process with exclusive access to its storage: it holds every lease, processes every key and always leads. */
export function createLocalCoordinator<Message, AbortReason>(
  storage: { records: Records },
  log: Log,
): Coordinator<Message, AbortReason> {
  const leadership = new Leadership(log);
  return {
    isShared: false,
    leadership,
    pendingWork: undefined,
    runWithLease: (_name, _signal, operation) => operation(storage.records),
    tryAcquireLease: async (): Promise<Lease> => ({ records: storage.records, release: async () => {} }),
    async start(worker) {
      await worker.recoverInboxes();
      await worker.recoverBackgroundWork();
      worker.onLeadership();
      leadership.beginTerm();
    },
    canProcessKey: () => true,
    isClaimRequested: async () => false,
    // File storage preserves call order, and concurrent calls share a sync.
    acceptInOrder: (_key, accept) => accept(),
    cancelRuns: (_request, strategies) => strategies.abortDirectly(),
    // There is no other process to notify or to watch.
    stopAcceptingKeys() {},
    announceInput() {},
    publish() {},
    subscribe() {},
    watchRun() {},
    unwatchRun() {},
    broadcastDiscard() {},
    close() {},
  };
}
