import { describeError } from "../platform/error.ts";
import type { Log } from "../platform/log.ts";
import type { Input, Outcome, RunCompletion } from "../storage/input.ts";
import type { InboxStore } from "../storage/storage.ts";
import type { EngineEvent } from "./events.ts";
import type { QueuedInput, QueuedItem } from "./run-handler.ts";
import { errorToOutcome, isShutdown } from "./run-outcome.ts";

export interface TrackerDependencies {
  storage: InboxStore;
  log: Log;
  emit(event: EngineEvent): void;
}

/** Guarantees that each run of a session gets one outcome, which is announced once. */
export class RunOutcomeTracker {
  readonly #dependencies: TrackerDependencies;
  readonly #key: string;
  readonly #wakeQueue: () => void;
  readonly #classifyInput: (input: Input) => QueuedInput;
  /** Outcomes of runs that ended early, until a commit retires them. `storage.storeOutcomes` may have failed. */
  readonly #endedOutcomes = new Map<string, Outcome>();
  /** Run ids in `#endedOutcomes` whose `end` event is deferred because `storage.storeOutcomes` failed. */
  readonly #unannouncedRunIds = new Set<string>();
  /** Commands that run outside the session queue, by run id. */
  readonly #concurrentRuns = new Map<string, Promise<void>>();

  constructor(
    dependencies: TrackerDependencies,
    key: string,
    classifyInput: (input: Input) => QueuedInput,
    wakeQueue: () => void,
  ) {
    this.#wakeQueue = wakeQueue;
    this.#classifyInput = classifyInput;
    this.#dependencies = dependencies;
    this.#key = key;
  }

  get isEmpty(): boolean {
    return this.#endedOutcomes.size + this.#concurrentRuns.size === 0;
  }

  get pendingWork(): Promise<void> | undefined {
    return this.#concurrentRuns.values().next().value;
  }

  /** Returns the inbox without the inputs in `#concurrentRuns`. */
  async readInbox(): Promise<QueuedItem[]> {
    const endedOutcomes = [...this.#endedOutcomes];
    const items = await this.#dependencies.storage.listInbox(this.#key);
    // A missing input was retired by another gateway, or its run completed just before it was aborted.
    for (const [runId, outcome] of endedOutcomes)
      if (!items.some(({ input }) => input.runId === runId))
        this.markRetired(await this.#preferStoredOutcome({ runId, outcome }));
    return items
      .filter(({ input }) => !this.#concurrentRuns.has(input.runId))
      .map(({ input, outcome }) => ({
        input: this.#classifyInput(input),
        outcome: outcome ?? this.#endedOutcomes.get(input.runId),
      }));
  }

  /** Returns the inputs of `items` that currently have no outcome. */
  filterOpenInputs<Item extends Input>(items: readonly { input: Item; outcome?: Outcome }[]): Item[] {
    return items
      .filter(({ input, outcome }) => !outcome && !this.#endedOutcomes.has(input.runId))
      .map(({ input }) => input);
  }

  announce(completions: readonly RunCompletion[]): void {
    for (const { runId, outcome } of completions) {
      if (outcome.kind === "failed") this.#dependencies.log.error({ key: this.#key, runId }, outcome.error);
      this.#dependencies.emit({ type: "end", key: this.#key, runId, outcome });
    }
  }

  /**
   * Ends runs without writing the transcript. `outcome` is not announced until it is durable, because after a crash the
   * run would restart and get a second outcome.
   */
  async endEarly(inputs: readonly Input[], outcome: Outcome, announceAfter?: Promise<void>): Promise<void> {
    let completions: RunCompletion[] = inputs.map(({ runId }) => ({ runId, outcome }));
    for (const { runId } of completions) this.#endedOutcomes.set(runId, outcome);
    try {
      if (completions.length > 0)
        await this.#dependencies.storage.storeOutcomes(this.#key, completions, { keepInput: true });
      completions = await Promise.all(completions.map((completion) => this.#preferStoredOutcome(completion)));
    } catch (error) {
      const text = `${describeError(error)} The message stays in the inbox, and its run ends when storage recovers.`;
      for (const { runId } of completions) {
        this.#unannouncedRunIds.add(runId);
        this.#dependencies.emit({ type: "notice", key: this.#key, runId, text });
      }
      return;
    }
    await announceAfter;
    this.announce(completions);
  }

  markRetired(completion: RunCompletion): void {
    this.#endedOutcomes.delete(completion.runId);
    if (this.#unannouncedRunIds.delete(completion.runId)) this.announce([completion]);
  }

  /** Runs `operation` outside the session queue, and ends the run of `input` with its result. */
  runConcurrently(input: Input, operation: () => Promise<Outcome>): Promise<void> {
    const { runId } = input;
    const endRun = async (outcome: Outcome): Promise<void> => {
      await this.#dependencies.storage.storeOutcomes(this.#key, [{ runId, outcome }], { keepInput: false });
      this.announce([{ runId, outcome }]);
    };
    const failRun = async (error: unknown): Promise<void> =>
      isShutdown(error) ? undefined : this.endEarly([input], errorToOutcome(error));
    return this.#concurrentRuns.get(runId) ?? this.deferInput(input, operation().then(endRun).catch(failRun));
  }

  /** Hides the input from the session queue until `resumePromise` settles. */
  deferInput({ runId }: Input, resumePromise: Promise<void>): Promise<void> {
    const completion = Promise.allSettled([resumePromise]).then(() => {
      this.#concurrentRuns.delete(runId);
      this.#wakeQueue();
    });
    this.#concurrentRuns.set(runId, completion);
    return completion;
  }

  /** A commit can fail after it has stored an outcome, and the first outcome of a run is final. */
  async #preferStoredOutcome({ runId, outcome }: RunCompletion): Promise<RunCompletion> {
    return { runId, outcome: (await this.#dependencies.storage.getOutcome(this.#key, runId)) ?? outcome };
  }
}
