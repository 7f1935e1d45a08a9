import type { Config } from "../config/config.ts";
import { describeError } from "../platform/error.ts";
import type { Log } from "../platform/log.ts";
import type { Input } from "../storage/input.ts";
import type { AssistantMessage } from "../transcript/message.ts";
import type { CallLimiter } from "./call-limiter.ts";
import { type CallOptions, callModel, ModelError } from "./call-model.ts";
import type { Catalog } from "./catalog.ts";
import type { Model, ModelRequest } from "./model.ts";
import { getCredential, type ModelSession, resolveModelRef } from "./model-selection.ts";
import { type Payer, type SpendingCap, startUsageTracking, type UsageDependencies } from "./usage-tracking.ts";

interface ModelClientDependencies extends UsageDependencies {
  config: Config;
  log: Log;
  catalog: Catalog;
  /** Enforces `maxConcurrent` for each call and not for each turn, so a turn that waits for a tool blocks no other. */
  limiter: CallLimiter;
  getPayer(session: ModelSession, input?: Input): Payer;
}

/** The values shared by all model calls of one turn, summary or flush. */
interface CallScope {
  session: ModelSession;
  purpose: ModelRequest["purpose"];
  signal: AbortSignal;
  /** The input that started the turn. It selects the payer in a group, and the recorded purpose of a system run. */
  input?: Input;
  /** Marks a background call, which yields to turns on a single-slot server until this signal aborts. */
  priorityBoost?: AbortSignal;
  onSpendingWarning?(text: string, cap: SpendingCap): void;
}

export type RequestBody = Omit<ModelRequest, "purpose" | "signal" | "credential">;

/** One model of a fallback chain, bound to a `CallScope`. */
export interface BoundModel {
  model: Model;
  hasFallback: boolean;
  call(request: RequestBody): Promise<AssistantMessage>;
}

/** Failure classes caused by the provider. An invalid request would also fail on the next model. */
const FAILOVER_CLASSES = new Set([
  "transient",
  "runaway",
  "declined",
  "rate_limit",
  "over_rate_cap",
  "billing",
  "access",
]);

/**
 * The only path to a model. In order: fallbacks, credential, spending caps, retries, server queue, call limiter,
 * output normalisation, usage recording.
 */
export class ModelClient {
  readonly #dependencies: ModelClientDependencies;

  constructor(dependencies: ModelClientDependencies) {
    this.#dependencies = dependencies;
  }

  /** The session's model, or `primary`, followed by the agent's fallbacks. An external loop's model has none. */
  getChain(session: ModelSession, primary?: string): (string | Model)[] {
    const { catalog } = this.#dependencies;
    const { agent, requestOptions } = session;
    if (requestOptions?.externalLoop?.model) return [requestOptions.externalLoop.model];
    const primaryRef = primary ? catalog.resolveRef(agent, primary) : resolveModelRef({ catalog }, session);
    return [...new Set([primaryRef, ...agent.model.fallbacks.map((name) => catalog.resolveRef(agent, name))])];
  }

  /** `configuredRef` gets no fallbacks: background work on a local model must not move to a paid one. */
  getBackgroundChain(session: ModelSession, configuredRef: string | undefined): (string | Model)[] {
    return configuredRef
      ? [this.#dependencies.catalog.resolveRef(session.agent, configuredRef)]
      : this.getChain(session);
  }

  /** Runs `task` with each model until one succeeds. The final error has the first failure's class and every message. */
  async runWithFallbacks<T>(
    chain: readonly (string | Model)[],
    scope: CallScope,
    task: (boundModel: BoundModel) => Promise<T>,
  ): Promise<T> {
    let firstError: ModelError | undefined;
    for (const [index, ref] of chain.entries()) {
      try {
        const model = typeof ref === "string" ? await this.#loadModel(ref) : ref;
        const hasFallback = index < chain.length - 1;
        return await task({ model, hasFallback, call: (request) => this.#call(model, request, scope, hasFallback) });
      } catch (error) {
        if (!(error instanceof ModelError)) throw error;
        if (firstError) firstError.message += `\n${error.message}`;
        firstError ??= error;
        if (!FAILOVER_CLASSES.has(error.failure.class)) break;
      }
    }
    throw firstError;
  }

  #loadModel(ref: string): Promise<Model> {
    return this.#dependencies.catalog.get(ref).catch((error: unknown) => {
      throw new ModelError({ ref }, { class: "access", message: describeError(error) });
    });
  }

  async #call(model: Model, body: RequestBody, scope: CallScope, hasFallback: boolean): Promise<AssistantMessage> {
    const { clock, limiter, getPayer } = this.#dependencies;
    const { session, purpose, signal, input, priorityBoost } = scope;
    const credential = getCredential(this.#dependencies, session.row.authProfileOverride);
    const usageScope = { model, payer: getPayer(session, input), purpose: input?.machine?.kind ?? purpose };
    const { assertWithinCaps, recordUsage } = await startUsageTracking(
      this.#dependencies,
      usageScope,
      scope.onSpendingWarning,
    );
    const concurrency = purpose === "turn" ? { limiter, audience: session.audience } : undefined;
    const options: CallOptions = {
      clock,
      hasFallback,
      priorityBoost,
      concurrency,
      beforeAttempt: assertWithinCaps,
      onDiscardedUsage: recordUsage,
    };
    const reply = await callModel(model, { ...body, purpose, signal, credential }, options);
    recordUsage(reply.usage);
    return reply;
  }
}
