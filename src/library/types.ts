// The library's public types. This file has no imports, so that it compiles in any project.

/** The options of `createTidemark`. */
export interface TidemarkOptions {
  /** The state directory, owned by one process at a time. Default: `TIDEMARK_STATE_DIR`, then `~/.tidemark`. */
  stateDir?: string;
  /**
   * `provider/model`, a local server's URL or a `scriptedModel`. Default: chosen by the API keys in the environment.
   */
  model?: string | { readonly ref: string };
  /** Added to the system prompt. */
  instructions?: string;
  tools?: readonly Tool[];
  /** The built-in tools to enable. Default: `recall` and `recall_open`. */
  builtInTools?: readonly BuiltInTool[];
  /** Settings in the format of `tidemark.json`. No config file is read. */
  config?: Record<string, unknown>;
  /** A pino-compatible logger. By default, warnings and errors go to the console. */
  log?: Record<"info" | "warn" | "error", (fields: Record<string, unknown>, message: string) => void>;
}

/** A tool name that `builtInTools` accepts. */
export type BuiltInTool = "recall" | "recall_open" | "remember" | "pin" | "read" | "write" | "edit" | "list";

/** An open state directory and its conversations. Disposal calls `close`. */
export interface Tidemark extends AsyncDisposable {
  /** Returns a handle without accessing storage. A string `name` is an `id` with no `user`. */
  conversation(name: string | ConversationName): Conversation;
  /** Subscribes to the events of all conversations. Returns an unsubscribe function. */
  on(listener: (event: TidemarkEvent) => void): () => void;
  /** Permanently deletes the conversations and notes of `user`. */
  forget(user: string): Promise<void>;
  /** Waits up to `graceMs` (30 s) for running turns and compactions. Unfinished turns resume at the next start. */
  close(graceMs?: number): Promise<void>;
}

/** Identifies a conversation. `id` is unique per `user`. */
export interface ConversationName {
  /** Conversations of the same `user` share notes and recall. A conversation without a `user` is isolated. */
  user?: string;
  id: string;
}

/** A stored conversation, which is compacted automatically to fit the context window. */
export interface Conversation {
  /** The session key, as used by the CLI and the gateway. */
  readonly key: string;
  /** Stores the message and resolves with the reply. Rejects if the turn fails; the conversation remains usable. */
  send(text: string, options?: SendOptions): Promise<Reply>;
  /** Like `send`, but yields the reply in chunks. Ending the iteration early aborts the turn. */
  stream(text: string, options?: SendOptions): AsyncGenerator<string, Reply>;
  /** Returns a page of messages, starting with the latest page. Includes compacted messages. */
  history(options?: { limit?: number; cursor?: string }): Promise<{ messages: HistoryMessage[]; nextCursor?: string }>;
  /** Searches the messages and notes that this conversation can recall, best match first. */
  recall(query: string, options?: { limit?: number }): Promise<Recollection[]>;
  /** Compacts the context. Resolves with `undefined` if compaction would not make it smaller. */
  compact(instructions?: string): Promise<{ summary: string; tokensBefore: number; tokensAfter: number } | undefined>;
  /** Starts a new session with an empty context. `recall` still finds earlier messages. */
  reset(): Promise<void>;
  /** For your own agent loop: stores `messages`. Calls the model only to write a summary. */
  append(messages: readonly (ChatMessage | { role: string; content?: unknown })[]): Promise<void>;
  /** For your own agent loop: returns messages that fit the context window together with `system` and `tools`. */
  context(options?: ContextOptions): Promise<{ messages: ChatMessage[]; tokens: number }>;
}

/** The options of `send` and `stream`. */
export interface SendOptions {
  /** Aborts the turn. The message stays in the history. */
  signal?: AbortSignal;
  /** Idempotency key. A repeat within a week returns the first reply and stores nothing, or retries a failed turn. */
  id?: string;
  /** Images to attach, with base64-encoded `data`. */
  images?: readonly { mimeType: string; data: string }[];
  /** Overrides `TidemarkOptions.instructions` for this turn. */
  instructions?: string;
}

/** The options of `Conversation.context`. */
export interface ContextOptions {
  /** The system prompt, returned as the first message. */
  system?: string;
  /** Your tool definitions, in any format. Used only to estimate their token count. */
  tools?: readonly object[];
  signal?: AbortSignal;
}

/** The result of a completed turn. */
export interface Reply {
  /** Empty if the model produced no text. */
  text: string;
  /** Whether the reply was truncated at the model's output token limit. */
  isCut: boolean;
  /** Totals over the turn's model calls. `inputTokens` includes `cachedTokens`. */
  usage: { inputTokens: number; cachedTokens: number; outputTokens: number; costUsd: number };
}

/** A message in the format of OpenAI's Chat Completions API. */
export type ChatMessage =
  | { role: "system"; content: string }
  | { role: "user"; content: string | ChatPart[] }
  | { role: "assistant"; content?: string | null; tool_calls?: ChatToolCall[] }
  | { role: "tool"; tool_call_id: string; content: string };

/** A content part of a user message. */
export type ChatPart = { type: "text"; text: string } | { type: "image_url"; image_url: { url: string } };

/** A tool call of an assistant message. `function.arguments` is JSON text. */
export interface ChatToolCall {
  id: string;
  type: "function";
  function: { name: string; arguments: string };
}

/** A stored message. `timestamp` is in milliseconds since the epoch. */
export type HistoryMessage = ChatMessage & { id: string; timestamp: number };

/** A search hit returned by `recall`. */
export interface Recollection {
  /** The message's `id` in `history`, or the path of a note. */
  id: string;
  role: string;
  timestamp: number;
  snippet: string;
}

/** An event delivered to the listeners of `Tidemark.on`. */
export type TidemarkEvent = { conversation: ConversationName } & (
  | { type: "turn_start" }
  /** `text` is the accumulated reply, not a delta. */
  | { type: "text"; text: string }
  | { type: "tool_call"; name: string; arguments: unknown }
  | { type: "tool_result"; name: string; isError: boolean }
  /** Also emitted for a turn resumed from an earlier process. `id` is the `id` that was passed to `send`. */
  | { type: "turn_end"; id: string; reply?: Reply; error?: Error }
  | { type: "compacted" }
);

/** A function that the model can call during a turn. */
export interface Tool<Args = never> {
  /** Letters, digits, dashes and underscores. */
  name: string;
  description: string;
  /** Validates the arguments: a JSON Schema, or a Standard JSON Schema implementation such as Zod 4. */
  parameters: TypedSchema<Args> | object;
  /** A non-string result is sent to the model as JSON. A thrown error is sent as an error result. */
  execute(args: Args, context: { conversation: ConversationName; signal: AbortSignal }): unknown;
}

/** The parts of Standard Schema and Standard JSON Schema that are used. */
export interface TypedSchema<Args> {
  readonly "~standard": {
    readonly types?: { readonly output: Args };
    validate(value: unknown): ValidationResult<Args> | Promise<ValidationResult<Args>>;
    readonly jsonSchema: { input(options: { target: "draft-07" }): object };
  };
}

type ValidationResult<Args> =
  | { readonly value: Args; readonly issues?: undefined }
  | { readonly issues: readonly { readonly message: string; readonly path?: readonly unknown[] }[] };
