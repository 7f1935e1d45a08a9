import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import type { ThinkingLevel } from "../../config/choices.ts";
import { ReplySizeLimiter } from "../reply-size-limiter.ts";
import { createSizeLimitedFetch } from "./size-limited-fetch.ts";

/** The limits and features that a server reports for a model. */
export interface ServerCapabilities {
  window?: number;
  slotCount?: number;
  supportsTools?: boolean;
  supportsImages?: boolean;
  /** The server supports `max_tokens` but not `max_completion_tokens`. */
  needsMaxTokens?: true;
  /** The server's name for each thinking level that differs, or null if unsupported. Unset if it accepts no level. */
  thinkingLevels?: Partial<Record<ThinkingLevel, string | null>>;
  /** The window is known only once the model is loaded. */
  isUnloaded?: boolean;
}

export interface ServerEndpoint {
  /** The base URL of the OpenAI-compatible API, usually ending in `/v1`. */
  baseUrl: string;
  headers: Record<string, string>;
}

const PROBE_TIMEOUT_MS = 2000;
const LOAD_TIMEOUT_MS = 120_000;

const countSchema = z.int().positive();
const llamaPropsSchema = z.object({
  default_generation_settings: z.object({ n_ctx: z.int().min(0) }),
  total_slots: countSchema.optional(),
  modalities: z.object({ vision: z.boolean() }).optional(),
  chat_template_caps: z.object({ supports_tool_calls: z.boolean().optional() }).optional(),
});
const ollamaDetailsSchema = z.object({
  family: z.string(),
  parameter_size: z.string().optional(),
  quantization_level: z.string().optional(),
});
const ollamaShowSchema = z.object({
  parameters: z.string().optional(),
  capabilities: z.array(z.string()).optional(),
  details: ollamaDetailsSchema.optional(),
  remote_host: z.string().optional(),
  model_info: z.record(z.string(), z.unknown()).nullish(),
});
const ollamaVersionSchema = z.object({ version: z.string() });
const ollamaRunningModelSchema = z.object({
  name: z.string(),
  context_length: countSchema.optional(),
  details: ollamaDetailsSchema.optional(),
});
const ollamaPsSchema = z.object({ models: z.array(ollamaRunningModelSchema) });
const lmStudioModelsSchema = z.object({
  data: z.array(
    z.object({ id: z.string(), type: z.string(), state: z.string(), loaded_context_length: countSchema.nullish() }),
  ),
});
const modelListSchema = z.object({
  data: z.array(z.object({ id: z.string(), max_model_len: countSchema.nullish(), parent: z.unknown().optional() })),
});

/** `n_ctx` is the window of one slot. In router mode it is 0, and is reported per model once that is loaded. */
export async function probeLlamaServer(server: ServerEndpoint, model: string): Promise<ServerCapabilities | undefined> {
  const serverProps = await fetchJson(server, "/props", llamaPropsSchema);
  if (!serverProps) return undefined;
  const props = serverProps.default_generation_settings.n_ctx
    ? serverProps
    : await fetchJson(server, `/props?model=${encodeURIComponent(model)}&autoload=false`, llamaPropsSchema);
  if (!props?.default_generation_settings.n_ctx) return { isUnloaded: true };
  const { default_generation_settings, total_slots: slotCount, modalities, chat_template_caps } = props;
  const supportsTools = chat_template_caps?.supports_tool_calls;
  return { window: default_generation_settings.n_ctx, slotCount, supportsTools, supportsImages: modalities?.vision };
}

/**
 * Ollama's default window depends on the machine, is far below the trained context length, and is reported only for a
 * loaded model. A request without a prompt loads the model. A cloud model is never loaded, and has its full context
 * length.
 */
export async function probeOllama(
  server: ServerEndpoint,
  model: string,
  { canLoad }: { canLoad: boolean },
): Promise<ServerCapabilities | undefined> {
  const metadata = await fetchJson(server, "/api/show", ollamaShowSchema, { model });
  const isCloudModel =
    Boolean(metadata?.remote_host) ||
    /:(.*-)?cloud$/i.test(model) ||
    URL.parse(server.baseUrl)?.hostname === "ollama.com";
  const window = isCloudModel ? getContextLength(metadata) : await findOllamaWindow(server, model, metadata, canLoad);
  if (!metadata && window === undefined) return undefined;
  const capabilities = metadata?.capabilities;
  return {
    needsMaxTokens: true,
    isUnloaded: window === undefined && !canLoad && !isCloudModel,
    window,
    supportsTools: capabilities?.includes("tools"),
    supportsImages: capabilities?.includes("vision"),
    thinkingLevels: capabilities?.includes("thinking")
      ? await getOllamaThinkingLevels(server, metadata?.details?.family)
      : undefined,
  };
}

type OllamaShow = z.infer<typeof ollamaShowSchema>;
type OllamaRunningModel = z.infer<typeof ollamaRunningModelSchema>;

