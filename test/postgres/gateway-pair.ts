import { createHarness } from "../support/harness.ts";

export const WAIT_OPTIONS = { timeout: 5000 };

/** Creates two gateways on one database. `front` dequeues no keys, so every turn runs on `worker`. */
export async function createGatewayPair(options = {}) {
  const worker = await createHarness(options);
  const front = await createHarness({ ...options, dir: worker.dir, clock: worker.clock });
  front.engine.stopClaimingWork();
  return { worker, front };
}
