import type { Storage } from "../../src/storage/storage.ts";
import { getEntryMetadata } from "../../src/transcript/entry.ts";
import { getContentText } from "../../src/transcript/message.ts";
import { extractMarkers, GROUP_KEY, MAIN_KEY, type SentMessage } from "./oracle.ts";
import type { Simulation } from "./simulation.ts";

/** Compares the engine's stored state with the oracle, and records each difference as a violation. */
export async function checkInvariants(simulation: Simulation): Promise<void> {
  const { oracle, gateway } = simulation;
  for (const { sender, marker, runId } of oracle.messages) {
    const outcome = runId && (await gateway.storage.getOutcome(sender.key, runId));
    oracle.expect(outcome, `${marker} has no outcome.`);
    if (outcome) oracle.recordOutcome(runId, outcome);
  }
  for (const key of new Set(simulation.senders.map(({ key }) => key))) await checkSession(simulation, key);
  checkDeliveries(simulation);
  await checkJobs(simulation);
  const label = (await gateway.storage.getRow(MAIN_KEY))?.label;
  oracle.expect(
    !oracle.expectedLabel || label === oracle.expectedLabel,
    `The externally edited label "${oracle.expectedLabel}" is lost.`,
  );
}

async function checkSession({ oracle, gateway, config, machine }: Simulation, key: string): Promise<void> {
  const sessions = await readSessionHistories(gateway.storage, key);
  const history = sessions.flat();
  const sentMessages = oracle.messages.filter(({ sender }) => sender.key === key);
  const { mode, pruneAfter } = config.session.maintenance;
  const isPrunable = ({ createdAt }: SentMessage) =>
    mode === "enforce" &&
    key !== MAIN_KEY &&
    key !== GROUP_KEY &&
    createdAt < Math.max(oracle.maxWallClockMs, machine.loop.now) - pruneAfter;
  const findLineIndexes = (isMatch: (line: HistoryLine) => boolean) =>
    history.flatMap((line, index) => (isMatch(line) ? [index] : []));
  const pins = (await gateway.storage.listPins(key)).map(({ text }) => text);
  const storedMessages: { message: SentMessage; index: number }[] = [];
  for (const message of sentMessages.filter((candidate) => !isPrunable(candidate))) {
    const { marker, runId, text } = message;
    const outcome = oracle.outcomes.get(runId);
    if (text.startsWith("/pin") && outcome?.kind === "replied" && !outcome.text.startsWith("Only an owner"))
      oracle.expect(pins.filter((pin) => pin === marker).length === 1, `${marker} is not pinned exactly once.`);
    if (!message.isMessage) continue;
    const indexes = findLineIndexes(({ role, text }) => role !== "assistant" && extractMarkers(text)[0] === marker);
    // An API caller's retry of a failed run starts a new run, which stores the message again.
    const runCount = 1 + Number(/ again (\d+)$/.exec(runId)?.[1] ?? 0);
    oracle.expect(indexes.length > 0, `${marker} is lost.`);
    oracle.expect(indexes.length <= runCount, `${marker} is stored ${indexes.length} times.`);
    if (indexes.length > 0) storedMessages.push({ message, index: indexes[0] });
    const replyIndexes = findLineIndexes((line) => line.runIds?.[0] === runId && line.text.startsWith("Reply"));
    oracle.expect(replyIndexes.length <= 1, `${marker} is answered ${replyIndexes.length} times.`);
    // If the first run of a turn failed, a run that was merged into it gets the reply.
    const isReply = ({ runIds, text }: HistoryLine) => runIds?.includes(runId) && text === outcome.text;
    if (outcome?.kind === "replied" && !outcome.completion?.calls.length)
      oracle.expect(history.some(isReply), `The reply to ${marker} is not in the history.`);
    if (outcome?.kind === "merged")
      oracle.expect(oracle.outcomes.has(outcome.into), `${marker} was merged into a run that has no outcome.`);
  }
  // `/new` recovers from an unwritable transcript, so it does not wait for a failed or aborted run to be stored.
  const canOvertake = ({ text }: SentMessage, { runId }: SentMessage) =>
    text.startsWith("/new") && ["failed", "aborted"].includes(oracle.outcomes.get(runId)?.kind);
  for (const first of storedMessages)
    for (const second of storedMessages.filter(
      ({ message }) => message.firstAttemptSequence > first.message.ackSequence,
    ))
      oracle.expect(
        first.index < second.index || canOvertake(second.message, first.message),
        `${second.message.marker} is stored before the earlier message ${first.message.marker}.`,
      );
  // A `/new` interrupted by a crash runs again after an operator's reset, which leaves an empty session.
  const nonEmptySessions = sessions.filter((lines) => lines.length > 0);
  if (config.session.reset.mode === "off")
    oracle.expect(
      nonEmptySessions.length <= 1 + (oracle.resetCounts.get(key) ?? 0),
      `${key} was reset more often than requested.`,
    );
}

