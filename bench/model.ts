import type { ServerResponse } from "node:http";
import { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { SUMMARISER_SYSTEM_PROMPT } from "../src/compaction/summary-prompt.ts";
import { type ChatRequest, startModelServer } from "../test/support/model-server.ts";
import { SKIP_DELAY_INSTRUCTION } from "./mock-spec.ts";

// The mock model server, run as a child process. A summary takes 3 s. Any other reply is immediate and echoes the start
// of the message for verification. The reply to "Stream N" has N more chunks.
const { baseUrl } = await startModelServer(({ body, text, response }) => {
  if (body.messages[0]?.content === SUMMARISER_SYSTEM_PROMPT)
    return sleep(text.includes(SKIP_DELAY_INSTRUCTION) ? 0 : 3000, "The tide was discussed.");
  const reply = `re: ${findNumberedMessage(body) ?? text.slice(0, 24)}`;
  const chunkCount = /Stream (\d+)/.exec(reply)?.[1];
  return chunkCount ? void streamReply(response, reply, Number(chunkCount)) : reply;
});
console.log(`listening on ${baseUrl}`);

/** Finds the harness's `#<number>` message after the last reply, ignoring any text that the gateway added. */
function findNumberedMessage({ messages }: ChatRequest): string | undefined {
  const pendingMessages = messages.slice(messages.findLastIndex(({ role }) => role !== "user") + 1);
  const texts = pendingMessages.map(({ content }) => (typeof content === "string" ? content : JSON.stringify(content)));
  return texts.map((text) => /#\d+ [^"\n]{0,20}/.exec(text)?.[0]).find(Boolean);
}

function streamReply(response: ServerResponse, firstChunk: string, chunkCount: number): void {
  const formatEvent = (choice: object): string => `data: ${JSON.stringify({ choices: [{ index: 0, ...choice }] })}\n\n`;
  Readable.from([
    formatEvent({ delta: { role: "assistant", content: firstChunk } }),
    ...Array<string>(chunkCount).fill(formatEvent({ delta: { content: " tide" } })),
    formatEvent({ delta: {}, finish_reason: "stop" }),
    "data: [DONE]\n\n",
  ]).pipe(response.writeHead(200, { "content-type": "text/event-stream" }));
}
