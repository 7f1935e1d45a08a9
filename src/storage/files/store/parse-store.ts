import JSON5 from "json5";
import { isRecord } from "../../../platform/record.ts";
import { type SessionRow, validateRow } from "../../row.ts";

/** Parses `sessions.json` without validating its rows. */
export function parseStore(text: string): Record<string, unknown> {
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch {
    // JSON5 accepts comments and trailing commas, but is too slow to try first on a large store.
    value = JSON5.parse(text);
  }
  if (!isRecord(value)) throw new Error("expected an object of sessions");
  return value;
}

/** Validates each row of a parsed store. `getFallbackRow` supplies replacements for invalid values. */
export function* checkStore(
  storedRows: Record<string, unknown>,
  agentId: string,
  getFallbackRow: (key: string) => Partial<SessionRow>,
): Generator<{ key?: string; row?: SessionRow; problems: string[] }> {
  const seenKeys = new Set<string>();
  for (const [name, value] of Object.entries(storedRows)) {
    const key = normalizeStoredKey(name, agentId);
    if (key === undefined) {
      yield { problems: [`${name}: not a session of the agent ${agentId}`] };
    } else if (seenKeys.has(key)) {
      yield { problems: [`${name}: duplicate session key`] };
    } else {
      seenKeys.add(key);
      const { row, problems } = validateRow(value, getFallbackRow(key));
      yield { key, row, problems: problems.map((problem) => `${name}: ${problem}`) };
    }
  }
}

/** Older stores have keys without the agent's prefix, such as `cron:<id>`. */
export function normalizeStoredKey(name: string, agentId: string): string | undefined {
  const [, keyAgentId = agentId, keySuffix] = /^(?:agent:([^:]*):)?(.*)$/is.exec(name.trim()) ?? [];
  return keySuffix && keyAgentId.toLowerCase() === agentId ? `agent:${agentId}:${keySuffix}` : undefined;
}
