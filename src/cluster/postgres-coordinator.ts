import { KeyedMutex } from "../platform/keyed-mutex.ts";
import type { Log } from "../platform/log.ts";
import type { Cluster } from "../storage/cluster.ts";
import type { CancelRequest, Coordinator, Subscriber } from "./coordinator.ts";
import { Leadership } from "./leadership.ts";
import { RunEndPoller } from "./run-end-poller.ts";

const CANCEL_RETRY_INTERVAL_MS = 250;
/** Approximate time from the assignment of a key to its model call, from which on it occupies a slot. */
const KEY_STARTUP_MS = 100;

/** Gateways of different versions exchange these during a rolling restart. An unknown `type` is ignored. */
type ControlMessage<AbortReason> =
  | { type: "input"; key: string }
  | ({ type: "cancel" } & CancelRequest<AbortReason>)
  | { type: "discard"; key: string; by?: AbortReason };

/** The operations of this process that other gateways trigger. */
export interface ClusterHandlers<AbortReason> {
  isKeyBusy(key: string): boolean;
  wakeQueue(key: string): void;
  /** Does nothing unless this process holds the key's claim. */
  cancelClaimedRuns(request: CancelRequest<AbortReason>): Promise<void>;
  discardCompaction(key: string, reason?: AbortReason): void;
}

/** For one of several processes on a Postgres database. */
export function createPostgresCoordinator<Message extends object, AbortReason>(
  cluster: Cluster,
  log: Log,
  handlers: ClusterHandlers<AbortReason>,
): Coordinator<Message, AbortReason> {
  const leadership = new Leadership(log, cluster);
  const acceptMutex = new KeyedMutex();
  const subscribers = new Set<Subscriber<Message>>();
  const assignments = new Map<string, { assignedAt: number }>();
  const poller = new RunEndPoller({
    cluster,
    isKeyBusy: handlers.isKeyBusy,
    onRunEnd(run, outcome) {
      for (const subscriber of subscribers) subscriber.onRunEnd(run, outcome);
    },
  });
  const sendControl = (message: ControlMessage<AbortReason>): void => cluster.publish(message);
  let isStarted = false;

  cluster.subscribe((payload) => {
    if (!payload) return;
    const message = payload as ControlMessage<AbortReason>;
    if (message.type === "input") {
      // While a compaction keeps the key's job here, its next job cannot start on any gateway.
      if (assignments.has(message.key)) handlers.wakeQueue(message.key);
    } else if (message.type === "cancel") {
      // The sender repeats the request until it succeeds.
      handlers.cancelClaimedRuns(message).catch(() => {});
    } else if (message.type === "discard") handlers.discardCompaction(message.key, message.by);
    else for (const subscriber of subscribers) subscriber.onMessage(payload as Message);
  });

  return {
    isShared: true,
    leadership,
    async runWithLease(name, signal, operation) {
      const { records, release } = await cluster.acquireLease(name, signal);
      return operation(records).finally(release);
    },
    tryAcquireLease: (name) => cluster.tryAcquireLease(name),

    async start(worker) {
      await leadership.addTask(worker.recoverBackgroundWork);
      isStarted = true;
      await cluster.startWorker({
        onLeadershipAcquired(term) {
          log.info({}, "This gateway now runs the jobs and the channels.");
          worker.onLeadership(term);
          leadership.beginTerm(term);
        },
        getCapacity() {
          const cutoffTime = performance.now() - KEY_STARTUP_MS;
          const startingKeys = [...assignments.values()].filter(({ assignedAt }) => assignedAt > cutoffTime);
          return worker.getFreeSlotCount() - startingKeys.length;
        },
        async processKey(key, isResumed) {
          const assignment = { assignedAt: performance.now() };
          assignments.set(key, assignment);
          try {
            await worker.processKey(key, isResumed);
          } finally {
            if (assignments.get(key) === assignment) assignments.delete(key);
          }
        },
      });
    },
    stopAcceptingKeys: () => cluster.stopWorker(),
    // A CLI command or a library instance never starts, and runs its own inputs.
    canProcessKey: (key) => !isStarted || assignments.has(key),
    isClaimRequested: (key) => cluster.hasClaimWaiter(key),
    // Queries can overtake each other. Storage cannot order them itself: reads precede each input, and "stop" must
    // find the previous message in the inbox.
    acceptInOrder: (key, accept) => acceptMutex.run(key, accept),
    announceInput: (key) => sendControl({ type: "input", key }),

    publish: (message) => cluster.publish(message),
    subscribe: (subscriber) => void subscribers.add(subscriber),
    watchRun: (run, options) => poller.watch(run, options),
    unwatchRun: (run) => poller.unwatch(run),
    get pendingWork() {
      return poller.pendingWork;
    },

    // Sends the request to the holder of the claim. If there is none, this process acquires the claim.
    async cancelRuns(request, { abortWithClaim, waitForOutcomes }) {
      if (request.runIds.length === 0) return;
      const sendRequest = (): void => sendControl({ type: "cancel", ...request });
      using _retryTimer = setInterval(sendRequest, CANCEL_RETRY_INTERVAL_MS);
      const controller = new AbortController();
      sendRequest();
      await Promise.race([waitForOutcomes(controller.signal), abortWithClaim()]).finally(() => controller.abort());
    },
    broadcastDiscard: (key, by) => sendControl({ type: "discard", key, by }),
    close: () => poller.close(),
  };
}
