import { runRandomAction } from "./actions.ts";
import { checkInvariants } from "./check-invariants.ts";
import { CONTEXT_WINDOW } from "./provider.ts";
import type { Simulation } from "./simulation.ts";

const ACTION_COUNT = 20;
/** In virtual time. It exceeds every retry delay, so work that is still pending afterwards is stuck. */
const SETTLE_TIMEOUT_MS = 120_000;

/** Runs random actions with faults, a fault-free phase in which all work must finish, a power cut and the checks. */
export async function runScenario(simulation: Simulation): Promise<void> {
  const { machine, oracle } = simulation;
  const { random, loop } = machine;
  machine.faultRates = { crash: random.pick(0, 0.002, 0.005, 0.01), error: random.pick(0, 0, 0.003, 0.015) };
  simulation.startProcess();
  for (let index = 0; index < ACTION_COUNT; index++) {
    await simulation.advanceTime(random.pick(0, 2, 10, 50, 300, 1500));
    runRandomAction(simulation);
  }
  await simulation.advanceTime(random.pick(0, 500));
  machine.faultRates = { crash: 0, error: 0 };
  simulation.isFaultFree = true;
  machine.appendTrace("FAULTS DISABLED");
  // Undoes backward clock jumps, which would delay the jobs.
  loop.epochMs += Math.max(0, oracle.maxWallClockMs - loop.now);
  await waitUntilSettled(simulation);

  await probeSessions(simulation);
  // The outbox is empty before its last delivery record is synced, and a power cut would then repeat the delivery.
  await simulation.advanceTime(500);
  await probeDuringCompaction(simulation);

  machine.halt();
  await waitUntilSettled(simulation);
  if (oracle.violations.length > 0) return;
  let isChecked = false;
  const checkPromise = checkInvariants(simulation).finally(() => {
    isChecked = true;
  });
  await loop.run(SETTLE_TIMEOUT_MS, () => isChecked);
  await checkPromise;
}

/** Checks that every session still replies, and that its request contains its pins. */
async function probeSessions(simulation: Simulation): Promise<void> {
  const { oracle, senders } = simulation;
  const sendersByKey = new Map(senders.map((sender) => [sender.key, sender]));
  const probes = [...sendersByKey.values()].map((sender) => simulation.enqueueMessage(sender, String));
  await waitUntilSettled(simulation);
  for (const { sender, marker, runId } of probes) {
    const outcome = oracle.outcomes.get(runId);
    oracle.expect(outcome?.kind === "replied", `${sender.key} is stuck: ${marker} got ${JSON.stringify(outcome)}.`);
    for (const { text } of await simulation.gateway.storage.listPins(sender.key))
      oracle.expect(
        oracle.requestsByMarker.get(marker)?.markers.includes(text),
        `The pin ${text} was not in the request for ${marker}.`,
      );
  }
}

/** Checks that a message that fits the context window does not wait for a summary call that hangs. */
async function probeDuringCompaction(simulation: Simulation): Promise<void> {
  const { oracle, senders, gateway } = simulation;
  const { marker } = oracle.messages.findLast(({ sender }) => sender.key === senders[0].key);
  if ((oracle.requestsByMarker.get(marker)?.tokenCount ?? 0) > CONTEXT_WINDOW * 0.8) return;
  simulation.isSummaryHung = true;
  gateway.engine.sessions.compact(senders[0].key).catch(() => {});
  await simulation.advanceTime(20);
  const message = simulation.enqueueMessage(senders[0], String);
  await simulation.advanceTime(10_000, () => oracle.outcomes.has(message.runId));
  oracle.expect(
    oracle.outcomes.get(message.runId)?.kind === "replied",
    `${message.marker} has waited for a compaction.`,
  );
}

/** Advances time until every message is acknowledged, every run has ended and every reply is delivered. */
async function waitUntilSettled(simulation: Simulation): Promise<void> {
  const { oracle, machine } = simulation;
  const deadlineMs = machine.loop.elapsedMs + SETTLE_TIMEOUT_MS;
  let pendingWork: string[];
  do {
    await simulation.advanceTime(500);
    pendingWork = await listPendingWork(simulation);
  } while (pendingWork.length > 0 && machine.loop.elapsedMs < deadlineMs);
  oracle.expect(pendingWork.length === 0, `Still pending after ${SETTLE_TIMEOUT_MS} ms: ${pendingWork.join(", ")}.`);
  for (const { sender, runId } of oracle.messages) {
    const outcome = runId && (await simulation.gateway?.storage.getOutcome(sender.key, runId));
    if (outcome) oracle.recordOutcome(runId, outcome);
  }
}

async function listPendingWork({ oracle, gateway }: Simulation): Promise<string[]> {
  if (!gateway) return ["the gateway startup"];
  const { outbox } = gateway.engine;
  const jobs = await gateway.storage.records.list("job");
  return [
    ...oracle.messages.filter(({ ackSequence }) => !ackSequence).map(({ marker }) => `${marker} is not acknowledged`),
    ...(await gateway.storage.listPendingKeys()).map((key) => `the inbox of ${key}`),
    ...[...(await outbox.list()), ...(await outbox.listUnfinished())].map(({ id }) => `the reply to ${id}`),
    ...jobs
      .filter(({ key, value }) => oracle.jobs.some(({ id }) => id === key) && (value.running || !value.lastStatus))
      .map(({ key }) => `the job ${key}`),
  ];
}
