import { homedir } from "node:os";
import { join, resolve } from "node:path";

export type Env = Readonly<Record<string, string | undefined>>;

export function resolveStateDir(env: Env): string {
  return resolve(env.TIDEMARK_STATE_DIR || join(homedir(), ".tidemark"));
}

export function getConfigPath(stateDir: string): string {
  return join(stateDir, "tidemark.json");
}
