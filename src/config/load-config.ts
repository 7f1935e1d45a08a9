import { type Config, parseConfig } from "./config.ts";
import { createConfigError, readConfig } from "./read-config.ts";
import { type Env, getConfigPath, resolveStateDir } from "./state-dir.ts";

/** Reads `tidemark.json` from the state directory. Without the file, every default applies. */
export function loadConfig(env: Env): Config {
  const stateDir = resolveStateDir(env);
  const path = getConfigPath(stateDir);
  const { settings, unsetVariableErrors } = readConfig(path, env);
  if (unsetVariableErrors.length > 0) throw createConfigError(path, unsetVariableErrors);
  return parseConfig(settings, stateDir, path);
}
