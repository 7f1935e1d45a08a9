import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { Connection } from "../../gateway/client.ts";
import type { ResultOf } from "../../gateway/methods/table.ts";
import type { ChatState } from "../../gateway/protocols/openclaw/protocol.ts";
import { getErrorCode } from "../../platform/error.ts";
import { isConnectionLost } from "../exit.ts";
import { type GatewayOptions, openGateway } from "../open-gateway.ts";

export interface SessionTarget {
  sessionKey: string;
  agentId?: string;
}

interface PendingRun {
  isStopping?: boolean;
  onState(state: ChatState): void;
  onThinking?(delta: string): void;
}

const RECONNECT_TIMEOUT_MS = 30_000;
const IDLE_RECONNECT_INTERVAL_MS = 500;

/** The terminal's client for one session. After a gateway restart, resends a message with the same idempotency key. */
export class Conversation {
  readonly #options: GatewayOptions;
  readonly #target: SessionTarget;
  #gateway: Connection;
  #isFollowingOutbox = false;
  #isClosed = false;
  readonly #pendingRuns = new Map<string, PendingRun>();
  readonly #handledRunIds = new Set<string>();
  #onChange?: (sessionKey: string) => void;

  constructor(gateway: Connection, options: GatewayOptions, target: SessionTarget) {
    this.#options = options;
    this.#target = target;
    this.#gateway = this.#subscribeToEvents(gateway);
  }

  get isWaiting(): boolean {
    return this.#pendingRuns.size > 0;
  }

  /** Whether any pending run has not been aborted yet. */
  get canStop(): boolean {
    return this.#pendingRuns.values().some(({ isStopping }) => !isStopping);
  }

  /** Resolves with the state that ends the run. */
  async send(
    message: string,
    onText: (text: string) => void,
    onThinking?: PendingRun["onThinking"],
  ): Promise<ChatState> {
    const idempotencyKey = randomUUID();
    const finalState = Promise.withResolvers<ChatState>();
    this.#handledRunIds.add(idempotencyKey);
    this.#pendingRuns.set(idempotencyKey, {
      onState: (state) => (state.state === "delta" ? onText(state.message.content[0].text) : finalState.resolve(state)),
      onThinking,
    });
    try {
      for (;;) {
        const gateway = this.#gateway;
        try {
          const { result } = await gateway.call("chat.send", { ...this.#target, message, idempotencyKey });
          const state = result ?? (await Promise.race([finalState.promise, gateway.closed]));
          if (state) return state;
        } catch (error) {
          // "unavailable" means that the gateway has disconnected or is shutting down.
          if (getErrorCode(error) !== "unavailable" || !gateway.url) throw error;
          await gateway.closed;
        }
        await this.#reconnect(gateway);
      }
    } finally {
      this.#pendingRuns.delete(idempotencyKey);
    }
  }

  async abortRuns(): Promise<void> {
    for (const run of this.#pendingRuns.values()) run.isStopping = true;
    for (const runId of [...this.#pendingRuns.keys()])
      await this.#gateway.call("chat.abort", { ...this.#target, runId });
  }

  /** Prints the session's outbox messages, such as reminders: first the stored ones, then each new one. */
  async followOutbox(): Promise<void> {
    this.#isFollowingOutbox = true;
    const { messages } = await this.#gateway.call("outbound.list", { ...this.#target, channel: "webchat" });
    for (const { id, text } of messages.filter(({ id }) => !this.#handledRunIds.has(id))) {
      this.#handledRunIds.add(id);
      console.log(`⏰ ${text}`);
    }
    await this.#gateway.call("outbound.ack", { ids: messages.map(({ id }) => id) });
  }

  getContextReport(): Promise<ResultOf<"sessions.context">> {
    return this.#gateway.call("sessions.context", { key: this.#target.sessionKey, agentId: this.#target.agentId });
  }

  async listCommands(): Promise<ResultOf<"commands.list">["commands"]> {
    return (await this.#gateway.call("commands.list", { agentId: this.#target.agentId })).commands;
  }

  /** Calls back with the key of any session that changes, also after a reconnection. */
  onChange(listener: (sessionKey: string) => void): void {
    this.#onChange = listener;
  }

  close(): Promise<void> {
    this.#isClosed = true;
    return this.#gateway.close();
  }

  #subscribeToEvents(gateway: Connection): Connection {
    gateway.on(({ event, payload }) => {
      if (event === "chat") this.#pendingRuns.get(payload.runId)?.onState(payload);
      if (event === "sessions.changed") this.#onChange?.(payload.sessionKey);
      // After a failure, unacknowledged messages stay in the outbox for the next attempt.
      if (event === "outbound" && this.#isFollowingOutbox) this.followOutbox().catch(() => {});
      if (event !== "agent" || !this.#handledRunIds.has(payload.runId)) return;
      if (payload.stream === "notice") console.error(String(payload.data.text));
      if (payload.stream === "thinking") this.#pendingRuns.get(payload.runId)?.onThinking?.(String(payload.data.delta));
    });
    void gateway.closed.then(() => this.#reconnectWhileIdle(gateway));
    return gateway;
  }

  /** Retries for as long as the chat is open, so that reminders arrive. Does not keep the process alive. */
  async #reconnectWhileIdle(lostConnection: Connection): Promise<void> {
    while (this.#isFollowingOutbox && !this.#isClosed && lostConnection.url && this.#gateway === lostConnection) {
      await sleep(IDLE_RECONNECT_INTERVAL_MS, undefined, { ref: false });
      // The next `send` reports the error.
      await this.#replaceConnection(lostConnection).catch(() => {});
    }
  }

  async #replaceConnection(lostConnection: Connection): Promise<void> {
    const shouldReplace = (): boolean => this.#gateway === lostConnection && !this.#isClosed;
    if (!shouldReplace()) return;
    // Connect by URL, because an embedded engine would lock the state directory and block the gateway's restart.
    const gateway = await openGateway({ ...this.#options, url: lostConnection.url }, "write");
    if (!shouldReplace()) return gateway.close();
    this.#gateway = this.#subscribeToEvents(gateway);
    if (this.#isFollowingOutbox) this.followOutbox().catch(() => {});
  }

  async #reconnect(lostConnection: Connection): Promise<void> {
    if (this.#gateway !== lostConnection) return;
    console.error("The connection to the gateway was lost. Reconnecting…");
    const deadline = performance.now() + RECONNECT_TIMEOUT_MS;
    for (;;) {
      try {
        return await this.#replaceConnection(lostConnection);
      } catch (error) {
        if (!(await isConnectionLost(error)) || performance.now() > deadline) throw error;
        await sleep(250);
      }
    }
  }
}
