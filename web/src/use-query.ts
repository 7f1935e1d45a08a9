import { useEffect, useMemo, useState } from "preact/hooks";
import { ConnectionLost } from "../../src/gateway/connection.ts";
import type { MethodName, ParamsOf, ResultOf } from "../../src/gateway/methods/table.ts";
import { describeError } from "../../src/platform/error.ts";
import { type ClientEvent, gateway } from "./gateway-client.ts";

export interface Query<Data> {
  /** The latest result, retained during a reload. */
  data?: Data;
  error?: string;
  reload(): void;
}

/** Throttles reloads, because a busy gateway emits events faster than a user can read the results. */
const RELOAD_INTERVAL_MS = 250;

/** Calls method `name`, and reloads after a reconnection and after each event for which `isStale` returns true. */
export function useQuery<Name extends MethodName>(
  name: Name,
  params: ParamsOf<Name>,
  isStale: (event: ClientEvent) => boolean = () => false,
): Query<ResultOf<Name>> {
  const [state, setState] = useState<{ data?: ResultOf<Name>; error?: string }>({});
  const requestKey = JSON.stringify([name, params]);
  const { reload, stop } = useMemo(
    () =>
      createCoalescingLoader(async (isActive) => {
        const nextState = await gateway.call(name, params).then(
          (data) => ({ data }),
          (error: unknown) => (error instanceof ConnectionLost ? undefined : { error: describeError(error) }),
        );
        if (nextState && isActive()) setState(nextState);
      }),
    [requestKey],
  );
  useEffect(() => {
    reload();
    const unsubscribe = gateway.on((event) => (event.event === "connected" || isStale(event)) && reload());
    return () => {
      unsubscribe();
      stop();
    };
  }, [reload]);
  return { ...state, reload };
}

/** Serializes calls of `load`. All `reload` calls during a load cause one more load, `intervalMs` after it. */
export function createCoalescingLoader(
  load: (isActive: () => boolean) => Promise<void>,
  intervalMs = RELOAD_INTERVAL_MS,
): { reload(): void; stop(): void } {
  let [isRunning, isPending, isActive] = [false, false, true];
  const runLoop = async (): Promise<void> => {
    for (isRunning = true; isPending && isActive; await new Promise((resolve) => setTimeout(resolve, intervalMs))) {
      isPending = false;
      await load(() => isActive);
    }
    isRunning = false;
  };
  return {
    reload() {
      isPending = true;
      if (!isRunning) void runLoop();
    },
    stop() {
      isActive = false;
    },
  };
}

export const isSessionChange = ({ event }: ClientEvent): boolean => event === "sessions.changed";

export function createSessionChangeFilter(key: string): (event: ClientEvent) => boolean {
  return ({ event, payload }) => event === "sessions.changed" && payload.sessionKey === key;
}
