import type { LanguageModelV4, LanguageModelV4StreamPart as StreamPart } from "@ai-sdk/provider";
import { type NormalizedText, TextNormalizer } from "../models/output/text-normalizer.ts";
import { computeTextDelta } from "../platform/text.ts";
import type { Generation } from "./sdk-model.ts";

// Applies `TextNormalizer` to the text parts that the middleware returns to its caller.

export function normalizeGeneration<Result extends Generation>(sdkModel: LanguageModelV4, result: Result): Result {
  const hasNativeReasoning = result.content.some(({ type }) => type === "reasoning");
  const content = result.content.flatMap((part): Generation["content"] => {
    if (part.type !== "text") return [part];
    const normalizer = createNormalizer(sdkModel, hasNativeReasoning);
    const { text, reasoning } = normalizer.normalizeComplete(part.text, result.finishReason.unified === "length");
    return [...(reasoning ? [{ type: "reasoning" as const, text: reasoning }] : []), { ...part, text }];
  });
  return { ...result, content };
}

type Controller = TransformStreamDefaultController<StreamPart>;

/** One text part of a stream. Its `text-start` is deferred so that its reasoning part comes first. */
class TextPartWriter {
  readonly #normalizer: TextNormalizer;
  readonly #controller: Controller;
  readonly #id: string;
  #deferredStart?: StreamPart;
  #rawText = "";
  #emittedOutput: NormalizedText = { text: "", reasoning: "" };
  #reasoningId?: string;

  constructor(start: StreamPart & { id: string }, normalizer: TextNormalizer, controller: Controller) {
    this.#id = start.id;
    this.#deferredStart = start;
    this.#normalizer = normalizer;
    this.#controller = controller;
  }

  append(part: Extract<StreamPart, { type: "text-delta" }>): void {
    this.#rawText += part.delta;
    this.#emit(this.#normalizer.normalizePartial(this.#rawText) ?? this.#emittedOutput);
    if (part.providerMetadata) this.#enqueueTextPart({ ...part, delta: "" });
  }

  close(end?: StreamPart): void {
    this.#emit(this.#normalizer.normalizeComplete(this.#rawText, false));
    this.#enqueueTextPart(end ?? { type: "text-end", id: this.#id });
  }

  #emit({ text, reasoning }: NormalizedText): void {
    const reasoningDelta = reasoning.slice(this.#emittedOutput.reasoning.length);
    if (reasoningDelta) {
      const id = this.#reasoningId ?? `${this.#id}-reasoning-${this.#emittedOutput.reasoning.length}`;
      if (!this.#reasoningId) this.#controller.enqueue({ type: "reasoning-start", id });
      this.#reasoningId = id;
      this.#controller.enqueue({ type: "reasoning-delta", id, delta: reasoningDelta });
      this.#emittedOutput.reasoning = reasoning;
    }
    const delta = computeTextDelta(this.#emittedOutput.text, text);
    if (!delta) return;
    this.#emittedOutput.text = text;
    this.#enqueueTextPart({ type: "text-delta", id: this.#id, delta });
  }

  #enqueueTextPart(part: StreamPart): void {
    if (this.#reasoningId) this.#controller.enqueue({ type: "reasoning-end", id: this.#reasoningId });
    if (this.#deferredStart) this.#controller.enqueue(this.#deferredStart);
    this.#reasoningId = undefined;
    this.#deferredStart = undefined;
    this.#controller.enqueue(part);
  }
}

export function createNormalizingStream(sdkModel: LanguageModelV4): TransformStream<StreamPart, StreamPart> {
  const writers = new Map<string, TextPartWriter>();
  let hasNativeReasoning = false;
  const closeWriters = (): void => {
    for (const writer of writers.values()) writer.close();
    writers.clear();
  };
  return new TransformStream({
    transform(part, controller) {
      const writer = "id" in part && part.id !== undefined ? writers.get(part.id) : undefined;
      hasNativeReasoning ||= part.type === "reasoning-start";
      if (part.type === "text-start") {
        writer?.close();
        writers.set(part.id, new TextPartWriter(part, createNormalizer(sdkModel, hasNativeReasoning), controller));
      } else if (writer && part.type === "text-delta") {
        writer.append(part);
      } else if (writer && part.type === "text-end") {
        writers.delete(part.id);
        writer.close(part);
      } else {
        if (part.type === "finish") closeWriters();
        controller.enqueue(part);
      }
    },
    flush: closeWriters,
  });
}

function createNormalizer(sdkModel: LanguageModelV4, hasNativeReasoning: boolean): TextNormalizer {
  const normalizer = new TextNormalizer(sdkModel, sdkModel.modelId);
  if (hasNativeReasoning) normalizer.markNativeReasoning();
  return normalizer;
}
