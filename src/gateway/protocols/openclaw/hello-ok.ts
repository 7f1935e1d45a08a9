import { randomUUID } from "node:crypto";
import type { Config } from "../../../config/config.ts";
import { getConfigPath } from "../../../config/state-dir.ts";
import { LIMITS } from "../../../platform/limits.ts";
import { manifest } from "../../../platform/version.ts";
import { getMainKey } from "../../../sessions/key.ts";
import { METHODS } from "../../methods/table.ts";

export const TICK_INTERVAL_MS = 30_000;

/** Builds the response payload of a successful `connect`. */
export function buildHelloOk(config: Config, protocol: number, deviceToken: string | undefined): object {
  const defaultAgentId = config.defaultAgent.id;
  const { mainKey } = config.session;
  return {
    type: "hello-ok",
    protocol,
    server: { version: manifest.version, connId: randomUUID() },
    features: {
      methods: Object.keys(METHODS),
      events: ["connect.challenge", "chat", "agent", "sessions.changed", "outbound", "cleanup", "tick", "shutdown"],
    },
    snapshot: {
      presence: [],
      health: { ok: true, ts: Date.now() },
      stateVersion: { presence: 0, health: 0 },
      uptimeMs: Math.round(process.uptime() * 1000),
      sessionDefaults: {
        defaultAgentId,
        mainKey,
        mainSessionKey: getMainKey(config, defaultAgentId),
        scope: "per-sender",
      },
      configPath: getConfigPath(config.stateDir),
      stateDir: config.stateDir,
      authMode: "token",
    },
    auth: { deviceToken, role: "operator", scopes: ["operator.admin", "operator.read", "operator.write"] },
    policy: {
      maxPayload: LIMITS.payloadBytes,
      maxBufferedBytes: LIMITS.clientBacklogBytes,
      tickIntervalMs: TICK_INTERVAL_MS,
    },
  };
}