/** Each reply is delivered at least once, and again only if a crash or error preceded the record of its delivery. */
function checkDeliveries({ oracle, machine }: Simulation): void {
  const lastDeliveryIndexes = new Map<SentMessage["sender"], number>();
  for (const { sender, marker, runId, isMessage } of oracle.messages) {
    const outcome = oracle.outcomes.get(runId);
    if (sender.transport !== "channel" || outcome?.kind !== "replied") continue;
    const isMatch = ({ chatId, id, text }) => chatId === sender.chatId && id === runId && text.endsWith(outcome.text);
    const deliveryCount = oracle.deliveries.filter(isMatch).length;
    const { kills, powerCuts, errors } = machine.counts;
    oracle.expect(
      deliveryCount >= 1 && deliveryCount <= kills + powerCuts + errors,
      `The reply to ${marker} was sent ${deliveryCount} times.`,
    );
    if (!isMessage || deliveryCount === 0) continue;
    const deliveryIndex = oracle.deliveries.findIndex(isMatch);
    oracle.expect(
      deliveryIndex > (lastDeliveryIndexes.get(sender) ?? -1),
      `The reply to ${marker} was sent ahead of an earlier one.`,
    );
    lastDeliveryIndexes.set(sender, deliveryIndex);
  }
}

async function checkJobs({ oracle, gateway }: Simulation): Promise<void> {
  const { jobs } = await gateway.engine.cron.list();
  for (const { id, marker } of oracle.jobs) {
    const replies = new Set(oracle.deliveries.map(({ text }) => text).filter((text) => text.includes(marker)));
    const hasFailed = jobs.find((job) => job.id === id)?.state.lastStatus === "error";
    oracle.expect(
      replies.size === 1 || (replies.size === 0 && hasFailed),
      `The job ${marker} delivered ${replies.size} distinct replies, expected 1.`,
    );
  }
}

interface HistoryLine {
  role: string;
  text: string;
  runIds?: string[];
}

/** Returns the messages of each session reachable from the row of `key`, oldest first. */
async function readSessionHistories(storage: Storage, key: string): Promise<HistoryLine[][]> {
  const sessions: HistoryLine[][] = [];
  for await (const { sessionId } of storage.listSessions(key)) {
    const lines: HistoryLine[] = [];
    for await (const { entry } of storage.walkBranch(key, undefined, sessionId)) {
      if (entry.type === "message")
        lines.unshift({
          role: entry.message.role,
          text: getContentText(entry.message.content),
          runIds: getEntryMetadata(entry).runs,
        });
      // Repeated crashes quarantine a message. If it was not stored by then, this entry holds it.
      if (entry.type === "custom" && entry.customType === "tidemark.set-aside")
        lines.unshift({ role: "user", text: JSON.stringify(entry.data) });
    }
    sessions.unshift(lines);
  }
  return sessions;
}
