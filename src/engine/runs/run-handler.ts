import { isBackgroundCheckDue } from "../../compaction/background/compaction-policy.ts";
import type { CompactionScheduler } from "../../compaction/background/compaction-scheduler.ts";
import type { EngineEvent } from "../../queue/events.ts";
import type { QueuedInput, RunHandler } from "../../queue/run-handler.ts";
import { RunAbortedError } from "../../queue/run-outcome.ts";
import type { ClassifiedInput } from "../../sessions/input-policy.ts";
import type { SessionLifecycle } from "../../sessions/lifecycle/session-lifecycle.ts";
import type { Session } from "../../sessions/session.ts";
import { type RunTurnDependencies, runTurn, storeEndedInput } from "../../turn/run-turn.ts";
import type { Turn } from "../../turn/turn.ts";
import { buildHidingEdits, quarantineInput } from "./quarantine.ts";

interface RunHandlerDependencies extends RunTurnDependencies, Pick<RunHandler, "classifyInput"> {
  lifecycle: SessionLifecycle;
  compactions: Pick<CompactionScheduler, "scheduleIfDue">;
  createTurn(session: Session, leadInput: ClassifiedInput, signal: AbortSignal): Turn;
  emit(event: EngineEvent): void;
}

export function createRunHandler(dependencies: RunHandlerDependencies): RunHandler {
  const { clock, lifecycle, compactions, classifyInput, createTurn, emit } = dependencies;
  return {
    classifyInput,
    quarantineInput: (session, item) => quarantineInput(lifecycle, session, item),
    quarantineTurn: (session, runIds) => session.commit({ entries: buildHidingEdits(session, runIds) }),

    async runTurn(session, run) {
      const [leadInput] = run.inputs;
      const turn = createTurn(session, stripCommand(leadInput), run.signal);
      const timeoutMs = leadInput.timeoutMs || session.snapshot.agent.timeoutSeconds;
      const abortOnTimeout = (): void =>
        run.abort(new RunAbortedError("deadline", `The turn timed out after ${timeoutMs / 1000} s.`));
      const cancelTimeout = timeoutMs > 0 ? clock.startTimer(timeoutMs, abortOnTimeout) : undefined;
      try {
        run.tracker.announce(
          await runTurn(dependencies, turn, run.inputs.map(stripCommand), () => run.takeSteeringInputs()),
        );
      } finally {
        cancelTimeout?.();
        turn.stream.end("");
      }
      emit({ type: "session", key: session.key, change: "turn" });
      if (isBackgroundCheckDue(session.snapshot, turn.context))
        await compactions.scheduleIfDue(session.snapshot, leadInput.runId);
    },

    async storeEndedInput(session, { input, outcome }, signal) {
      const { command, runId } = input;
      // The message in `/new text` belongs in the new session.
      if (!command || (command.message !== undefined && (await command.applySilently(session))))
        await storeEndedInput(dependencies, createTurn(session, stripCommand(input), signal), outcome);
      else await session.commit({ completions: [{ runId, outcome }] });
    },
  };
}

function stripCommand(input: QueuedInput): QueuedInput {
  const text = input.command?.message;
  return text === undefined ? input : { ...input, text };
}
