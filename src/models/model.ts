import type { ThinkingLevel } from "../config/choices.ts";
import type { AssistantMessage, Message, Usage } from "../transcript/message.ts";
import type { Sampling, ToolSpec } from "../transcript/setup.ts";
import type { ServerQueue } from "./providers/server-queue.ts";

export type { ToolSpec };

export interface ModelRequest {
  purpose: "turn" | "summary" | "flush";
  system: string;
  messages: Message[];
  tools: readonly ToolSpec[];
  maxTokens: number;
  /** The estimated token count of the request, used to classify errors. */
  promptTokens: number;
  thinking?: ThinkingLevel;
  /** The API caller's sampling options. `maxTokens` already includes `sampling.max_tokens`. */
  sampling?: Sampling;
  /** Overrides the default API key if `provider` is the model's provider. */
  credential?: { provider: string; apiKey: string };
  /** Lets the provider route the requests of a session to the same prompt cache. */
  sessionId?: string;
  signal: AbortSignal;
  /** Receives the cumulative text, which restarts from empty on a retry. */
  onText?(text: string): void;
  onThinking?(delta: string): void;
  /** Receives the length of each delta of text, reasoning or tool call arguments. */
  onProgress?(characterCount: number): void;
}

export interface ModelResponse {
  /** A failure has the `stopReason` "error". */
  message: AssistantMessage;
  status?: number;
  retryAfterMs?: number;
  /** The call failed because the reply exceeded a size limit. */
  isRunaway?: boolean;
  /** The provider's safety filter blocked the reply. */
  isDeclined?: boolean;
  /** The provider answered with a success status, or had not rejected the request when it timed out. */
  wasAccepted?: boolean;
}

export interface Model {
  /** `provider/id` */
  readonly ref: string;
  readonly provider: string;
  readonly id: string;
  readonly api: string;
  readonly reasoning: boolean;
  /** Lowered when the server reveals a smaller window. */
  window: number;
  /** Lowered when the server rejects this value. */
  maxTokens: number;
  /** Set to false when the server reports that the model does not support tools. */
  hasTools: boolean;
  /** The server is not in pi-ai's catalog, and may truncate an oversized prompt without an error. */
  readonly canTruncatePrompts?: boolean;
  /** The model's price is unknown, so its replies report a cost of zero. */
  readonly isUnpriced?: boolean;
  /** Shared by the models of one provider. */
  readonly queue?: ServerQueue;
  /** Discovers the server's limits and capabilities, unless they are already known. Must not throw. */
  prepare?(): Promise<void>;
  /** Returns the names of the options in `sampling` that the model's API does not support. */
  listUnsupportedOptions?(sampling: Sampling): string[];
  /** The cost of these token counts at the model's prices. Available once `call` has started. */
  calculateCost?(usage: Usage): Usage["cost"] | undefined;
  /** Makes one attempt. Must not throw: a failure is returned as a response. */
  call(request: ModelRequest): Promise<ModelResponse>;
}

/** `ref` is `provider/id` or a server URL. A URL or a bare id has no `provider`. */
export function splitRef(ref: string): { provider?: string; id: string } {
  const [, provider, id = ref] = /^([^/:]+)\/(.+)$/.exec(ref) ?? [];
  return { provider, id };
}
