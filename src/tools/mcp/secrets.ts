import type { McpServerSettings } from "../../config/mcp-schema.ts";
import { collectSecrets, redactSecrets } from "../../platform/secrets.ts";

/** Redacts every configured value, since a server's error message may quote any of them and each may be a secret. */
export function redactSettings(
  text: string,
  { env, headers, url }: McpServerSettings,
  extraValues: string[] = [],
): string {
  const { pathname, searchParams } = URL.parse(url ?? "") ?? {};
  const settingValues = [...Object.values({ ...env, ...headers }), ...(searchParams?.values() ?? []), pathname];
  return redactSecrets(text, [...settingValues, ...extraValues]);
}

/** Redacts only credentials, since a tool result needs configured paths and names intact. */
export function redactCredentials(text: string, { env, headers, url }: McpServerSettings): string {
  const query = Object.fromEntries(URL.parse(url ?? "")?.searchParams ?? []);
  return redactSecrets(text, collectSecrets({ ...env, ...headers, ...query }));
}