function getContextLength(metadata: OllamaShow | undefined): number | undefined {
  const entry = Object.entries(metadata?.model_info ?? {}).find(([key]) => key.endsWith(".context_length"));
  return countSchema.safeParse(entry?.[1]).data;
}

/** Returns the window of a model that runs on the Ollama server itself. */
async function findOllamaWindow(
  server: ServerEndpoint,
  model: string,
  metadata: OllamaShow | undefined,
  canLoad: boolean,
): Promise<number | undefined> {
  const listRunning = async (): Promise<OllamaRunningModel[]> =>
    (await fetchJson(server, "/api/ps", ollamaPsSchema))?.models ?? [];
  const hasName = ({ name }: OllamaRunningModel): boolean =>
    [model, `${model}:latest`].some((candidate) => candidate.toLowerCase() === name.toLowerCase());
  const runningBefore = await listRunning();
  const configuredWindow = Number(/^num_ctx\s+(\d+)/m.exec(metadata?.parameters ?? "")?.[1]) || undefined;
  const window = runningBefore.find(hasName)?.context_length ?? configuredWindow;
  if (window !== undefined || !metadata || !canLoad) return window;

  const response = await fetchJson(server, "/api/generate", z.unknown(), { model, stream: false }, LOAD_TIMEOUT_MS);
  const runningAfter = await listRunning();
  const runningModel = runningAfter.find(hasName);
  if (runningModel || response === undefined) return runningModel?.context_length;
  // Models that share their weights are listed once, under the name that was loaded first. Such an entry has the same
  // `details`. Without `details`, only an entry that appeared during the load can be this model.
  const aliases = runningAfter.filter(({ name, details }) =>
    details && metadata.details
      ? isDeepStrictEqual(details, metadata.details)
      : !runningBefore.some((other) => other.name === name),
  );
  return aliases.length === 1 ? aliases[0]?.context_length : undefined;
}

/** Ollama enables thinking by default and rejects unknown level names. Versions before 0.24 support fewer names. */
async function getOllamaThinkingLevels(
  server: ServerEndpoint,
  family = "",
): Promise<ServerCapabilities["thinkingLevels"]> {
  const { version = "" } = (await fetchJson(server, "/api/version", ollamaVersionSchema)) ?? {};
  if (version.localeCompare("0.24", "en", { numeric: true }) < 0) return undefined;
  const commonLevels = { minimal: "low", xhigh: "high" };
  // gpt-oss always thinks, at one of three levels.
  return /^gpt-?oss$/.test(family)
    ? { ...commonLevels, off: null, max: "high" }
    : { ...commonLevels, off: "none", max: "max" };
}

/** LM Studio loads a model on its first call, and reports the window, which is often small, only after that. */
export async function probeLmStudio(server: ServerEndpoint, model: string): Promise<ServerCapabilities | undefined> {
  const entry = (await fetchJson(server, "/api/v0/models", lmStudioModelsSchema))?.data.find(({ id }) => id === model);
  if (!entry) return undefined;
  const window = entry.loaded_context_length ?? undefined;
  return { needsMaxTokens: true, isUnloaded: entry.state !== "loaded", window, supportsImages: entry.type === "vlm" };
}

/** The models of any OpenAI-compatible server. vLLM adds their windows, and for an adapter names its base model. */
export async function listModels(server: ServerEndpoint): Promise<{ id: string; window?: number }[]> {
  const { data = [] } = (await fetchJson(server, "/v1/models", modelListSchema)) ?? {};
  const windows = new Map<unknown, number | undefined>(
    data.map((model) => [model.id, model.max_model_len ?? undefined]),
  );
  return data.map(({ id, parent }) => ({ id, window: windows.get(id) ?? windows.get(parent) }));
}

export function getRootUrl(baseUrl: string): string {
  return baseUrl.replace(/(\/v1)?\/?$/, "");
}

/** Returns undefined if the server does not implement `path` with `schema`. Throws if it is unreachable. */
async function fetchJson<T>(
  server: ServerEndpoint,
  path: string,
  schema: z.ZodType<T>,
  body?: object,
  timeoutMs = PROBE_TIMEOUT_MS,
): Promise<T | undefined> {
  const postOptions = body && { method: "POST", body: JSON.stringify(body) };
  const headers = { ...server.headers, "content-type": "application/json" };
  const response = await createSizeLimitedFetch(new ReplySizeLimiter().countBytes)(getRootUrl(server.baseUrl) + path, {
    ...postOptions,
    headers,
    signal: AbortSignal.timeout(timeoutMs),
  });
  const value: unknown = await response.json().catch(() => undefined);
  // llama-server returns 503 while it loads its model.
  if (response.status === 503) throw new Error(`The server is not ready: ${path} returned HTTP 503.`);
  // LM Studio returns status 200 with an `error` field for an unknown path.
  return response.ok && !Object(value).error ? schema.safeParse(value).data : undefined;
}
