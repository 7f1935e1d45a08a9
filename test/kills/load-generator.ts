import { EventEmitter } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { type Connection, ConnectionLost } from "../../src/gateway/client.ts";
import type { Call } from "../support/model-server.ts";

export interface SentMessage {
  id: string;
  text: string;
  isAcknowledged: boolean;
}

const SESSION_COUNT = 6;
const MAX_PENDING_MESSAGES = 3;

/** Keeps a few messages pending in each session and serves their model calls. Emits `flush` and `compaction`. */
export class LoadGenerator extends EventEmitter {
  readonly sentByKey = new Map(
    Array.from({ length: SESSION_COUNT }, (_, index) => [`agent:main:load-${index}`, [] as SentMessage[]]),
  );
  /** Runs that are acknowledged and not known to have ended. */
  readonly pendingRunIds = new Set<string>();
  /** The flush and compaction requests that the model has not answered yet. */
  readonly backgroundRequests = new Set<{ purpose: "flush" | "compaction" }>();
  readonly violations: string[] = [];
  /** When false, only unacknowledged messages are resent. */
  isSendingNewMessages = true;
  readonly #endedRunIds = new Set<string>();
  readonly #random: () => number;

  constructor(random: () => number) {
    super();
    this.#random = random;
  }

  /** Resolves when the connection is lost, or there is nothing more to send. */
  async sendLoad(gateway: Connection): Promise<void> {
    gateway.on(({ event, payload }) => {
      if (event !== "chat" || payload.state === "delta") return;
      if (this.#endedRunIds.has(payload.runId)) this.violations.push(`${payload.runId} ended twice`);
      this.#endedRunIds.add(payload.runId);
      this.pendingRunIds.delete(payload.runId);
    });
    let isConnected = true;
    const runSenderLoop = async (sessionKey: string, messages: SentMessage[]): Promise<void> => {
      while (isConnected) {
        if (messages.at(-1)?.isAcknowledged !== false) {
          if (!this.isSendingNewMessages) return;
          if (this.pendingRunIds.has(messages.at(-MAX_PENDING_MESSAGES)?.id ?? "")) {
            await sleep(3);
            continue;
          }
          const nextMessage = this.#createMessage(sessionKey, messages.length);
          // /new aborts unfinished messages, and the audit expects a reply to each.
          while (nextMessage.text === "/new" && isConnected && messages.some(({ id }) => this.pendingRunIds.has(id)))
            await sleep(3);
          if (!isConnected || !this.isSendingNewMessages) return;
          messages.push(nextMessage);
        }
        const message = messages.at(-1) as SentMessage;
        const params = { sessionKey, message: message.text, idempotencyKey: message.id };
        const { result } = await gateway.call("chat.send", params);
        message.isAcknowledged = true;
        if (!result && !this.#endedRunIds.has(message.id)) this.pendingRunIds.add(message.id);
      }
    };
    const onKilled = (): void => {
      isConnected = false;
    };
    this.once("killed", onKilled);
    const recordError = (error: unknown): unknown =>
      error instanceof ConnectionLost || this.violations.push(String(error));
    await Promise.all([...this.sentByKey].map(([key, messages]) => runSenderLoop(key, messages).catch(recordError)));
    this.off("killed", onKilled);
  }

  readonly handleModelCall = async ({ body, response }: Call): Promise<string | undefined> => {
    const toolCount = (body.tools as unknown[] | undefined)?.length ?? 0;
    if (toolCount <= 1) {
      const request = { purpose: toolCount === 1 ? "flush" : "compaction" } as const;
      this.backgroundRequests.add(request);
      this.emit(request.purpose);
      await sleep(5 + this.#random() * 20);
      this.backgroundRequests.delete(request);
      return toolCount === 1 ? "NO_REPLY" : "They spoke of the tide.";
    }
    await sleep(this.#random() * 10);
    const lastUserMessage = JSON.stringify(body.messages.findLast(({ role }) => role === "user"));
    const id = lastUserMessage.match(/load-\d+-\d+/g)?.at(-1) ?? "";
    if (!id.endsWith("3") || body.messages.at(-1)?.role !== "user") return `re: ${id}`;
    const toolCall = { index: 0, id: `call-${id}`, type: "function", function: { name: "list", arguments: "{}" } };
    const chunk = { choices: [{ index: 0, delta: { tool_calls: [toolCall] }, finish_reason: "tool_calls" }] };
    response.writeHead(200, { "content-type": "text/event-stream" });
    response.end(`data: ${JSON.stringify(chunk)}\n\ndata: [DONE]\n\n`);
    return undefined;
  };

  #createMessage(key: string, index: number): SentMessage {
    const id = `${key.split(":").at(-1)}-${index}`;
    const text = index > 0 && this.#random() < 0.06 ? "/new" : `${id} ${"tide ".repeat(200 + this.#random() * 900)}end`;
    return { id, text, isAcknowledged: false };
  }
}
