import type { SessionStore } from "../storage/storage.ts";

/** Runs `operation` while holding the claims of `keys`, acquired in sorted order to prevent a deadlock. */
export async function runWithClaims(
  storage: SessionStore,
  keys: string[],
  operation: () => Promise<void>,
): Promise<void> {
  await using claims = new AsyncDisposableStack();
  for (const key of new Set(keys.toSorted())) claims.adopt(await storage.acquireClaim(key), (claim) => claim.release());
  await operation();
}
