import type { Config } from "../../config/config.ts";
import { findNearest } from "../../config/nearest.ts";
import { type ProviderSettings, providerSchema } from "../../config/provider-schema.ts";
import type { Env } from "../../config/state-dir.ts";
import { serviceUrlSchema, validateInput } from "../../config/values.ts";
import { createInputError, describeError } from "../../platform/error.ts";
import type { Log } from "../../platform/log.ts";
import { getOwnProperty } from "../../platform/record.ts";
import { collectSecrets } from "../../platform/secrets.ts";
import { type Model, splitRef } from "../model.ts";
import { readBaseUrl } from "../provider-environment.ts";
import { Discovery, warnUnknownWindow } from "./discovery.ts";
import { getRootUrl, listModels } from "./local-server.ts";
import { type ModelSpec, PiModel } from "./pi-model.ts";
import { createApiStream, findSiblingSpec, loadCatalogProvider } from "./pi-providers.ts";
import type { ServerQueue } from "./server-queue.ts";

interface LoadModelDependencies {
  config: Config;
  env: Env;
  log: Log;
  getQueue(server: string, limit: number | undefined): ServerQueue;
}

interface ModelTarget {
  ref: string;
  provider: string;
  id: string;
  settings: ProviderSettings;
  /** `settings.baseUrl` comes from the provider's environment variable, not from the config. */
  isBaseUrlFromEnv?: boolean;
}

/** Small enough for most local servers. A larger default would cause overflow errors or silent truncation. */
const DEFAULT_WINDOW = 32_768;
const DEFAULT_MAX_TOKENS = 8192;
const ZERO_COST = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };

/** Builds a model from pi-ai's catalog or from its server's metadata. The config overrides both. */
export async function loadModel(name: string, dependencies: LoadModelDependencies): Promise<Model> {
  const { ref, provider, id, settings, isBaseUrlFromEnv } = /^https?:\/\//.test(name)
    ? await resolveUrlTarget(name)
    : resolveRefTarget(name, dependencies);
  const catalog = await loadCatalogProvider(provider, dependencies.env);
  const modelConfig = settings.models.find((model) => model.id === id);
  const catalogSpec = catalog?.specs.find((spec) => spec.id === id);
  const siblingSpec = catalog && findSiblingSpec(catalog.specs, id, settings);
  const baseUrl = settings.baseUrl ?? siblingSpec?.baseUrl;
  if (baseUrl === undefined) {
    throw createInputError(
      `There is no provider "${provider}". Give its address in models.providers.${provider}.baseUrl.`,
    );
  }
  const acceptsAnyId = settings.baseUrl !== undefined && (settings.models.length === 0 || settings.api === "ollama");
  if (!modelConfig && !catalogSpec && !acceptsAnyId) {
    const ids = [...settings.models, ...(catalog?.specs ?? [])].map((model) => model.id);
    const hint = `Did you mean ${provider}/${findNearest(id, ids)}? A new one goes in models.providers.${provider}.models.`;
    throw createInputError(`The provider ${provider} has no model "${id}". ${hint}`);
  }

  const limits = [
    modelConfig?.contextWindow ?? settings.contextWindow ?? catalogSpec?.contextWindow,
    modelConfig?.contextTokens ?? settings.contextTokens,
  ];
  const window = limits.filter((limit) => limit !== undefined).sort((a, b) => a - b)[0];
  // pi-ai does not implement Ollama's native API, so Ollama's OpenAI-compatible API under `/v1` is used.
  const isOllama = settings.api === "ollama" || provider === "ollama";
  const api = (settings.api === "ollama" ? undefined : (settings.api ?? siblingSpec?.api)) ?? "openai-completions";
  const spec: ModelSpec = {
    ...catalogSpec,
    ...{ id, provider, api },
    baseUrl: settings.api === "ollama" ? `${getRootUrl(baseUrl)}/v1` : baseUrl,
    name: modelConfig?.name ?? catalogSpec?.name ?? id,
    reasoning: modelConfig?.reasoning ?? catalogSpec?.reasoning ?? false,
    input: modelConfig?.input ?? catalogSpec?.input ?? ["text"],
    cost: modelConfig?.cost ?? catalogSpec?.cost ?? ZERO_COST,
    compat: { ...catalogSpec?.compat, ...modelConfig?.compat },
    contextWindow: window ?? DEFAULT_WINDOW,
    maxTokens: modelConfig?.maxTokens ?? settings.maxTokens ?? catalogSpec?.maxTokens ?? DEFAULT_MAX_TOKENS,
  };
  const isCatalogApi = catalog !== undefined && api === siblingSpec?.api;
  // pi-ai reads the key itself only for the catalog's API. With another API, it is sent only to the provider's URL.
  const needsKey =
    !isCatalogApi &&
    siblingSpec !== undefined &&
    (isBaseUrlFromEnv || getRootUrl(baseUrl) === getRootUrl(siblingSpec.baseUrl));
  const apiKey = settings.apiKey ?? (needsKey ? await catalog?.findKey() : undefined);
  const stream = isCatalogApi ? catalog.stream : createApiStream(api);
  // pi-ai prefers this variable to the model's base URL, so a configured base URL has to override the variable.
  const env = api === "azure-openai-responses" && settings.baseUrl ? { AZURE_OPENAI_BASE_URL: baseUrl } : undefined;
  let discovery: Discovery | undefined;
  const model = new PiModel(ref, spec, {
    ...settings,
    apiKey,
    secrets: [...Object.values(settings.headers ?? {}), ...collectSecrets(dependencies.env)],
    stream: (spec, context, options) => stream(spec, context, { ...options, env }),
    queue: dependencies.getQueue(`${provider} ${settings.baseUrl}`, settings.maxConcurrent),
    onServerHeader: (server) => discovery?.onServerHeader(server),
  });
  model.isUnpriced = spec.cost === ZERO_COST;
  model.hasTools = modelConfig?.tools ?? true;
  if (!catalogSpec && settings.baseUrl !== undefined && api === "openai-completions") {
    const probeKey = apiKey ?? (isCatalogApi ? await catalog.findKey() : undefined);
    const headers = { ...(probeKey && { authorization: `Bearer ${probeKey}` }), ...settings.headers };
    discovery = new Discovery(model, { baseUrl, headers }, { ...modelConfig, window, isOllama }, dependencies.log);
    model.canTruncatePrompts = true;
    model.prepare = async () => discovery?.discover({ canLoad: true });
    await discovery.discover({ canLoad: false });
  } else if (window === undefined) {
    warnUnknownWindow(dependencies.log, ref);
  }
  return model;
}

