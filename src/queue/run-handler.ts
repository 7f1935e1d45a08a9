import type { ClassifiedInput } from "../sessions/input-policy.ts";
import type { Session } from "../sessions/session.ts";
import type { Input, Outcome, RunCompletion } from "../storage/input.ts";
import type { RunAbortedError } from "./run-outcome.ts";

/** The part of the outcome tracker through which a command or a turn ends its runs. */
export interface OutcomeReporter {
  announce(completions: readonly RunCompletion[]): void;
  runConcurrently(input: Input, operation: () => Promise<Outcome>): Promise<void>;
  deferInput(input: Input, resumePromise: Promise<void>): Promise<void>;
}

/** A parsed slash command, bound to its session key and input. */
export interface QueuedCommand {
  /** Defined if the command skips the queue. */
  runImmediately?(): Promise<Outcome>;
  /** Runs in queue order and ends the run. Returns false instead if `message` is still to be answered. */
  runQueued(session: Session, tracker: OutcomeReporter): Promise<boolean>;
  /** Applies the command without a reply, for a run that has ended. Returns false if the sender may not use it. */
  applySilently(session: Session): Promise<boolean>;
  /** The text for the model, as in `/new Hello`. Undefined if the command has neither text nor images for it. */
  message?: string;
  /** Aborts the earlier messages on arrival. False if the sender may not use the command. */
  isInterrupting: boolean;
  resetsSession?: boolean;
  stopsRuns?: boolean;
}

export interface QueuedInput extends ClassifiedInput {
  command?: QueuedCommand;
}

export interface QueuedItem {
  input: QueuedInput;
  outcome?: Outcome;
}

/** The inputs of one turn. The first is the lead input, whose address receives the reply. */
export interface TurnRequest {
  inputs: readonly [QueuedInput, ...QueuedInput[]];
  signal: AbortSignal;
  tracker: OutcomeReporter;
  abort(reason: RunAbortedError): void;
  /** Adds the queued messages in mode `steer` to `inputs`, and returns them. */
  takeSteeringInputs(): Promise<QueuedInput[]>;
}

/** The work that the queue schedules. The queue decides what runs when, and the handler writes the transcript. */
export interface RunHandler {
  /** Called once for each input that is accepted or read from the inbox. Pure. */
  classifyInput(key: string, input: Input): QueuedInput;
  /** Announces the outcome of each input. If it throws, it has announced none. */
  runTurn(session: Session, request: TurnRequest): Promise<void>;
  /** Stores and retires an input whose run ended before its turn did. `signal` ends the wait for a write lock. */
  storeEndedInput(session: Session, item: Required<QueuedItem>, signal: AbortSignal): Promise<void>;
  /** Retires an input that crashes the process. The transcript keeps its text, but no later request contains it. */
  quarantineInput(session: Session, item: Required<QueuedItem>): Promise<void>;
  /** Excludes the stored entries of the turn with these `runIds` from later requests. */
  quarantineTurn(session: Session, runIds: readonly string[]): Promise<void>;
}
