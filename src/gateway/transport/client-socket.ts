import { randomUUID } from "node:crypto";
import type { Socket as Stream } from "node:net";
import type { WebSocket } from "ws";
import { z } from "zod";
import type { Engine } from "../../engine/engine.ts";
import { findJsonLimitViolation } from "../../platform/json-limits.ts";
import { LIMITS } from "../../platform/limits.ts";
import type { Log } from "../../platform/log.ts";
import { parseObject } from "../../platform/record.ts";
import { callMethod } from "../methods/table.ts";
import { buildHelloOk } from "../protocols/openclaw/hello-ok.ts";
import { PAGE_CLIENT_ID, PROTOCOL_VERSIONS, type ServerFrame, type WireError } from "../protocols/openclaw/protocol.ts";
import { toWireError } from "../protocols/openclaw/wire-error.ts";
import type { Authenticator } from "./authenticator.ts";
import { type BackPressure, isReadMethod } from "./back-pressure.ts";
import { AUTH_RATE_LIMITED_MESSAGE, CONNECTION_LIMIT_MESSAGE, type ConnectionLimiter } from "./connection-limiter.ts";
import { type EncodedEvent, encodeFrames } from "./event-frames.ts";
import { RequestQueue } from "./request-queue.ts";

export interface GatewayContext {
  engine: Engine;
  token: string;
  log: Log;
}

