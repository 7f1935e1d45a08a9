import { isDeepStrictEqual } from "node:util";
import type { Config } from "../config/config.ts";
import { raceWithAbort } from "../platform/abortable.ts";
import type { Clock } from "../platform/clock.ts";
import type { Session } from "../sessions/session.ts";
import type { Input } from "../storage/input.ts";
import type { QueuedInput, RunHandler, TurnRequest } from "./run-handler.ts";
import type { RunAbortedError } from "./run-outcome.ts";
import type { RunOutcomeTracker } from "./run-outcome-tracker.ts";
import { getRunProgress } from "./run-progress.ts";

/** The input that a session queue is processing, and those that the queue mode lets join it. */
export class ActiveRun implements TurnRequest {
  readonly inputs: [QueuedInput, ...QueuedInput[]];
  readonly #dependencies: { config: Config; clock: Clock };
  readonly tracker: RunOutcomeTracker;
  readonly #controller = new AbortController();

  constructor(dependencies: { config: Config; clock: Clock }, tracker: RunOutcomeTracker, leadInput: QueuedInput) {
    this.#dependencies = dependencies;
    this.tracker = tracker;
    this.inputs = [leadInput];
  }

  /** The abort reason is a `RunAbortedError`. */
  get signal(): AbortSignal {
    return this.#controller.signal;
  }

  hasInput({ runId }: Input): boolean {
    return this.inputs.some((input) => input.runId === runId);
  }

  abort(reason: RunAbortedError): void {
    this.#controller.abort(reason);
  }

  /** Announces the outcome of each input. If it throws, it has announced none. */
  async execute(handler: RunHandler, session: Session, pendingInputs: readonly QueuedInput[]): Promise<void> {
    const { inputs, tracker } = this;
    const [leadInput] = inputs;
    const progress = getRunProgress(session.snapshot.entries, leadInput);
    if (progress) inputs.push(...pendingInputs.filter(({ runId }) => progress.runIds.includes(runId)));
    else if (await leadInput.command?.runQueued(session, tracker)) return;
    else if (leadInput.queueMode === "collect") await this.#collectInputs();
    await handler.runTurn(session, this);
  }

  takeSteeringInputs(): Promise<QueuedInput[]> {
    return this.#takeInputs("steer");
  }

  /** Adds messages to the run until none has arrived for `debounceMs`. */
  async #collectInputs(): Promise<void> {
    const { clock, config } = this.#dependencies;
    const { signal } = this;
    const { debounceMs } = config.messages.queue;
    for (let isFirst = true; !signal.aborted; isFirst = false) {
      if ((await this.#takeInputs("collect")).length === 0 && !isFirst) return;
      // The clock may have been set back since the message arrived.
      const delayMs = debounceMs - Math.max(0, clock.now() - (this.inputs.at(-1)?.receivedAt ?? 0));
      if (delayMs <= 0) return;
      await raceWithAbort(clock.sleep(delayMs, signal), signal).catch(() => {});
    }
  }

  /** Adds the longest prefix of the queued messages that have queue mode `mode` and the lead's reply address. */
  async #takeInputs(mode: "steer" | "collect"): Promise<QueuedInput[]> {
    const [leadInput] = this.inputs;
    const items = await this.tracker.readInbox();
    const openInputs = new Set(this.tracker.filterOpenInputs(items));
    const canJoin = (input: QueuedInput): boolean =>
      // An input whose run has ended is not stored yet, and later inputs must not overtake it.
      openInputs.has(input) &&
      leadInput.policy.acceptsJoins &&
      input.policy.joinsTurn &&
      input.queueMode === mode &&
      input.directives === undefined &&
      isDeepStrictEqual(input.address, leadInput.address);
    const pendingInputs = items.map(({ input }) => input).filter((input) => !this.hasInput(input));
    const endIndex = pendingInputs.findIndex((input) => !canJoin(input));
    const joiningInputs = pendingInputs.slice(0, endIndex < 0 ? undefined : endIndex);
    this.inputs.push(...joiningInputs);
    return joiningInputs;
  }
}
