import { expect, test } from "vitest";
import { FakeClock } from "../testing/fake-clock.ts";
import { CallLimiter } from "./call-limiter.ts";

function createLimiter(limit) {
  const clock = new FakeClock(0);
  const limiter = new CallLimiter(limit, clock);
  const startedNames = [];
  /** The first character of `name` is the audience. */
  function startCall(name, signal = new AbortController().signal) {
    const { promise, resolve } = Promise.withResolvers();
    const result = limiter.run(name[0], signal, () => startedNames.push(name) && promise);
    return () => resolve() ?? result;
  }
  async function advanceClock(durationMs) {
    await new Promise(setImmediate);
    await clock.advance(durationMs);
    await new Promise(setImmediate);
  }
  return { clock, startedNames, startCall, advanceClock };
}

test("a free permit goes to the audience with the fewest running calls, and not to an aborted call", async () => {
  const { startedNames, startCall, advanceClock } = createLimiter(2);
  const [finishFirst] = ["a1", "a2", "a3"].map((name) => startCall(name));
  const controller = new AbortController();
  const finishAborted = startCall("b1", controller.signal);
  startCall("c1");
  controller.abort();
  await expect(finishAborted()).rejects.toThrow();
  await finishFirst();
  await advanceClock(0);
  expect(startedNames).toEqual(["a1", "a2", "c1"]);
});

test("an overdue call admits one call per other audience, and a stall admits the newest call", async () => {
  const { startedNames, startCall, advanceClock } = createLimiter(1);
  const finishers = ["a1", "a2", "b1", "b2", "a3"].map((name) => startCall(name));
  await advanceClock(750);
  expect(startedNames).toEqual(["a1"]);
  await advanceClock(250);
  expect(startedNames).toEqual(["a1", "b1"]);
  await advanceClock(3000);
  expect(startedNames).toEqual(["a1", "b1", "a3"]);
  await finishers[4]();
});

test("the limit holds across audiences for a provider whose latency is usually 2 s", async () => {
  const { startedNames, startCall, advanceClock } = createLimiter(1);
  const finishFirst = startCall("a1");
  await advanceClock(2000);
  await finishFirst();
  for (const name of ["b1", "c1"]) startCall(name);
  await advanceClock(2500);
  expect(startedNames).toEqual(["a1", "b1"]);
});

test("a forward step of the wall clock does not make a call overdue", async () => {
  const { clock, startedNames, startCall, advanceClock } = createLimiter(1);
  for (const name of ["a1", "b1"]) startCall(name);
  clock.step(60_000);
  await advanceClock(750);
  expect(startedNames).toEqual(["a1"]);
  await advanceClock(250);
  expect(startedNames).toEqual(["a1", "b1"]);
});
