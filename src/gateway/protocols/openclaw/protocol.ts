import type { ErrorCode } from "../../../platform/error.ts";
import { LIMITS } from "../../../platform/limits.ts";
import type { Address, FailureKind } from "../../../storage/input.ts";

// The supported subset of OpenClaw's gateway protocol. Clients import this file, so it must have few dependencies.

export const PROTOCOL_VERSIONS = { min: 3, max: 4 };
/** A client with this id receives a device token, so that a browser need not store the gateway token. */
export const PAGE_CLIENT_ID = "webchat-ui";
export const MAX_PAYLOAD_BYTES = LIMITS.payloadBytes;

export interface WireError {
  code: "INVALID_REQUEST" | "UNAVAILABLE";
  message: string;
  retryable?: boolean;
  details?: { code: string; expectedProtocol?: number };
}

export type ServerFrame =
  | { type: "res"; id: string; ok: true; payload: unknown }
  | { type: "res"; id: string; ok: false; error: WireError }
  | ({ type: "event"; seq?: number } & WireEvent);

export interface TextMessage {
  role: "assistant";
  content: [{ type: "text"; text: string }];
  timestamp: number;
}

export type ChatState =
  | { state: "delta"; deltaText: string; replace?: true; message: TextMessage }
  /** `stopReason` is `stop` or `length` with a `message`, and otherwise `silent`, `empty`, `withheld` or `merged`. */
  | { state: "final"; stopReason: string; message?: TextMessage }
  | { state: "aborted"; stopReason: string }
  | { state: "error"; errorMessage: string; errorKind: FailureKind };

interface RunEventFields {
  runId: string;
  sessionKey: string;
  seq: number;
}

export interface AgentData {
  stream: "lifecycle" | "tool" | "thinking" | "notice";
  data: Record<string, unknown>;
}

export interface WireOutbound extends Address {
  id: string;
  sessionKey: string;
  text: string;
  ts: number;
}

export type WireEvent =
  | { event: "outbound"; payload: WireOutbound }
  | { event: "cleanup"; payload: { done: number; total: number } }
  | { event: "chat"; payload: RunEventFields & ChatState }
  | { event: "agent"; payload: RunEventFields & AgentData & { ts: number } }
  | { event: "sessions.changed"; payload: { sessionKey: string; reason: string; ts: number } }
  | { event: "connect.challenge"; payload: { nonce: string; ts: number } }
  | { event: "tick"; payload: { ts: number } }
  | { event: "shutdown"; payload: { reason: string } };

export const HTTP_STATUS = {
  aborted: 409,
  internal: 500,
  invalid_config: 500,
  invalid_request: 400,
  unauthorized: 401,
  queue_full: 429,
  session_busy: 409,
  state_in_use: 503,
  storage_failed: 503,
  unavailable: 503,
} as const satisfies Record<ErrorCode, number>;
