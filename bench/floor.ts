import { type FileHandle, open } from "node:fs/promises";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import type { Message, Model } from "@earendil-works/pi-ai";
import { stream } from "@earendil-works/pi-ai/api/openai-completions";
import { normalizeContext } from "@earendil-works/pi-ai/utils/transcript";
import { WebSocketServer } from "ws";

// The baseline ("floor"): a minimal durable gateway, with two synced appends and one pi-ai call per turn.

const [modelJson = "", directory = ""] = process.argv.slice(2);
const model: Model<"openai-completions"> = JSON.parse(modelJson);
const sessions = new Map<string, { file: FileHandle; messages: Message[] }>();

async function appendMessage(key: string, message: Message): Promise<Message[]> {
  const session = sessions.get(key) ?? { file: await open(join(directory, `${key}.jsonl`), "a"), messages: [] };
  sessions.set(key, session);
  session.messages.push(message);
  await session.file.write(`${JSON.stringify(message)}\n`);
  await session.file.datasync();
  return session.messages;
}

const server = new WebSocketServer({ host: "127.0.0.1", port: 0 }, () => {
  console.log(`listening on http://127.0.0.1:${(server.address() as AddressInfo).port}`);
});
server.on("connection", (ws) => {
  const sendFrame = (frame: object): void => ws.send(JSON.stringify(frame));
  sendFrame({ type: "event", event: "connect.challenge", payload: {} });
  ws.on("message", async (data) => {
    const { id, method, params } = JSON.parse(String(data));
    if (method !== "chat.send") return sendFrame({ type: "res", id, ok: true, payload: {} });
    const { sessionKey, idempotencyKey: runId, message: content } = params;
    const messages = await appendMessage(sessionKey, { role: "user", content, timestamp: Date.now() });
    sendFrame({ type: "res", id, ok: true, payload: { runId, status: "started" } });
    const message = await stream(model, normalizeContext({ messages }), { apiKey: "mock-key" }).result();
    await appendMessage(sessionKey, message);
    sendFrame({ type: "event", event: "chat", payload: { runId, sessionKey, state: "final", message } });
  });
});
