import type { Catalog } from "../models/catalog.ts";
import type { Clock } from "../platform/clock.ts";
import { deriveUuid } from "../platform/derive-uuid.ts";
import { createInputError } from "../platform/error.ts";
import { isShutdown, RunAbortedError } from "../queue/run-outcome.ts";
import type { RunRegistry } from "../queue/run-registry.ts";
import type { SessionQueueRegistry } from "../queue/session-queue-registry.ts";
import type { SessionLifecycle } from "../sessions/lifecycle/session-lifecycle.ts";
import { buildModelOverride } from "../sessions/row-changes.ts";
import type { Outcome } from "../storage/input.ts";
import type { SessionRow } from "../storage/row.ts";
import type { RowStore } from "../storage/storage.ts";
import { getToolCalls, type ToolCall } from "../transcript/message.ts";
import type { Turn } from "./turn.ts";

interface SubagentDependencies {
  storage: RowStore;
  clock: Clock;
  catalog: Catalog;
  lifecycle: SessionLifecycle;
  queues: Pick<SessionQueueRegistry, "runTask" | "accept" | "cancel">;
  runs: Pick<RunRegistry, "waitForOutcome">;
}

const SUBAGENT_INSTRUCTIONS = `[You are a sub-agent. Do only the task below. Your last message is your report to the assistant that \
started you, and no person will read it.]`;

/**
 * Runs a sub-agent in a separate session and returns its report. The key and the run id are derived from `call`, so a
 * call that is repeated after a crash waits for the same run.
 */
export async function runSubagent(
  dependencies: SubagentDependencies,
  turn: Turn,
  call: ToolCall,
  task: string,
): Promise<string> {
  const { signal, leadInput } = turn;
  const { storage, clock, catalog, lifecycle, queues, runs } = dependencies;
  const parent = turn.session.snapshot;
  const { maxSpawnDepth, maxChildrenPerAgent, model } = parent.agent.subagents;
  const spawnDepth = (parent.row.spawnDepth ?? 0) + 1;
  const spawnCalls = turn.replies.flatMap(getToolCalls).filter(({ name }) => name === call.name);
  if (spawnDepth > maxSpawnDepth)
    throw createInputError(`Sub-agents can only go ${maxSpawnDepth} deep. Do this yourself.`);
  if (spawnCalls.indexOf(call) >= maxChildrenPerAgent)
    throw createInputError(`One turn can start ${maxChildrenPerAgent} sub-agents at most.`);

  const callerEntry = parent.entries.findLast(
    (entry) => entry.type === "message" && entry.message.role === "assistant",
  );
  const runId = deriveUuid([parent.key, leadInput.runId, callerEntry?.id, call.id, task]);
  const key = `agent:${parent.agent.id}:subagent:${runId}`;
  // The report goes to the parent session, so no send policy applies.
  const row: Partial<SessionRow> = { spawnedBy: parent.key, spawnDepth, sendPolicy: "allow" };
  if (model) Object.assign(row, buildModelOverride(catalog.resolveRef(parent.agent, model)));
  if (!(await storage.getRow(key))) {
    const entries = await lifecycle.selectInheritedEntries(parent, row);
    await queues.runTask(key, (child) => lifecycle.startFork(child, { parent, entries, row }));
  }
  signal.throwIfAborted();
  const sender = {
    system: "the assistant that started you",
    isOwner: turn.inputs.every(({ sender }) => sender.isOwner),
  };
  await queues.accept(
    key,
    { runId, text: `${SUBAGENT_INSTRUCTIONS}\n${task}`, sender, receivedAt: clock.now(), queueMode: "followup" },
    { claimedKey: parent.key },
  );
  try {
    return formatReport(key, await runs.waitForOutcome(key, runId, signal));
  } finally {
    if (signal.aborted && !isShutdown(signal.reason)) await queues.cancel(key, new RunAbortedError("stop"));
  }
}

function formatReport(key: string, outcome: Outcome): string {
  if (outcome.kind === "failed") throw createInputError(`The sub-agent ${key} failed: ${outcome.error}`);
  if (outcome.kind === "aborted") throw createInputError(`The sub-agent ${key} was stopped.`);
  return outcome.kind === "replied"
    ? `Report from ${key}:\n${outcome.text}`
    : `The sub-agent ${key} finished without a report.`;
}
