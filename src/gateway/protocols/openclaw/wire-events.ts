import type { Engine } from "../../../engine/engine.ts";
import type { RunEvent } from "../../../queue/events.ts";
import type { Outcome } from "../../../storage/input.ts";
import type { OutboundMessage } from "../../../storage/records.ts";
import type { AgentData, ChatState, TextMessage, WireEvent, WireOutbound } from "./protocol.ts";

/** Converts engine events to protocol events. Returns an unsubscribe function. */
export function onWireEvents(engine: Pick<Engine, "on">, send: (event: WireEvent) => void): () => void {
  // `seq` counts frames, not events: `end` yields two frames and `silent` none.
  const runs = new Map<string, { seq: number }>();
  return engine.on((event) => {
    const { key: sessionKey } = event;
    const ts = Date.now();
    if (event.type === "session")
      return send({ event: "sessions.changed", payload: { sessionKey, reason: event.change, ts } });
    if (event.type === "outbound")
      return send({ event: "outbound", payload: toWireOutbound(sessionKey, event.id, event.message) });
    if (event.type === "cleanup") return send({ event: "cleanup", payload: { done: event.done, total: event.total } });
    const { runId } = event;
    const id = `${sessionKey} ${runId}`;
    const run = runs.get(id) ?? { seq: 0 };
    const sendChatEvent = (state: ChatState): void =>
      send({ event: "chat", payload: { runId, sessionKey, seq: ++run.seq, ...state } });
    const agentData = toAgentData(event, ts);
    if (agentData && (event.type !== "end" || runs.has(id))) {
      send({ event: "agent", payload: { runId, sessionKey, seq: ++run.seq, ts, ...agentData } });
    }
    if (event.type === "start") runs.set(id, run);
    if (event.type === "text") {
      const { text, delta, isReplacement } = event;
      sendChatEvent({
        state: "delta",
        deltaText: delta,
        ...(isReplacement && { replace: true }),
        message: createTextMessage(text),
      });
    }
    if (event.type === "end") {
      runs.delete(id);
      sendChatEvent(toFinalState(event.outcome));
    }
  });
}

export function toWireOutbound(
  sessionKey: string,
  id: string,
  { address, text, at: timestamp }: OutboundMessage,
): WireOutbound {
  const { subject: _, ...destination } = address;
  return { id, sessionKey, ...destination, text, ts: timestamp };
}

export function toFinalState(outcome: Outcome): ChatState {
  switch (outcome.kind) {
    case "replied":
      return {
        state: "final",
        stopReason: outcome.isTruncated ? "length" : "stop",
        message: createTextMessage(outcome.text),
      };
    case "aborted":
      return { state: "aborted", stopReason: outcome.reason };
    case "failed":
      return { state: "error", errorMessage: outcome.error, errorKind: outcome.errorKind };
    default:
      return { state: "final", stopReason: outcome.kind };
  }
}

function toAgentData(event: RunEvent, ts: number): AgentData | undefined {
  switch (event.type) {
    case "start":
      return { stream: "lifecycle", data: { phase: "start", startedAt: ts } };
    case "end":
      return { stream: "lifecycle", data: { phase: event.outcome.kind === "failed" ? "error" : "end", endedAt: ts } };
    case "tool": {
      const detail = event.phase === "start" ? { args: event.call.arguments } : { isError: event.isError };
      return {
        stream: "tool",
        data: { phase: event.phase, name: event.call.name, toolCallId: event.call.id, ...detail },
      };
    }
    case "thinking":
      return { stream: "thinking", data: { delta: event.delta } };
    case "notice":
      return { stream: "notice", data: { text: event.text } };
    default:
      return undefined;
  }
}

function createTextMessage(text: string): TextMessage {
  return { role: "assistant", content: [{ type: "text", text }], timestamp: Date.now() };
}
