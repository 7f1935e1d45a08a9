import { randomUUID } from "node:crypto";
import type { ServerResponse } from "node:http";
import type { Completion, FailureKind, Outcome } from "../../../storage/input.ts";
import { toOpenAiCall, toOpenAiReply } from "../../../transcript/openai.ts";

export interface ApiError {
  status: number;
  message: string;
  code?: string;
  /** The run has ended after Tidemark's own retries, so the client should not retry. */
  isFinal?: boolean;
}

const ERRORS_BY_FAILURE_KIND: Record<FailureKind, Pick<ApiError, "status" | "code">> = {
  timeout: { status: 504, code: "timeout" },
  rate_limit: { status: 429, code: "rate_limit_exceeded" },
  context_length: { status: 400, code: "context_length_exceeded" },
  unknown: { status: 502, code: "model_failed" },
};

const FIRST_KEEP_ALIVE_DELAY_MS = 1500;
const KEEP_ALIVE_INTERVAL_MS = 10_000;

export function toErrorBody({ status, message, code }: ApiError): object {
  const type = status >= 500 ? "server_error" : status === 429 ? "rate_limit_error" : "invalid_request_error";
  return { error: { message, type, param: null, code: code ?? null } };
}

/** Writes one chat completion. A stream defers its headers briefly, so that an early failure gets its HTTP status. */
export class ChatResponse {
  readonly #response: ServerResponse;
  readonly #options: { stream: boolean; includeUsage: boolean };
  readonly #commonFields: object;
  #keepAliveTimer?: NodeJS.Timeout;

  constructor(response: ServerResponse, options: { model: string; stream: boolean; includeUsage: boolean }) {
    this.#response = response;
    this.#options = options;
    this.#commonFields = {
      id: `chatcmpl-${randomUUID()}`,
      object: options.stream ? "chat.completion.chunk" : "chat.completion",
      created: Math.floor(Date.now() / 1000),
      model: options.model,
    };
    if (options.stream) this.#scheduleKeepAlive(FIRST_KEEP_ALIVE_DELAY_MS);
    response.once("close", () => clearTimeout(this.#keepAliveTimer));
  }

  appendText(content: string): void {
    this.#sendDelta({ content });
  }

  end(outcome: Outcome): void {
    if (outcome.kind === "failed")
      this.sendError({ ...ERRORS_BY_FAILURE_KIND[outcome.errorKind], message: outcome.error, isFinal: true });
    else if (outcome.kind === "aborted")
      this.sendError({ status: 409, code: "aborted", message: "The turn was aborted.", isFinal: true });
    else this.#sendCompletion(outcome.kind === "replied" ? outcome.text : "", outcome.completion ?? {});
  }

  sendError(apiError: ApiError): void {
    if (this.#response.headersSent)
      return void this.#response.end(`data: ${JSON.stringify(toErrorBody(apiError))}\n\n`);
    // OpenAI's own clients read this header.
    if (apiError.isFinal) this.#response.setHeader("x-should-retry", "false");
    this.#sendJson(apiError.status, toErrorBody(apiError));
  }

  /** Clients and proxies time out on an idle stream, and a model may reason for minutes. */
  #scheduleKeepAlive(delayMs: number): void {
    this.#keepAliveTimer = setTimeout(() => {
      if (this.#response.writableEnded) return;
      this.#sendDelta({});
      this.#scheduleKeepAlive(KEEP_ALIVE_INTERVAL_MS);
    }, delayMs);
  }

  #sendCompletion(text: string, { calls = [], isCut: isTruncated, usage }: Partial<Completion>): void {
    const finishReason = calls.length > 0 ? "tool_calls" : isTruncated ? "length" : "stop";
    if (this.#options.stream) {
      if (calls.length > 0)
        this.#sendDelta({ tool_calls: calls.map((call, index) => ({ index, ...toOpenAiCall(call) })) });
      this.#sendDelta({}, finishReason);
      if (this.#options.includeUsage)
        this.#sendChunk({ ...this.#commonFields, choices: [], usage: toOpenAiUsage(usage) });
      this.#response.end("data: [DONE]\n\n");
    } else {
      const choice = {
        index: 0,
        message: { ...toOpenAiReply(text, calls), refusal: null },
        logprobs: null,
        finish_reason: finishReason,
      };
      this.#sendJson(200, { ...this.#commonFields, choices: [choice], usage: toOpenAiUsage(usage) });
    }
  }

  #sendDelta(delta: object, finishReason: string | null = null): void {
    if (!this.#response.headersSent) {
      this.#response.writeHead(200, {
        "content-type": "text/event-stream",
        "cache-control": "no-cache",
        "x-accel-buffering": "no",
      });
      this.#sendDelta({ role: "assistant", content: "" });
    }
    this.#sendChunk({
      ...this.#commonFields,
      choices: [{ index: 0, delta, logprobs: null, finish_reason: finishReason }],
    });
  }

  #sendChunk(chunk: object): void {
    this.#response.write(`data: ${JSON.stringify(chunk)}\n\n`);
  }

  #sendJson(status: number, body: object): void {
    this.#response.statusCode = status;
    this.#response.setHeader("content-type", "application/json").end(JSON.stringify(body));
  }
}

function toOpenAiUsage({
  inputTokens = 0,
  outputTokens = 0,
  cachedTokens = 0,
}: Partial<Completion["usage"]> = {}): object {
  return {
    prompt_tokens: inputTokens,
    completion_tokens: outputTokens,
    total_tokens: inputTokens + outputTokens,
    prompt_tokens_details: { cached_tokens: cachedTokens },
  };
}
