import type { MeasuredContext } from "../context/measured-context.ts";
import type { Model } from "../models/model.ts";
import { toExcerpt } from "../platform/text.ts";
import type { EngineEvent, RunEvent } from "../queue/events.ts";
import type { RunProgress } from "../queue/run-progress.ts";
import { canModifySession } from "../sessions/audience.ts";
import type { ClassifiedInput } from "../sessions/input-policy.ts";
import { joinVerbatimText, joinVisibleText } from "../sessions/reply-text.ts";
import { addUsageToRow, applyInputToRow } from "../sessions/row-changes.ts";
import { canSend } from "../sessions/send-policy.ts";
import type { Session, SessionWriteDraft } from "../sessions/session.ts";
import type { Input, Outcome, RunCompletion } from "../storage/input.ts";
import type { SessionRow } from "../storage/row.ts";
import { type EntryDraft, getEntryMetadata } from "../transcript/entry.ts";
import {
  type AssistantMessage,
  createTextBlock,
  getContentText,
  getPromptTokens,
  isIncompleteReply,
  type Message,
} from "../transcript/message.ts";
import { buildApiRequestEntries, buildHistoryIndexChanges } from "./api-turn.ts";
import { ReplyStream } from "./reply-stream.ts";
import { type DeliveryDependencies, prepareDelivery } from "./system-run.ts";

interface TurnDependencies extends DeliveryDependencies {
  emit(event: EngineEvent): void;
}

/** Holds the state of one turn and performs all its writes. `runTurn` defines their order. */
export class Turn {
  readonly #dependencies: TurnDependencies;
  readonly session: Session;
  readonly signal: AbortSignal;
  /** The first input, which receives the reply. Inputs that join the turn get a `merged` outcome. */
  readonly leadInput: ClassifiedInput;
  readonly inputs: Input[] = [];
  readonly replies: AssistantMessage[] = [];
  readonly stream: ReplyStream;
  /** The most recently used model. After a fallback, the rest of the turn uses it too. */
  model?: Model;
  /** The context of the last successful request. */
  context?: MeasuredContext;
  /** The run's `end` event precedes this turn, which only completes the transcript. */
  hasRunEnded = false;
  #runIds: string[] = [];
  readonly #notices: string[] = [];

  constructor(dependencies: TurnDependencies, session: Session, leadInput: ClassifiedInput, signal: AbortSignal) {
    this.#dependencies = dependencies;
    this.session = session;
    this.leadInput = leadInput;
    this.signal = signal;
    // A system run is not streamed, because delivery is decided only when it ends.
    this.stream = new ReplyStream(
      dependencies.clock,
      (event) => leadInput.policy.isInteractive && this.emitEvent(event),
      (rawText) => (leadInput.policy.filtersSilentToken ? joinVisibleText : joinVerbatimText)(this.replies, rawText),
    );
  }

  get runIds(): string[] {
    return this.#runIds;
  }

  get hasUnprivilegedSender(): boolean {
    return !this.inputs.every(({ sender }) => canModifySession(this.session.snapshot.audience, sender));
  }

  /** Restores the state of a turn that a crash interrupted. */
  resume(inputs: readonly Input[], progress: RunProgress): void {
    this.inputs.push(...inputs);
    this.#runIds = progress.runIds;
    this.replies.push(...progress.replies);
  }

