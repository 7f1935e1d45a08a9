import { expect, test } from "vitest";
import { createHarness, repeatWord } from "../../test/support/harness.ts";

const DAY_MS = 86_400_000;

/** Each call costs 25 cents. */
async function createPricedHarness(spending, previousHarness) {
  const harness = await (previousHarness?.restart() ??
    createHarness({ config: { agents: { defaults: { spending } } } }));
  const { call } = harness.model;
  harness.model.call = async (request) => {
    const response = await call(request);
    response.message.usage.cost = { total: 0.25 };
    return response;
  };
  return harness;
}

test("totals are grouped by purpose, and persist across resets and restarts", async () => {
  let harness = await createPricedHarness();
  for (const text of [repeatWord(2000), "/compact", "/new"]) await harness.sendAndWait(text);
  await harness.engine.cron.run(
    (
      await harness.engine.cron.add({
        name: "a",
        schedule: { kind: "every", everyMs: DAY_MS * 9 },
        payload: { kind: "agentTurn", message: "Go." },
      })
    ).id,
  );
  await harness.engine.waitUntilIdle();
  harness = await createPricedHarness(undefined, harness);
  harness.clock.advance(DAY_MS);
  expect((await harness.sendAndWait("/usage")).text).toMatch(
    /^Today: \$0\.00.*\nThis month: \$1\.00 \(4 calls.*\n- cron.*\n- flush.*\n- summary.*\n- turn: \$0\.2500/,
  );
  expect((await harness.receiveAndWait({ text: "/usage" })).text).toMatch(/In all: \$0\.00/);
});

test("a per-person cap warns at 80%, and blocks all of that person's chats until the next period", async () => {
  const harness = await createPricedHarness({ perPerson: { dailyUsd: 1.25 } });
  const outcomes = [];
  for (let index = 0; index < 6; index++)
    outcomes.push(await harness.receiveAndWait(index % 2 ? { chatType: "group", chatId: "g" } : {}));
  expect(outcomes.map(({ notices, error }) => notices?.[0] ?? error)).toEqual([
    ...[undefined, undefined, undefined, "80% of the person's daily spending cap of $1.25 is used.", undefined],
    expect.stringMatching(/^100% of the person's daily/),
  ]);
  expect([(await harness.receiveAndWait({ senderId: "2" })).kind, (await harness.sendAndWait("Hello.")).kind]).toEqual([
    "replied",
    "replied",
  ]);
  harness.clock.advance(DAY_MS);
  expect((await harness.receiveAndWait({})).kind).toBe("replied");
});

test("an agent's cap applies to every sender, and the rejected message is stored", async () => {
  const harness = await createPricedHarness({ monthlyUsd: 0.25 });
  await harness.receiveAndWait({});
  expect((await harness.sendAndWait("Hello.")).error).toMatch(/agent's monthly spending cap/);
  expect(await harness.readHistory()).toContain("user: Hello.");
});

test("an attempt that reaches the cap is not retried", async () => {
  const harness = await createHarness({
    config: { agents: { defaults: { spending: { dailyUsd: 0.25 } } } },
    script: () => ({ text: "Some words", error: "Overloaded", status: 503, retryAfterMs: 0 }),
  });
  harness.model.calculateCost = () => ({ total: 0.25 });
  expect((await harness.sendAndWait("Hello.")).error).toMatch(/agent's daily spending cap/);
  expect(harness.model.requests).toHaveLength(1);
});

test("a model without a price is not counted as free", async () => {
  const harness = await createHarness();
  harness.model.isUnpriced = true;
  await harness.sendAndWait("Hello.");
  expect((await harness.sendAndWait("/usage")).text).toMatch(/^Today: price unknown/);
});
