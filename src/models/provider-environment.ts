import type { Env } from "../config/state-dir.ts";
import { serviceUrlSchema, validateInput } from "../config/values.ts";
import { getOwnProperty } from "../platform/record.ts";
import type { ModelSpec } from "./providers/pi-model.ts";

/** The base URL variable of each provider's official SDK, and the path that the SDK appends but pi-ai does not. */
const BASE_URL_VARIABLES: Record<string, { variable: string; path: string }> = {
  openai: { variable: "OPENAI_BASE_URL", path: "" },
  anthropic: { variable: "ANTHROPIC_BASE_URL", path: "" },
  google: { variable: "GOOGLE_GEMINI_BASE_URL", path: "/v1beta" },
  groq: { variable: "GROQ_BASE_URL", path: "/openai/v1" },
};

/** Throws for an invalid URL, because ignoring it would send the request to the public host. */
export function readBaseUrl(provider: string, env: Env): string | undefined {
  const source = getOwnProperty(BASE_URL_VARIABLES, provider);
  const value = source && readVariable(source.variable, env);
  if (!source || !value) return undefined;
  return validateInput(serviceUrlSchema, value, source.variable).replace(/\/+$/, "") + source.path;
}

/**
 * Returns the trimmed value, or undefined if it is blank. pi-ai prefers Anthropic's tokens to `ANTHROPIC_API_KEY`,
 * which is the credential that the start message names, so the tokens are hidden while the key is set.
 */
export function readVariable(name: string, env: Env): string | undefined {
  if (/^ANTHROPIC_O?AUTH_TOKEN$/.test(name) && readVariable("ANTHROPIC_API_KEY", env)) return undefined;
  return env[name]?.trim() || undefined;
}

/** Headers that pi-ai or the SDK sets itself and that a request needs. */
const PROTOCOL_HEADER_PATTERN = /^(accept|content-type|user-agent|anthropic-(beta|version))$/;

/**
 * The OpenAI and Anthropic SDKs add headers from `process.env` to every request, whichever provider they call. Returns
 * overrides that remove those headers (`null`) for other providers and keep them from replacing `apiKey`.
 */
export function getAmbientHeaderOverrides(spec: ModelSpec, apiKey: string | undefined): Record<string, string | null> {
  const isAnthropicSdk = spec.api === "anthropic-messages";
  if (!isAnthropicSdk && !/^(azure-)?openai-(completions|responses)$/.test(spec.api)) return {};
  const { ANTHROPIC_CUSTOM_HEADERS, OPENAI_CUSTOM_HEADERS, OPENAI_ORG_ID, OPENAI_PROJECT_ID } = process.env;
  const customHeaders = (isAnthropicSdk ? ANTHROPIC_CUSTOM_HEADERS : OPENAI_CUSTOM_HEADERS) ?? "";
  const names = (customHeaders.match(/^[^:\n]+(?=:)/gm) ?? []).map((name) => name.trim());
  if (!isAnthropicSdk && (OPENAI_ORG_ID || OPENAI_PROJECT_ID)) names.push("OpenAI-Organization", "OpenAI-Project");

  const isSdkVendor = spec.provider === (isAnthropicSdk ? "anthropic" : "openai");
  const keyHeader = getKeyHeaderName(spec, apiKey);
  const catalogHeaders = new Headers(spec.headers);
  const overrides: Record<string, string | null> = {};
  for (const name of names) {
    const lowerCaseName = name.toLowerCase();
    if (lowerCaseName === keyHeader && apiKey)
      overrides[name] = keyHeader === "authorization" ? `Bearer ${apiKey}` : apiKey;
    else if (!isSdkVendor && !PROTOCOL_HEADER_PATTERN.test(lowerCaseName)) overrides[name] = catalogHeaders.get(name);
  }
  return overrides;
}

function getKeyHeaderName({ api, provider }: ModelSpec, apiKey: string | undefined): string {
  if (api === "azure-openai-responses") return "api-key";
  const isBearer = api !== "anthropic-messages" || provider === "github-copilot" || apiKey?.includes("sk-ant-oat");
  return isBearer ? "authorization" : "x-api-key";
}
