import { hash, randomBytes, timingSafeEqual } from "node:crypto";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Env } from "../../config/state-dir.ts";

export function getTokenPath(stateDirectory: string): string {
  return join(stateDirectory, "gateway-token");
}

/** Precedence: `TIDEMARK_GATEWAY_TOKEN`, `configuredToken`, then the token generated at an earlier start. */
export function findToken(stateDirectory: string, env: Env, configuredToken: string | undefined): string | undefined {
  const path = getTokenPath(stateDirectory);
  const readGeneratedToken = (): string => (existsSync(path) ? readFileSync(path, "utf8") : "");
  return (env.TIDEMARK_GATEWAY_TOKEN || configuredToken || readGeneratedToken()).trim() || undefined;
}

export function generateToken(stateDirectory: string): string {
  const token = randomBytes(24).toString("base64url");
  writeFileSync(getTokenPath(stateDirectory), `${token}\n`, { mode: 0o600, flush: true });
  return token;
}

/** Compares digests in constant time, so that timing reveals neither the token nor its length. */
export function matchesToken(actualToken: string | undefined, expectedToken: string): boolean {
  return (
    actualToken !== undefined &&
    timingSafeEqual(hash("sha256", actualToken, "buffer"), hash("sha256", expectedToken, "buffer"))
  );
}
