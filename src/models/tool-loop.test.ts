import "../../test/support/skip-syncs.ts";
import { expect, test } from "vitest";
import { createHarness } from "../../test/support/harness.ts";

test.each([
  [{}, "failed", 5],
  [{ path: "missing.txt" }, "replied", 8],
])("repeated read calls with %j: the turn has %s after %i requests", async (args, kind, requestCount) => {
  let stepCount = 0;
  const harness = await createHarness({
    script: () => (++stepCount < 8 ? { calls: [{ name: "read", arguments: args }] } : "ok"),
  });
  expect((await harness.sendAndWait("Read.")).kind).toBe(kind);
  expect(harness.model.requests).toHaveLength(requestCount);
});
