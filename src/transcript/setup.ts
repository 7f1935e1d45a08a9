import { type AssistantMessage, getToolCalls, type ToolCall } from "./message.ts";

export interface ToolSpec {
  name: string;
  description: string;
  /** JSON Schema. */
  parameters: object;
  /** Asks a provider that supports it to constrain the arguments to the schema. */
  constrainedSampling?: { type: "json_schema"; strict: "prefer" };
}

/** The field names are those of OpenAI's chat API. */
export interface Sampling {
  max_tokens?: number;
  temperature?: number;
  top_p?: number;
  top_k?: number;
  min_p?: number;
  stop?: string[];
  seed?: number;
  presence_penalty?: number;
  frequency_penalty?: number;
  logit_bias?: Record<string, number>;
  response_format?:
    | { type: "json_object" }
    | { type: "json_schema"; json_schema: { name: string; schema?: object; strict?: boolean | null } };
  tool_choice?: "none" | "required" | { type: "function"; function: { name: string } };
  parallel_tool_calls?: false;
}

/** What an API caller adds to its requests. It is not stored in the transcript. */
export interface RequestOptions {
  system?: string;
  /** Tools that the caller runs. A call ends the turn, and its result starts the next one. */
  tools?: ToolSpec[];
  sampling?: Sampling;
}

/** The calls in `reply` that the API caller runs. */
export function getClientToolCalls(setup: RequestOptions | undefined, reply: AssistantMessage): ToolCall[] {
  // With the caller's `max_tokens`, a repeated call would be truncated again.
  if (reply.stopReason === "length" && setup?.sampling?.max_tokens) return getToolCalls(reply);
  return getToolCalls(reply).filter((call) => setup?.tools?.some(({ name }) => name === call.name));
}
