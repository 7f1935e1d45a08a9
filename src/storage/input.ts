import type { ChatType, QueueMode, ThinkingLevel } from "../config/choices.ts";
import { DAY_MS } from "../platform/clock.ts";
import type { Audience, Sender } from "../transcript/entry.ts";
import type { ImageContent, Message, ToolCall } from "../transcript/message.ts";
import type { RequestOptions } from "../transcript/setup.ts";
import type { Preferences } from "./row.ts";

/** How long a run id is retained to detect a duplicate input. */
export const RUN_ID_TTL_MS = 7 * DAY_MS;

/** Where a message came from, and so where its reply goes. It is never derived from a key. */
export interface Address {
  channel: string;
  accountId?: string;
  chatType: ChatType;
  chatId: string;
  threadId?: string;
  /** The title of the group or channel. */
  subject?: string;
}

/** A chat address and its session key. */
export interface Recipient {
  key: string;
  address: Address;
}

/** The fields of a system run's input. It is never a command, and neither causes nor delays a reset. */
export interface SystemTrigger {
  kind: "cron" | "heartbeat" | "hook";
  /** The recipient of the reply. If unset, the reply is not delivered. */
  to?: Recipient;
  /** Gives the run a new session of its own, with this audience. */
  isolatedFor?: Audience;
  model?: string;
  ackMaxChars?: number;
  /** The topic of the notice that reports the reply to the recipient's session. */
  topic?: string;
}

/** The fields of an input from the library or the OpenAI endpoint. It is never a command. */
export interface ApiRequest {
  setup: RequestOptions;
  /** Replaces `text` and `images`. `id` is the entry id. The list may begin with earlier turns. */
  messages?: { id: string; message: Message }[];
  /** The history hash: if the caller resends its history, the id of the last message in it. */
  through?: string;
}

/** The result of a turn for an API caller, apart from the reply text. */
export interface Completion {
  /** Tool calls that the caller must execute. */
  calls: ToolCall[];
  /** The reply reached the output token limit. */
  isCut: boolean;
  /** The sum over the turn's model calls. `inputTokens` includes `cachedTokens`. */
  usage: { inputTokens: number; cachedTokens: number; outputTokens: number; costUsd: number };
}

/** A message or slash command, as stored in the inbox. */
export interface Input {
  /** Unique within its session. A second input with the same id is a duplicate. */
  runId: string;
  receivedAt: number;
  text: string;
  images?: ImageContent[];
  sender: Sender;
  /** Absent for the owner's own clients. */
  address?: Address;
  machine?: SystemTrigger;
  program?: ApiRequest;
  queueMode: QueueMode;
  thinkingLevel?: ThinkingLevel;
  timeoutMs?: number;
  /** Settings parsed from the start of `text`. They apply to this turn only. */
  directives?: Pick<Preferences, "thinkingLevel" | "verboseLevel" | "reasoningLevel"> & { model?: string };
}

export type FailureKind = "timeout" | "rate_limit" | "context_length" | "unknown";

/** How a run ended. Every accepted input gets exactly one. */
export type Outcome =
  /** `isTruncated`: the model reached its output token limit. */
  (
    | { kind: "replied"; text: string; isTruncated?: true }
    /** The model chose not to answer. */
    | { kind: "silent" }
    /** The model gave no text, and no silent token either. */
    | { kind: "empty" }
    /** The send policy stopped the reply. It is in the history. */
    | { kind: "withheld" }
    /** The input joined another run's turn, and that run has the reply. */
    | { kind: "merged"; into: string }
    | { kind: "aborted"; reason: string }
    /** `into` is set if the input had joined another run's turn, which has the same failure. */
    | { kind: "failed"; error: string; errorKind: FailureKind; into?: string }
  ) & {
    /** Status lines for the user that are not part of the reply. */
    notices?: string[];
    completion?: Completion;
  };

export interface InboxItem {
  input: Input;
  /** Set when the run has ended but its message is not yet in the transcript. */
  outcome?: Outcome;
}

export interface RunCompletion {
  runId: string;
  outcome: Outcome;
}
