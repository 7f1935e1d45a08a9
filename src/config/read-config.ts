import { readFileSync } from "node:fs";
import JSON5 from "json5";
import { describeError, getErrorCode, TidemarkError } from "../platform/error.ts";
import { getOwnProperty, isRecord } from "../platform/record.ts";
import { decodeUtf8 } from "../platform/text.ts";
import type { Env } from "./state-dir.ts";

export function createConfigError(source: string, problems: string[]): TidemarkError {
  return new TidemarkError("invalid_config", `Cannot use ${source}:\n  ${problems.join("\n  ")}`);
}

/** Returns the unvalidated settings, and an error message for each reference to an unset variable. */
export function readConfig(path: string, env: Env): { settings: unknown; unsetVariableErrors: string[] } {
  const unsetVariableErrors: string[] = [];
  return { settings: substituteVariables(parseConfigFile(path), env, "", unsetVariableErrors), unsetVariableErrors };
}

function parseConfigFile(path: string): unknown {
  try {
    return JSON5.parse(decodeUtf8(readFileSync(path)).trimEnd() || "{}");
  } catch (error) {
    if (getErrorCode(error) === "ENOENT") return {};
    throw createConfigError(path, [describeError(error)]);
  }
}

/** Replaces `${NAME}` in strings. `$${NAME}` is the escape for a literal `${NAME}`. */
function substituteVariables(value: unknown, env: Env, path: string, unsetVariableErrors: string[]): unknown {
  if (Array.isArray(value))
    return value.map((item, index) => substituteVariables(item, env, `${path}[${index}]`, unsetVariableErrors));
  if (isRecord(value)) {
    return Object.fromEntries(
      Object.entries(value).map(([key, item]) => [
        key,
        substituteVariables(item, env, path ? `${path}.${key}` : key, unsetVariableErrors),
      ]),
    );
  }
  if (typeof value !== "string") return value;
  return value.replace(/\$(\$?)\{([A-Za-z_]\w*)\}/g, (match, escapePrefix: string, variable: string) => {
    if (escapePrefix) return match.slice(1);
    const text = getOwnProperty(env, variable);
    if (!text) unsetVariableErrors.push(`${path}: the environment variable ${variable} is not set`);
    return text ?? "";
  });
}
