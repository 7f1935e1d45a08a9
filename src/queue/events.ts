import type { RunRef } from "../cluster/coordinator.ts";
import type { Outcome } from "../storage/input.ts";
import type { OutboundMessage } from "../storage/records.ts";
import type { ToolCall } from "../transcript/message.ts";

export type RunEvent =
  | { type: "start" }
  /** All text of the turn that may be shown so far. A retry replaces the text of the failed model call. */
  | { type: "text"; text: string }
  /** The reply that is being written begins with the silent token. */
  | { type: "silent" }
  | { type: "thinking"; delta: string }
  | { type: "tool"; phase: "start"; call: ToolCall }
  | { type: "tool"; phase: "result"; call: Pick<ToolCall, "id" | "name">; isError: boolean }
  /** A status line for the user that is not part of a reply. */
  | { type: "notice"; text: string }
  /** Emitted exactly once per run. */
  | { type: "end"; outcome: Outcome };

type SessionChange = "create" | "turn" | "patch" | "reset" | "compact" | "branch" | "delete";

type SessionEvent = { key: string } & (
  | { type: "session"; change: SessionChange }
  /** The outbox has a new message for this session's chat. */
  | { type: "outbound"; id: string; message: OutboundMessage }
  /** Emitted with the agent's main session key. */
  | { type: "cleanup"; done: number; total: number }
);

/** An event as its source emits it. */
export type EngineEvent = SessionEvent | (RunEvent & RunRef);

/** A run's event as `RunRegistry` delivers it. */
export type PublishedRunEvent = RunRef & {
  /** Counts the run's events in this process, from 1. It is 0 for a notice about a run that has had no other event. */
  sequence: number;
} & (
    | Exclude<RunEvent, { type: "text" }>
    /** `delta` extends the previous `text`. With `isReplacement` it replaces it, and equals `text`. */
    | { type: "text"; text: string; delta: string; isReplacement: boolean }
  );

export type PublishedEvent = SessionEvent | PublishedRunEvent;

/** `isRemote` is true for an event of another gateway. */
export type EngineEventListener = (event: PublishedEvent, isRemote: boolean) => void;
