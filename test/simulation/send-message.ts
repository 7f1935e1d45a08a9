import { hash } from "node:crypto";
import { createTextBlock, createToolResult } from "../../src/transcript/message.ts";
import type { Gateway } from "./gateway.ts";
import type { SentMessage } from "./oracle.ts";
import { CLIENT_TOOL } from "./provider.ts";

/** Sends a message through its sender's transport. Resolves with the run id once the message is acknowledged. */
export async function sendMessage(
  { engine, host }: Gateway,
  { sender, marker, text, toolCall }: SentMessage,
): Promise<string> {
  const { transport, name, key, chatId } = sender;
  if (transport === "owner") return (await engine.chat.send(key, { text, runId: marker })).runId;
  if (transport === "channel") {
    await host.receive({
      chatType: chatId === name ? "direct" : "group",
      chatId,
      senderId: name,
      messageId: marker,
      text,
    });
    // `receive` returns no receipt, so the run id is derived as the channel host derives it.
    return hash("sha256", JSON.stringify(["sim", "default", chatId, marker])).slice(0, 32);
  }
  const message = toolCall
    ? createToolResult(toolCall, text, false, 0)
    : { role: "user", content: [createTextBlock(text)], timestamp: 0 };
  const request = {
    caller: { clientKind: "library", user: name },
    messages: [message],
    setup: { tools: [CLIENT_TOOL] },
  };
  return (await engine.conversations.send("c", { ...request, runId: marker })).runId;
}