/** Extracts the `id` of a frame that is rejected unparsed, if it precedes `params`. */
const LEADING_ID_PATTERN = /^[^[{]*\{[^[{]*?"id"\s*:\s*"([^"\\]+)"/;

const requestSchema = z.object({
  type: z.literal("req"),
  id: z.string().min(1),
  method: z.string(),
  params: z.unknown().optional(),
});
const connectParamsSchema = z.object({
  minProtocol: z.int(),
  maxProtocol: z.int(),
  client: z.object({ id: z.unknown() }).optional(),
  auth: z.object({ token: z.string().optional() }).optional(),
});

/** One client's WebSocket. It receives only `connect.challenge` until it has authenticated. */
export class ClientSocket {
  readonly #ws: WebSocket;
  readonly #stream: Stream;
  readonly #context: GatewayContext;
  readonly #authenticator: Authenticator;
  readonly #limiter: ConnectionLimiter;
  readonly #backPressure: BackPressure;
  readonly #requestQueue: RequestQueue;
  readonly #closeController = new AbortController();
  #queuedEvents: EncodedEvent[] = [];
  #isAuthenticated = false;
  #isRejected = false;
  #isSubscribedToSessions = false;
  #seq = 0;

  constructor(
    ws: WebSocket,
    stream: Stream,
    context: GatewayContext,
    {
      authenticator,
      limiter,
      backPressure,
    }: { authenticator: Authenticator; limiter: ConnectionLimiter; backPressure: BackPressure },
  ) {
    this.#backPressure = backPressure;
    this.#requestQueue = new RequestQueue({
      getBacklogBytes: () => backPressure.responses.getBytes(stream),
      pause: () => ws.pause(),
      resume: () => ws.resume(),
    });
    this.#limiter = limiter;
    this.#authenticator = authenticator;
    this.#ws = ws;
    this.#stream = stream;
    this.#context = context;
    const timer = setTimeout(
      () => this.#isAuthenticated || this.close(1008, "handshake timeout"),
      LIMITS.handshakeSeconds * 1000,
    ).unref();
    ws.on("close", () => clearTimeout(timer));
    stream.on("close", () => this.#closeController.abort());
    // `ws` closes the connection itself after a protocol error, such as a frame that is too large.
    ws.on("error", () => {});
    ws.on("message", (data) => this.#handleFrame(String(data)));
    // Runs after `ws` has parsed the same bytes, so a large request directly after the handshake is not counted.
    let receivedBytes = 0;
    const countBytes = ({ length }: Buffer): void => {
      receivedBytes += length;
      if (this.#isAuthenticated) stream.off("data", countBytes);
      else if (receivedBytes > LIMITS.unauthenticatedPayloadBytes) {
        this.close(1009, "too much data before the handshake");
        stream.uncork();
        ws.terminate();
      }
    };
    stream.on("data", countBytes);
    this.#sendFrame({ type: "event", event: "connect.challenge", payload: { nonce: randomUUID(), ts: Date.now() } });
  }

  /** Bytes buffered for the client. */
  get backlogBytes(): number {
    return this.#isAuthenticated ? this.#ws.bufferedAmount : 0;
  }

  /** The event is sent at the next flush, before any later response. */
  enqueueEvent(event: EncodedEvent): void {
    if (this.#isAuthenticated && (event.name !== "sessions.changed" || this.#isSubscribedToSessions))
      this.#queuedEvents.push(event);
  }

  /** Returns whether any event was written. */
  flush(): boolean {
    const events = this.#queuedEvents;
    if (events.length === 0) return false;
    this.#queuedEvents = [];
    if (!this.#checkWritable()) return false;
    this.#stream.cork();
    for (const chunk of encodeFrames(events, this.#seq + 1)) this.#stream.write(chunk, "latin1");
    this.#stream.uncork();
    this.#seq += events.length;
    return true;
  }

  close(code: number, reason: string): void {
    this.flush();
    this.#isAuthenticated = false;
    this.#ws.close(code, reason);
  }

  /** Sends no close frame, which would queue behind the unread data. */
  disconnectSlowClient(): void {
    this.#context.log.warn(
      { bytes: this.backlogBytes },
      "Disconnected a client that does not read its events: the backlog limit was exceeded.",
    );
    this.#isAuthenticated = false;
    this.#ws.terminate();
  }

  #handleFrame(text: string): void {
    if (this.#ws.readyState !== this.#ws.OPEN || this.#isRejected) return;
    const violation = findJsonLimitViolation(text, LIMITS.jsonDepth, LIMITS.jsonValues);
    if (violation) {
      const id = LEADING_ID_PATTERN.exec(text.slice(0, 1024))?.[1] ?? "invalid";
      this.#rejectFrame(id, `invalid frame: it ${violation}`);
      return;
    }
    const value = parseObject(text);
    const frame = requestSchema.safeParse(value).data;
    if (!frame) {
      const id = z.object({ id: z.string().min(1) }).safeParse(value).data?.id ?? "invalid";
      this.#rejectFrame(id, 'invalid frame: expected JSON like {"type":"req","id":"1","method":"health"}');
      return;
    }
    if (!this.#isAuthenticated) this.#handleConnect(frame);
    else
      this.#requestQueue.enqueue({
        isRead: isReadMethod(frame.method),
        bytes: text.length,
        run: () => this.#handleRequest(frame),
      });
  }

  /** After the handshake, an invalid frame is subject to back-pressure like a request. */
  #rejectFrame(id: string, message: string): void {
    if (!this.#isAuthenticated) this.#sendError(id, { message });
    else
      this.#requestQueue.enqueue({
        isRead: false,
        bytes: id.length,
        run: async () => this.#sendError(id, { message }),
      });
  }

  async #handleRequest(frame: z.infer<typeof requestSchema>): Promise<void> {
    const { signal } = this.#closeController;
    // Other methods have effects that the client expects even if it closes right after sending.
    if (signal.aborted && isReadMethod(frame.method)) return;
    const { engine, log } = this.#context;
    const subscribeToSessions = (): void => {
      this.#isSubscribedToSessions = true;
    };
    try {
      await this.#backPressure.runMethod(frame.method, signal, async () => {
        const payload = await callMethod(engine, frame.method, frame.params, {
          subscribeToSessions,
          authenticator: this.#authenticator,
        });
        this.#sendFrame({ type: "res", id: frame.id, ok: true, payload });
      });
    } catch (error) {
      if (signal.aborted && error === signal.reason) return;
      this.#sendFrame({ type: "res", id: frame.id, ok: false, error: toWireError(error, log).error });
    }
  }

  #handleConnect({ id, method, params }: z.infer<typeof requestSchema>): void {
    const connectParams = method === "connect" ? connectParamsSchema.safeParse(params).data : undefined;
    const protocol = Math.min(connectParams?.maxProtocol ?? 0, PROTOCOL_VERSIONS.max);
    if (!connectParams) {
      this.#sendError(id, { message: "invalid handshake: the first request must be connect" });
    } else if (protocol < Math.max(connectParams.minProtocol, PROTOCOL_VERSIONS.min)) {
      const details = { code: "PROTOCOL_MISMATCH", expectedProtocol: PROTOCOL_VERSIONS.max };
      this.#sendError(id, { message: "protocol mismatch", details }, 1002);
    } else if (!this.#authenticator.verifyCredential(connectParams.auth?.token ?? "")) {
      const reason = connectParams.auth?.token ? "mismatch" : "missing";
      const details = { code: `AUTH_TOKEN_${reason.toUpperCase()}` };
      const delay = connectParams.auth?.token ? this.#limiter.recordAuthFailure(this.#stream.remoteAddress) : undefined;
      // Further frames are ignored, so that no other token can be tried during the delay.
      this.#isRejected = true;
      if (delay)
        void delay.then(() =>
          this.#sendError(id, { message: AUTH_RATE_LIMITED_MESSAGE, details: { code: "AUTH_RATE_LIMITED" } }),
        );
      else this.#sendError(id, { message: `unauthorized: gateway token ${reason}`, details });
    } else if (!this.#limiter.markAuthenticated(this.#stream)) {
      const error = {
        code: "UNAVAILABLE",
        message: CONNECTION_LIMIT_MESSAGE,
        details: { code: "UNAVAILABLE" },
      } as const;
      this.#sendError(id, { ...error, retryable: true }, 1013);
    } else {
      this.#isAuthenticated = true;
      this.#sendFrame({
        type: "res",
        id,
        ok: true,
        payload: buildHelloOk(
          this.#context.engine.config,
          protocol,
          connectParams.client?.id === PAGE_CLIENT_ID ? this.#authenticator.createDeviceToken() : undefined,
        ),
      });
    }
  }

  /** Before the handshake, this also closes the connection. */
  #sendError(id: string, error: Partial<WireError> & { message: string }, closeCode = 1008): void {
    this.#sendFrame({ type: "res", id, ok: false, error: { code: "INVALID_REQUEST", ...error } });
    if (!this.#isAuthenticated) this.close(closeCode, error.message);
  }

  #sendFrame(frame: ServerFrame): void {
    // The frames of one event loop iteration are written in one system call.
    if (!this.#stream.writableCorked) {
      this.#stream.cork();
      setImmediate(() => this.#stream.uncork());
    }
    this.flush();
    if (!this.#checkWritable()) return;
    // A Buffer is held outside the JavaScript heap.
    const data = Buffer.from(JSON.stringify(frame));
    const { responses } = this.#backPressure;
    const bytes = data.length;
    responses.add(this.#stream, bytes);
    this.#ws.send(data, { binary: false }, () => {
      responses.remove(this.#stream, bytes);
      this.#requestQueue.startRequests();
    });
  }

  #checkWritable(): boolean {
    if (this.backlogBytes > LIMITS.clientBacklogBytes) this.disconnectSlowClient();
    return this.#ws.readyState === this.#ws.OPEN;
  }
}
