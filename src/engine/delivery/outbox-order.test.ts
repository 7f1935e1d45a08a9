import { expect, test, vi } from "vitest";
import { createHarness, repeatWord } from "../../../test/support/harness.ts";

test("a reply keeps its position in the outbox when its first write fails", async () => {
  const harness = await createHarness();
  const address = { channel: "telegram", chatType: "direct", chatId: "1" };
  const { records, cluster } = harness.storage;
  let remainingFailures = 1;
  const injectFailure = (change) => (changes) =>
    changes.put?.[0]?.kind === "outbound" && remainingFailures-- > 0
      ? Promise.reject(new Error("full"))
      : change(changes);
  records.change = injectFailure(records.change.bind(records));
  if (cluster) {
    const acquireLease = cluster.acquireLease.bind(cluster);
    cluster.acquireLease = async (...args) => {
      const lease = await acquireLease(...args);
      return { ...lease, records: { ...lease.records, change: injectFailure(lease.records.change) } };
    };
  }
  const runs = [];
  for (const text of ["one", "two"]) {
    const receipt = await harness.receive({ text });
    await harness.engine.outbox.registerPendingReply(receipt, address);
    await harness.engine.waitUntilIdle();
    runs.push({ key: receipt.key, id: receipt.runId });
  }
  await vi.waitFor(() => expect(harness.logs.join()).toContain("Failed to write a reply to the outbox"));
  await harness.sendAndWait("This turn gives the second reply time to overtake the first.");
  harness.clock.advance(5000);
  await Promise.all(runs.map((run) => harness.engine.outbox.waitUntilEnqueued(run)));
  expect((await harness.engine.outbox.list()).map(({ value }) => value.text)).toEqual(["re: one", "re: two"]);
});

test("a compaction notice emitted after the turn follows the reply, also for a channel without an adapter", async () => {
  const config = { agents: { defaults: { compaction: { notifyUser: true } } } };
  const harness = await createHarness({ config, window: 16_000, script: () => "Noted." });
  const address = { channel: "signal", chatType: "direct", chatId: "1" };
  while (!harness.events.some(({ type }) => type === "notice")) {
    await harness.engine.outbox.registerPendingReply(await harness.receive({ text: repeatWord(2000) }), address);
    await harness.engine.waitUntilIdle();
  }
  await vi.waitFor(async () =>
    expect((await harness.engine.outbox.list()).slice(-2).map(({ value }) => value)).toMatchObject([
      { text: "Noted." },
      { text: expect.stringMatching(/^🧹[^\n]*$/), address },
    ]),
  );
});
