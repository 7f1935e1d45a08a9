import type { Input } from "../storage/input.ts";
import { parseKey } from "./key.ts";
import type { Snapshot } from "./session.ts";

export interface InputPolicy {
  /** Slash commands, inline directives and stop words in its text are interpreted. */
  parsesCommands: boolean;
  /** The input can join a running turn, in queue mode `steer` or `collect`. */
  joinsTurn: boolean;
  /** Queued messages can join its turn. */
  acceptsJoins: boolean;
  /** The input resets an expired session. */
  resetsExpiredSession: boolean;
  /** The sender waits for the reply, so it is streamed. Otherwise delivery is decided when the turn ends. */
  isInteractive: boolean;
  /** The silent token is removed from the reply. Otherwise it is ordinary text. */
  filtersSilentToken: boolean;
  /** Its turn can add and remove cron jobs. */
  editsSchedule: boolean;
}

const MESSAGE_POLICY: InputPolicy = {
  parsesCommands: true,
  joinsTurn: true,
  acceptsJoins: true,
  resetsExpiredSession: true,
  isInteractive: true,
  filtersSilentToken: true,
  editsSchedule: true,
};

const STANDALONE_OVERRIDES = { parsesCommands: false, joinsTurn: false, acceptsJoins: false };

/**
 * `api` comes from the library or the OpenAI endpoint, and `system` from cron, a heartbeat or a webhook. The kind is
 * not stored: it is derived from the `program`, `machine` and `text` fields of the stored input.
 */
export const INPUT_POLICIES = {
  message: MESSAGE_POLICY,
  /** A command has a turn only if it takes a message, as `/new Hello` does. */
  command: { ...MESSAGE_POLICY, joinsTurn: false },
  api: { ...MESSAGE_POLICY, ...STANDALONE_OVERRIDES, filtersSilentToken: false },
  system: {
    ...MESSAGE_POLICY,
    ...STANDALONE_OVERRIDES,
    resetsExpiredSession: false,
    isInteractive: false,
    editsSchedule: false,
  },
} satisfies Record<string, InputPolicy>;

/** An input in memory. It must not be passed to `storage.acceptInput`, which stores every field. */
export interface ClassifiedInput extends Input {
  policy: InputPolicy;
}

/** The policy of an input before its text is parsed, when a command still counts as a message. */
export function getSourcePolicy({ machine, program }: Pick<Input, "machine" | "program">): InputPolicy {
  if (machine) return INPUT_POLICIES.system;
  return program ? INPUT_POLICIES.api : INPUT_POLICIES.message;
}

/** The policy of the client that owns a session, which also applies between turns. */
interface ClientPolicy extends Pick<InputPolicy, "filtersSilentToken"> {
  /** Requests contain the agent's system prompt and tools, and memory is flushed before a compaction. */
  runsAgent: boolean;
  /** A caller that has its own tools or no user is offered only the recall tools. */
  restrictsTools: boolean;
}

const { filtersSilentToken } = INPUT_POLICIES.api;

const CLIENT_POLICIES = {
  chat: { runsAgent: true, restrictsTools: false, filtersSilentToken: true },
  library: { runsAgent: true, restrictsTools: false, filtersSilentToken },
  openai: { runsAgent: true, restrictsTools: true, filtersSilentToken },
  externalLoop: { runsAgent: false, restrictsTools: false, filtersSilentToken },
} satisfies Record<string, ClientPolicy>;

export function getClientPolicy({ key, requestOptions }: Pick<Snapshot, "key" | "requestOptions">): ClientPolicy {
  return CLIENT_POLICIES[requestOptions?.externalLoop ? "externalLoop" : (parseKey(key).clientKind ?? "chat")];
}
