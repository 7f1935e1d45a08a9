import type { Agent, Config } from "../config/config.ts";
import type { Env } from "../config/state-dir.ts";
import type { Clock } from "../platform/clock.ts";
import type { Log } from "../platform/log.ts";
import { type Model, splitRef } from "./model.ts";
import { readVariable } from "./provider-environment.ts";
import { loadModel } from "./providers/load-model.ts";
import { createOfflineModel, OFFLINE_MODEL_REF } from "./providers/offline-model.ts";
import { ServerQueue } from "./providers/server-queue.ts";

/** The default model for each API key variable, used if the config names no model. The first match wins. */
export const MODEL_BY_KEY_VARIABLE: Readonly<Record<string, string>> = {
  ANTHROPIC_API_KEY: "anthropic/claude-sonnet-5-6",
  OPENAI_API_KEY: "openai/gpt-6.2-sol",
  GEMINI_API_KEY: "google/gemini-flash-latest",
  OPENROUTER_API_KEY: "openrouter/anthropic/claude-sonnet-5.6",
  MISTRAL_API_KEY: "mistral/mistral-large-latest",
  GROQ_API_KEY: "groq/openai/gpt-oss-120b",
};

interface CatalogOptions {
  config: Config;
  env: Env;
  log: Log;
  clock: Clock;
  /** Models supplied by the library caller. The first is the default if the config names none. */
  models?: readonly Model[];
}

/** Loads models by ref. Each is loaded once, so its learned limits apply to every session. */
export class Catalog {
  readonly #options: CatalogOptions;
  readonly #queues = new Map<string, ServerQueue>();
  readonly #models = new Map<string, Promise<Model>>();

  constructor(options: CatalogOptions) {
    this.#options = options;
    for (const model of [createOfflineModel(), ...(options.models ?? [])]) {
      this.#models.set(model.ref, Promise.resolve(model));
    }
  }

  get(ref: string): Promise<Model> {
    let model = this.#models.get(ref === "offline" ? OFFLINE_MODEL_REF : ref);
    if (!model) {
      model = loadModel(ref, { ...this.#options, getQueue: (server, limit) => this.#getQueue(server, limit) });
      this.#models.set(ref, model);
      model.catch(() => this.#models.delete(ref));
    }
    return model;
  }

  /** `credentialName` is set if an environment variable selected the model, and names the credential that is used. */
  getDefaultModel(agent: Agent): { ref: string; credentialName?: string } {
    const { config, env, models } = this.#options;
    const configuredRef = agent.model.primary ?? models?.[0]?.ref ?? listConfiguredModels(config)[0];
    if (configuredRef) return { ref: this.resolveRef(agent, configuredRef) };
    const [credentialName, ref = OFFLINE_MODEL_REF] =
      Object.entries(MODEL_BY_KEY_VARIABLE).find(([name]) => readVariable(name, env)) ?? [];
    const { provider = "" } = splitRef(ref);
    const hasConfiguredKey = config.models.providers[provider]?.apiKey !== undefined;
    return { ref, credentialName: hasConfiguredKey ? `models.providers.${provider}.apiKey` : credentialName };
  }

  /** The default model of `agent`, its fallbacks and the keys of `agent.models`. */
  listAgentModels(agent: Agent): string[] {
    const names = [this.getDefaultModel(agent).ref, ...agent.model.fallbacks, ...Object.keys(agent.models)];
    return [...new Set(names.map((name) => this.resolveRef(agent, name)))];
  }

  /** Resolves an alias, or an id without a provider, to `provider/id`. Any other `name` is returned unchanged. */
  resolveRef(agent: Agent, name: string): string {
    if (name.toLowerCase() === "offline") return OFFLINE_MODEL_REF;
    const aliasEntry = Object.entries(agent.models).find(
      ([, { alias }]) => alias?.toLowerCase() === name.toLowerCase(),
    );
    if (aliasEntry || name.includes("/")) return aliasEntry?.[0] ?? name;
    const knownRefs = [
      agent.model.primary ?? "",
      ...Object.keys(agent.models),
      ...listConfiguredModels(this.#options.config),
    ];
    return knownRefs.find((ref) => ref.endsWith(`/${name}`)) ?? name;
  }

  #getQueue(server: string, limit: number | undefined): ServerQueue {
    return this.#queues.getOrInsertComputed(server, () => new ServerQueue(this.#options.clock, limit));
  }
}

function listConfiguredModels({ models }: Config): string[] {
  return Object.entries(models.providers).flatMap(([name, provider]) =>
    provider.models.map(({ id }) => `${name}/${id}`),
  );
}
