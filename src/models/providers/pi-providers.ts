import { existsSync } from "node:fs";
import { homedir } from "node:os";
import type { Provider, ProviderStreams } from "@earendil-works/pi-ai";
import type { Env } from "../../config/state-dir.ts";
import { getErrorCode } from "../../platform/error.ts";
import { getAmbientHeaderOverrides, readVariable } from "../provider-environment.ts";
import type { ModelSpec, StreamFunction } from "./pi-model.ts";

// pi-ai is imported lazily and by subpath: loading its whole catalog and every SDK would triple the startup time.

export interface CatalogProvider {
  specs: readonly ModelSpec[];
  /** Reads the provider's credentials from the environment, unless `options.apiKey` is set. */
  stream: StreamFunction;
  /** Returns the provider's API key from the environment. */
  findKey(): Promise<string | undefined>;
}

export async function loadCatalogProvider(id: string, env: Env): Promise<CatalogProvider | undefined> {
  // `faux` is pi-ai's test double.
  if (!/^[a-z0-9-]+$/.test(id) || id === "faux") return undefined;
  let module: Record<string, unknown>;
  try {
    module = await import(`@earendil-works/pi-ai/providers/${id}`);
  } catch (error) {
    if (getErrorCode(error) === "ERR_MODULE_NOT_FOUND") return undefined;
    throw error;
  }
  const factoryName = `${id.replaceAll("-", "")}provider`;
  const createProvider = Object.entries(module).find(([name]) => name.toLowerCase() === factoryName)?.[1];
  if (!createProvider) return undefined;
  const provider = (createProvider as () => Provider)();
  const { createModels } = await import("@earendil-works/pi-ai/models");
  const models = createModels({
    authContext: {
      env: async (name) => readVariable(name, env),
      fileExists: async (path) => existsSync(path.replace(/^~/, homedir())),
    },
  });
  models.setProvider(provider);
  const findKey = async (): Promise<string | undefined> => (await models.getAuth(id))?.auth.apiKey;
  return {
    specs: provider.getModels(),
    async stream(spec, context, options) {
      const overrides = getAmbientHeaderOverrides(spec, options.apiKey ?? (await findKey()));
      return models.streamSimple(spec, context, { ...options, headers: { ...overrides, ...options.headers } });
    },
    findKey,
  };
}

/**
 * Returns the catalog spec whose `api` and `baseUrl` apply to `id`. A provider can have several pairs: OpenRouter
 * serves Claude over Anthropic's API at `/api`, and every model over OpenAI's at `/api/v1`. If `settings` has only one
 * of the two, it determines the other.
 */
export function findSiblingSpec(
  specs: readonly ModelSpec[],
  id: string,
  settings: { api?: string; baseUrl?: string },
): ModelSpec | undefined {
  const preferences: ((spec: ModelSpec) => boolean)[] = [
    (spec) => spec.api === settings.api,
    (spec) => spec.baseUrl === settings.baseUrl?.replace(/\/$/, ""),
    (spec) => spec.id === id,
    (spec) => spec.id.split(/[/-]/)[0] === id.split(/[/-]/)[0],
    (spec) => spec.api === "openai-completions",
  ];
  return preferences.reduce(
    (candidates, isPreferred) => (candidates.some(isPreferred) ? candidates.filter(isPreferred) : candidates),
    specs,
  )[0];
}

/** Calls `api` directly, for a server that is not in the catalog. */
export function createApiStream(api: string): StreamFunction {
  let modulesPromise: Promise<[ProviderStreams, typeof import("@earendil-works/pi-ai/utils/transcript")]> | undefined;
  return async (spec, context, options) => {
    modulesPromise ??= Promise.all([
      import(`@earendil-works/pi-ai/api/${api}`),
      import("@earendil-works/pi-ai/utils/transcript"),
    ]);
    const [{ streamSimple }, { normalizeContext }] = await modulesPromise;
    // The SDKs require an API key even if the server does not.
    const apiKey = options.apiKey || "none";
    const headers = { ...getAmbientHeaderOverrides(spec, apiKey), ...options.headers };
    return streamSimple(spec, normalizeContext(context), { ...options, apiKey, headers });
  };
}
