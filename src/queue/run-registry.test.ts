import * as fc from "fast-check";
import { expect, test, vi } from "vitest";
import { createHarness } from "../../test/support/harness.ts";
import { createLocalCoordinator } from "../cluster/local-coordinator.ts";
import { FakeClock } from "../testing/fake-clock.ts";
import { RunRegistry } from "./run-registry.ts";

const RUN = { key: "agent:main:main", runId: "1" };
const OUTCOME = { kind: "replied", text: "Done." };

function createRegistry() {
  const log = { error: vi.fn() };
  const storage = { getOutcome: async () => undefined };
  const coordinator = createLocalCoordinator(storage, log);
  return { log, registry: new RunRegistry({ storage, coordinator, clock: new FakeClock(0), log }) };
}

test("a client that attaches at any point reconstructs the text from consecutive events", async () => {
  const textsArbitrary = fc.array(fc.stringMatching(/^[ab]{1,4}$/), { minLength: 1 });
  const property = fc.asyncProperty(textsArbitrary, fc.nat(), async (texts, seed) => {
    const { registry } = createRegistry();
    const attachIndex = seed % (texts.length + 1);
    const publishText = (text) => registry.publish({ type: "text", ...RUN, text });
    const events = [];
    registry.publish({ type: "start", ...RUN });
    texts.slice(0, attachIndex).forEach(publishText);
    const outcome = registry.attach(RUN, (event) => events.push(event));
    texts.slice(attachIndex).forEach(publishText);
    registry.publish({ type: "end", ...RUN, outcome: OUTCOME });

    expect(await outcome).toEqual(OUTCOME);
    let text = "";
    const reconstructedTexts = events.slice(0, -1).map(({ delta, isReplacement }) => {
      text = isReplacement ? delta : text + delta;
      return text;
    });
    expect(reconstructedTexts).toEqual(texts.slice(Math.max(0, attachIndex - 1)));
    expect(events.map(({ sequence }) => sequence)).toEqual(events.map((_, index) => events[0].sequence + index));
    expect(events.at(-1).sequence).toBe(texts.length + 2);
  });
  await fc.assert(property, { seed: 1 });
});

test("a listener that throws does not affect the others", async () => {
  const { registry, log } = createRegistry();
  const outcomePromise = registry.attach(RUN, () => {
    throw new Error("broken listener");
  });
  const listener = vi.fn();
  registry.subscribe(listener);
  registry.publish({ type: "end", ...RUN, outcome: OUTCOME });
  expect(await outcomePromise).toEqual(OUTCOME);
  expect(listener).toHaveBeenCalledOnce();
  expect(log.error).toHaveBeenCalledWith({ key: RUN.key }, expect.stringContaining("broken listener"));
});

test("a reply streams from the current text during its run, and as one delta afterwards", async () => {
  const reply = Promise.withResolvers<string>();
  const harness = await createHarness({ script: ({ onText }) => (onText("High tide"), reply.promise) });
  const receipt = await harness.send("hi");
  const collectDeltas = async () => {
    const deltas = [];
    await harness.engine.conversations.waitForReply(receipt, { onDelta: (delta) => deltas.push(delta) });
    return deltas;
  };
  await vi.waitFor(() => expect(harness.events.at(-1)).toMatchObject({ type: "text" }));
  const midRunDeltas = collectDeltas();
  reply.resolve("High tide is at six.");
  expect(await midRunDeltas).toEqual(["High tide", " is at six."]);
  expect(await collectDeltas()).toEqual(["High tide is at six."]);
});