function resolveRefTarget(name: string, { config, env }: LoadModelDependencies): ModelTarget {
  const { provider: rawProvider, id } = splitRef(name);
  if (!rawProvider)
    throw createInputError(`"${name}" is not a model. Write it as provider/model, such as openai/gpt-4o.`);
  const provider = rawProvider.toLowerCase();
  const settings = getOwnProperty(config.models.providers, provider) ?? providerSchema.parse({});
  const ref = `${provider}/${id}`;
  if (provider !== "ollama") {
    const baseUrl = settings.baseUrl ?? readBaseUrl(provider, env);
    return { ref, provider, id, settings: { ...settings, baseUrl }, isBaseUrlFromEnv: baseUrl !== settings.baseUrl };
  }
  // `OLLAMA_HOST` is the server's listen address, and may be a bare host or port.
  const host = (env.OLLAMA_HOST ?? "").replace(/^(0\.0\.0\.0)?(?=:|$)/, "127.0.0.1");
  const baseUrl =
    settings.baseUrl ?? (host.includes("://") ? host : `http://${host}${/:\d+$/.test(host) ? "" : ":11434"}`);
  return { ref, provider, id, settings: { ...settings, baseUrl, api: settings.api ?? "ollama" } };
}

/** `ref` is `http://host:port#id`, or `http://host:port` for the server's first model. */
async function resolveUrlTarget(ref: string): Promise<ModelTarget> {
  const [address = "", explicitId] = ref.split("#");
  const baseUrl = `${getRootUrl(validateInput(serviceUrlSchema, address, "model address"))}/v1`;
  const fetchFirstModelId = async (): Promise<string | undefined> =>
    (await listModels({ baseUrl, headers: {} }))[0]?.id;
  const id =
    explicitId ||
    (await fetchFirstModelId().catch((error: unknown) => {
      throw createInputError(`Cannot reach a model server at ${address}: ${describeError(error)}. Is it running?`);
    }));
  if (!id) throw createInputError(`${baseUrl}/models lists no model. Name one as ${address}#model.`);
  return { ref, provider: "local", id, settings: providerSchema.parse({ baseUrl }) };
}
