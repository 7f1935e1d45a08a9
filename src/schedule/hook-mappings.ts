import type { HookMapping } from "../config/hook-schema.ts";
import { getOwnProperty } from "../platform/record.ts";

/** A webhook request in the sender's own format. */
export interface MappedRequest {
  /** The path after `hooks.path`, without leading or trailing slashes. */
  path: string;
  payload: Record<string, unknown>;
  /** Keyed by lower-case name. Headers that contain a token are excluded. */
  headers: Record<string, string | undefined>;
  query: Record<string, string | undefined>;
  idempotencyKey?: string;
}

export function isMappingMatch({ match }: HookMapping, { path, payload }: MappedRequest): boolean {
  return (match.path ?? path) === path && (match.source === undefined || match.source === payload.source);
}

const PLACEHOLDER_PATTERN = /\{\{([^{}]+)\}\}/g;

export function isTemplate(text: string): boolean {
  return text.search(PLACEHOLDER_PATTERN) >= 0;
}

/** Expands each `{{a[0].b}}` in one pass, so that request data is never interpreted as a template. */
export function renderTemplate(
  template: string,
  { path, payload, headers, query }: MappedRequest,
  now: number,
): string {
  return template.replace(PLACEHOLDER_PATTERN, (_, placeholder: string) => {
    const expression = placeholder.trim();
    const builtinValue = getOwnProperty({ path, now: new Date(now).toISOString() }, expression);
    const segments =
      (expression.startsWith("headers.") ? expression.toLowerCase() : expression).match(/[^.[\]]+/g) ?? [];
    const root = /^(headers|query|payload)\./.test(expression) ? { headers, query, payload } : payload;
    const value =
      builtinValue ??
      segments.reduce<unknown>((parent, segment) => getOwnProperty(Object(parent), segment), root) ??
      "";
    return typeof value === "string" ? value : JSON.stringify(value);
  });
}
