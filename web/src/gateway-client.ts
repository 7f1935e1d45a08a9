import { type Connection, openConnection } from "../../src/gateway/connection.ts";
import type { MethodName, ParamsOf, ResultOf } from "../../src/gateway/methods/table.ts";
import { PAGE_CLIENT_ID, type WireEvent } from "../../src/gateway/protocols/openclaw/protocol.ts";
import { getErrorCode } from "../../src/platform/error.ts";
import { Store } from "./store.ts";

const PASS_STORAGE_KEY = "tidemark.pass";
/** The gateway sends a tick every 30 s, so a connection that is idle for this long is half-open. */
const IDLE_TIMEOUT_MS = 70_000;
const MAX_RECONNECT_DELAY_MS = 3000;

/** `connected` is emitted after a reconnection, when listeners may have missed events. */
export type ClientEvent = WireEvent | { event: "connected"; payload?: undefined };

/** A WebSocket client that reconnects with exponential backoff. */
class GatewayClient {
  readonly status = new Store<"connecting" | "open" | "reconnecting" | "signed-out">("connecting");
  /** Whether the gateway rejected a sign-in code, token or stored pass. */
  wasAuthRejected = false;
  readonly #listeners = new Set<(event: ClientEvent) => void>();
  #nextConnection = Promise.withResolvers<Connection>();

  /** Authenticates with `secret` (a sign-in code or the gateway token), or else with the stored pass. */
  start(secret?: string): void {
    this.status.set("connecting");
    void this.#runReconnectLoop(secret);
  }

  signOut(): void {
    localStorage.removeItem(PASS_STORAGE_KEY);
    location.reload();
  }

  /** Waits for a connection, and rejects if that connection closes before the response. */
  async call<Name extends MethodName>(name: Name, params: ParamsOf<Name>): Promise<ResultOf<Name>> {
    return (await this.#nextConnection.promise).call(name, params);
  }

  on(listener: (event: ClientEvent) => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  async #runReconnectLoop(initialSecret: string | undefined): Promise<void> {
    let secret = initialSecret;
    for (let delayMs = 0, isReconnect = false; ; delayMs = Math.min(MAX_RECONNECT_DELAY_MS, delayMs * 2 + 100)) {
      const token = secret ?? localStorage.getItem(PASS_STORAGE_KEY);
      if (!token) break;
      try {
        const connection = await openWebSocket(token);
        localStorage.setItem(PASS_STORAGE_KEY, connection.deviceToken ?? "");
        [secret, delayMs] = [undefined, 0];
        await this.#forwardEvents(connection, isReconnect);
        isReconnect = true;
      } catch (error) {
        if (getErrorCode(error) === "unauthorized") {
          // A rejected `secret`, such as a used sign-in code, must not remove a valid stored pass.
          if (secret === undefined) localStorage.removeItem(PASS_STORAGE_KEY);
          this.wasAuthRejected = true;
          secret = undefined;
          continue;
        }
      }
      this.status.set("reconnecting");
      await new Promise((resolve) => setTimeout(resolve, delayMs));
    }
    this.status.set("signed-out");
  }

  async #forwardEvents(connection: Connection, isReconnect: boolean): Promise<void> {
    let idleTimer: ReturnType<typeof setTimeout> | undefined;
    const emitEvent = (event?: ClientEvent): void => {
      clearTimeout(idleTimer);
      idleTimer = setTimeout(() => connection.close(), IDLE_TIMEOUT_MS);
      if (event) for (const listener of this.#listeners) listener(event);
    };
    connection.on(emitEvent);
    connection.call("sessions.subscribe", {}).catch(() => {});
    this.#nextConnection.resolve(connection);
    this.status.set("open");
    emitEvent(isReconnect ? { event: "connected" } : undefined);
    await connection.closed;
    clearTimeout(idleTimer);
    this.#nextConnection = Promise.withResolvers();
  }
}

function openWebSocket(token: string): ReturnType<typeof openConnection> {
  const url = new URL(".", location.href).href;
  const ws = new WebSocket(url.replace(/^http/, "ws"));
  const client = { id: PAGE_CLIENT_ID, version: "1", platform: "web", mode: "ui" };
  return openConnection(ws, { url, token, client, terminate: () => ws.close() });
}

export const gateway = new GatewayClient();

// Propagates a sign-out to the other tabs.
addEventListener(
  "storage",
  () => localStorage.getItem(PASS_STORAGE_KEY) || gateway.status.value === "signed-out" || location.reload(),
);
