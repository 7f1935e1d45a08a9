import { type ErrorCode, TidemarkError } from "../platform/error.ts";
import type { MethodName, ParamsOf, ResultOf } from "./methods/table.ts";
import {
  HTTP_STATUS,
  PROTOCOL_VERSIONS,
  type ServerFrame,
  type WireError,
  type WireEvent,
} from "./protocols/openclaw/protocol.ts";

/** The methods and events of a remote gateway or of an in-process engine. */
export interface Connection {
  /** Undefined for an engine in this process. */
  readonly url?: string;
  call<Name extends MethodName>(name: Name, params: ParamsOf<Name>): Promise<ResultOf<Name>>;
  /** Returns an unsubscribe function. */
  on(listener: (event: WireEvent) => void): () => void;
  /** Resolves when the connection has ended, from either side. */
  readonly closed: Promise<void>;
  close(): Promise<void>;
}

/** The error of calls that fail because the connection could not be opened or has closed. */
export class ConnectionLost extends TidemarkError {
  constructor(url: string, cause: string) {
    super("unavailable", `Cannot reach the gateway at ${url}: ${cause}.`);
  }
}

const HANDSHAKE_TIMEOUT_MS = 10_000;
/** The protocol grants a client only the scopes that it requests. */
const OPERATOR_ACCESS = { role: "operator", scopes: ["operator.admin", "operator.read", "operator.write"] };

/** The interface shared by the browser's `WebSocket` and that of `ws`. */
export interface WebSocketLike {
  send(text: string): void;
  addEventListener(type: "error" | "close" | "message", listener: (event: object) => void): void;
}

export interface ConnectionOptions {
  url: string;
  token: string | undefined;
  client: { id: string; version: string; platform: string; mode: string };
  /** Closes the socket without waiting for the peer. */
  terminate(): void;
}

/** Performs the handshake on `ws`, which may still be connecting. Also runs in browsers. */
export async function openConnection(
  ws: WebSocketLike,
  { url, token, client, terminate }: ConnectionOptions,
): Promise<Connection & { deviceToken?: string }> {
  const pendingCalls = new Map<string, PromiseWithResolvers<unknown>>();
  const listeners = new Set<(event: WireEvent) => void>();
  const closed = Promise.withResolvers<void>();
  const challenge = Promise.withResolvers<void>();
  let connectionError: ConnectionLost | undefined;
  let lastId = 0;

  const failConnection = (cause: string): void => {
    connectionError ??= new ConnectionLost(url, cause);
    for (const deferred of [challenge, ...pendingCalls.values()]) deferred.reject(connectionError);
    closed.resolve();
    terminate();
  };
  ws.addEventListener("error", ({ message }: { message?: string }) =>
    failConnection(message || "the connection failed"),
  );
  ws.addEventListener("close", ({ reason }: { reason?: string }) =>
    failConnection(`it closed the connection${reason ? ` (${reason})` : ""}`),
  );
  ws.addEventListener("message", ({ data }: { data?: unknown }) => {
    let frame: ServerFrame;
    try {
      frame = JSON.parse(String(data));
    } catch {
      return failConnection("the server sent a frame that is not JSON");
    }
    if (frame.type === "event") {
      challenge.resolve();
      for (const listener of listeners) listener(frame);
      return;
    }
    if (frame.ok) pendingCalls.get(frame.id)?.resolve(frame.payload);
    else pendingCalls.get(frame.id)?.reject(fromWireError(frame.error));
    pendingCalls.delete(frame.id);
  });
  const sendRequest = (method: string, params: unknown): Promise<unknown> => {
    if (connectionError) return Promise.reject(connectionError);
    const deferred = Promise.withResolvers<unknown>();
    pendingCalls.set(String(++lastId), deferred);
    ws.send(JSON.stringify({ type: "req", id: String(lastId), method, params }));
    return deferred.promise;
  };

  const timer = setTimeout(
    () => failConnection(`the handshake timed out after ${HANDSHAKE_TIMEOUT_MS} ms`),
    HANDSHAKE_TIMEOUT_MS,
  );
  const helloPayload = await challenge.promise
    .then(() =>
      sendRequest("connect", {
        minProtocol: PROTOCOL_VERSIONS.min,
        maxProtocol: PROTOCOL_VERSIONS.max,
        client,
        ...OPERATOR_ACCESS,
        auth: { token },
      }),
    )
    .finally(() => clearTimeout(timer));
  return {
    url,
    deviceToken: (helloPayload as { auth?: { deviceToken?: string } }).auth?.deviceToken,
    call: sendRequest as Connection["call"],
    on(listener) {
      listeners.add(listener);
      return () => listeners.delete(listener);
    },
    closed: closed.promise,
    async close() {
      failConnection("the connection was closed");
    },
  };
}

function fromWireError({ message, details }: WireError): TidemarkError {
  // Other servers of this protocol may omit `details.code`.
  if (details?.code?.startsWith("AUTH_")) {
    return new TidemarkError(
      "unauthorized",
      `${message}. Pass the gateway token with --token or TIDEMARK_GATEWAY_TOKEN.`,
    );
  }
  const errorCode = details?.code?.toLowerCase() ?? "";
  return new TidemarkError(errorCode in HTTP_STATUS ? (errorCode as ErrorCode) : "invalid_request", message);
}