  /** Appends `precedingEntries` and then `inputs`. The inputs are still in the inbox, so no sync is needed. */
  async appendInputs(inputs: readonly Input[], precedingEntries: EntryDraft[] = []): Promise<void> {
    const entries = inputs.flatMap((input): EntryDraft | EntryDraft[] => {
      const { runId, text, images = [], sender, receivedAt } = input;
      this.inputs.push(input);
      this.#runIds = [...this.#runIds, runId];
      if (input.program?.messages)
        return buildApiRequestEntries(this.session.snapshot.entries, input.program, sender, this.#runIds);
      const message: Message = {
        role: "user",
        content: [...(text ? [createTextBlock(text)] : []), ...images],
        timestamp: receivedAt,
      };
      return { type: "message", message, details: { tidemark: { runs: this.#runIds, sender } } };
    });
    await this.session.commit({ entries: [...precedingEntries, ...entries], recoverable: true, signal: this.signal });
  }

  async appendMessage(message: Message): Promise<void> {
    await this.commit({ entries: [this.#createEntry(message)] });
    if (message.role === "assistant") this.replies.push(message);
    if (message.role !== "toolResult") return;
    const { toolCallId: id, toolName: name, isError, content } = message;
    this.emitEvent({ type: "tool", phase: "result", call: { id, name }, isError });
    if (this.verbosity === "full") this.notify(`↳ ${toExcerpt(getContentText(content), 500)}`);
  }

  /** Tags each entry with the turn's run ids. */
  commit({ entries, ...batch }: SessionWriteDraft): Promise<void> {
    const addRunIds = (draft: EntryDraft): EntryDraft => ({
      ...draft,
      details: { ...draft.details, tidemark: { ...draft.details?.tidemark, runs: this.#runIds } },
    });
    return this.session.commit({ ...batch, entries: entries?.map(addRunIds), signal: this.signal });
  }

  /** Stores `finalReply` and retires the inputs in one commit. Returns the completion of each run. */
  async finish(
    finalReply: AssistantMessage | undefined,
    outcome: Outcome,
    tokenStats: Partial<SessionRow> = {},
  ): Promise<RunCompletion[]> {
    const { session, leadInput } = this;
    const { outcome: deliveredOutcome, records, outbound } = await this.#resolveDelivery(outcome);
    const notices = this.#notices.length > 0 ? this.#notices : undefined;
    const completions = this.inputs.map(({ runId }): RunCompletion => {
      if (runId === leadInput.runId) return { runId, outcome: { ...deliveredOutcome, notices } };
      if (outcome.kind === "failed") return { runId, outcome: { ...outcome, into: leadInput.runId } };
      return { runId, outcome: outcome.kind === "aborted" ? outcome : { kind: "merged", into: leadInput.runId } };
    });
    const usages = [...this.replies, ...(finalReply ? [finalReply] : [])].map((reply) => reply.usage);
    const historyIndex = buildHistoryIndexChanges(session.key, leadInput, deliveredOutcome);
    await this.commit({
      entries: this.#buildClosingEntries(finalReply, historyIndex.replyId),
      row: (row) => ({
        ...addUsageToRow(
          this.inputs.reduce((updatedRow, input) => applyInputToRow(updatedRow, session.key, input), row),
          usages,
        ),
        ...tokenStats,
        abortedLastRun: outcome.kind === "aborted",
      }),
      records: {
        drop: [...this.#listConsumedNotices(), ...(records?.drop ?? []), ...(historyIndex.drop ?? [])],
        put: records?.put ?? historyIndex.put,
      },
      completions,
    });
    if (outbound)
      this.#dependencies.emit({ type: "outbound", key: outbound.key, id: outbound.id, message: outbound.value });
    this.stream.end(deliveredOutcome.kind === "replied" ? deliveredOutcome.text : "");
    return completions;
  }

  #createEntry(message: Message): EntryDraft {
    if (message.role !== "assistant") return { type: "message", message };
    const promptEstimate =
      isIncompleteReply(message) || getPromptTokens(message.usage) > 0 ? undefined : this.context?.tokens;
    // A client that resends its history decides itself whether the model sees an aborted reply.
    const isUnseen = this.leadInput.program?.through && isIncompleteReply(message) ? true : undefined;
    return { type: "message", message, details: { tidemark: { promptEstimate, isUnseen } } };
  }

  #buildClosingEntries(
    finalReply: AssistantMessage | undefined,
    replyId: string | undefined,
  ): EntryDraft[] | undefined {
    if (finalReply) return [{ ...this.#createEntry(finalReply), id: replyId }];
    const isMissing = replyId !== undefined && !this.session.snapshot.entries.some((entry) => entry.id === replyId);
    return isMissing ? [{ type: "custom", customType: "tidemark.reply", id: replyId }] : undefined;
  }

  async #resolveDelivery(outcome: Outcome): ReturnType<typeof prepareDelivery> {
    const { session, leadInput } = this;
    const dependencies = this.#dependencies;
    if (leadInput.machine)
      return prepareDelivery(dependencies, session.key, { ...leadInput, machine: leadInput.machine }, outcome);
    // The send policy may have changed during the model call.
    const isWithheld = outcome.kind === "replied" && !this.#canSend(await dependencies.storage.getRow(session.key));
    return { outcome: isWithheld ? { kind: "withheld" } : outcome };
  }

  /** Derived from the transcript, so that the result is also correct after a crash. */
  #listConsumedNotices(): { kind: "notice"; key: string; id: string }[] {
    const { key, entries } = this.session.snapshot;
    const startIndex =
      entries.findLastIndex((entry) => (getEntryMetadata(entry).runs?.[0] ?? this.#runIds[0]) !== this.#runIds[0]) + 1;
    return entries.slice(startIndex).flatMap((entry) => {
      const id = getEntryMetadata(entry).noticeId;
      return id === undefined ? [] : [{ kind: "notice", key, id }];
    });
  }

  get verbosity(): NonNullable<SessionRow["verboseLevel"]> {
    const { row, agent } = this.session.snapshot;
    return this.leadInput.directives?.verboseLevel ?? row.verboseLevel ?? agent.verboseDefault;
  }

  /** Emits a notice for the user, and adds it to the outcome. */
  notify(text: string | undefined): void {
    if (!text || !this.#canSend(this.session.snapshot.row)) return;
    this.#notices.push(text);
    this.emitEvent({ type: "notice", text });
  }

  /** Drops `event` if the send policy forbids the turn's reply. Only a notice may follow the run's `end` event. */
  emitEvent(event: RunEvent): void {
    if (this.hasRunEnded && event.type !== "notice") return;
    if (this.#canSend(this.session.snapshot.row))
      this.#dependencies.emit({ ...event, key: this.session.key, runId: this.leadInput.runId });
  }

  #canSend(row: SessionRow | undefined): boolean {
    return canSend(this.#dependencies.config.session.sendPolicy, {
      key: this.session.key,
      row,
      address: this.leadInput.address,
    });
  }
}
