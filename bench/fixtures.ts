import { appendFileSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createLocalReply, createTextBlock } from "../src/transcript/message.ts";
import { toJsonl } from "../test/support/jsonl.ts";

const COMMON_WORDS =
  "the a we you should before after morning harbour tide boat rope sail north wind rises falls check moor".split(" ");
const SYLLABLES = "ba de fi go ku la me ni po ru sa te vi wo zu han ker mol tin dar".split(" ");
const VOCABULARY = Array.from(
  { length: 50_000 },
  (_, rank) =>
    COMMON_WORDS[rank] ?? Array.from(rank.toString(20), (digit) => SYLLABLES[Number.parseInt(digit, 20)]).join(""),
);

/** Returns pseudo-random sentences, determined by `seed`, with Zipf-distributed word frequencies. */
export function generateText(minLength: number, seed: number): string {
  let text = "";
  for (let state = ((seed + 1) * 2_654_435_761) % 2_147_483_647; text.length < minLength;) {
    state = (state * 48_271) % 2_147_483_647;
    const rank = Math.floor(VOCABULARY.length ** (state / 2_147_483_647)) - 1;
    text += `${VOCABULARY[rank]}${state % 11 === 0 ? ". " : " "}`;
  }
  return text;
}

/** Writes chats of short messages, in daily segments of 40, and returns their session keys. */
export function writeChatFixtures(
  stateDirectory: string,
  { chatCount, messageCount }: { chatCount: number; messageCount: number },
): string[] {
  const sessionsDirectory = join(stateDirectory, "agents/main/sessions");
  mkdirSync(sessionsDirectory, { recursive: true });
  const now = Date.now();
  const rows = Array.from({ length: chatCount }, (_, chatIndex) => {
    const lines = Array.from({ length: messageCount }, (_, index) => {
      const timestampMs = now - Math.ceil((messageCount - index) / 40) * 86_400_000;
      const message = {
        role: "user",
        content: generateText(40 + (index % 7) * 40, chatIndex * messageCount + index),
        timestamp: timestampMs,
      };
      const timestamp = new Date(timestampMs).toISOString();
      return { type: "message", id: `e${index}`, parentId: index > 0 ? `e${index - 1}` : null, timestamp, message };
    });
    writeFileSync(
      join(sessionsDirectory, `s${chatIndex}.jsonl`),
      toJsonl([{ type: "session", version: 3, id: `s${chatIndex}` }, ...lines]),
    );
    return [`agent:main:telegram:direct:${chatIndex}`, { sessionId: `s${chatIndex}`, updatedAt: now }] as const;
  });
  writeFileSync(join(sessionsDirectory, "sessions.json"), JSON.stringify(Object.fromEntries(rows)));
  return rows.map(([key]) => key);
}

export interface StateSize {
  megabytes: number;
  sessionCount: number;
}

/** Writes `sessionCount` rows and, for session `key`, a transcript with a compaction every 50 turns. */
export function writeStateFixture(
  stateDirectory: string,
  { megabytes, sessionCount }: StateSize,
  { createText = generateText, key = "agent:main:main" } = {},
): void {
  const sessionsDirectory = join(stateDirectory, "agents/main/sessions");
  const path = join(sessionsDirectory, "main.jsonl");
  const now = Date.now();
  const timestamp = new Date(now).toISOString();
  mkdirSync(sessionsDirectory, { recursive: true });
  writeFileSync(path, `${JSON.stringify({ type: "session", version: 3, id: "main", timestamp })}\n`);
  let entryCount = 0;
  const formatEntry = (fields: object): string =>
    `${JSON.stringify({ id: `e${++entryCount}`, parentId: entryCount > 1 ? `e${entryCount - 1}` : null, timestamp, ...fields })}\n`;
  const model = { api: "openai-completions", provider: "mock", id: "mock" };
  for (let bytes = 0; bytes < megabytes * 2 ** 20;) {
    let block = "";
    for (let turn = 0; turn < 50; turn++) {
      block += formatEntry({
        type: "message",
        message: { role: "user", content: createText(300, entryCount), timestamp: now },
      });
      const reply = createLocalReply(model, {
        content: [createTextBlock(createText(900, entryCount))],
        stopReason: "stop",
        timestamp: now,
      });
      block += formatEntry({ type: "message", message: reply });
    }
    block += formatEntry({
      type: "compaction",
      summary: createText(2000, entryCount),
      firstKeptEntryId: `e${entryCount - 39}`,
      tokensBefore: 20_000,
    });
    appendFileSync(path, block);
    bytes += block.length;
  }
  const counters = {
    inputTokens: 3047,
    outputTokens: 52,
    totalTokens: 3099,
    contextTokens: 200_000,
    compactionCount: 0,
  };
  const rows = Array.from({ length: sessionCount }, (_, index) => {
    const timestamps = {
      updatedAt: now - index * 1000,
      sessionStartedAt: now - index * 2000,
      lastInteractionAt: now - index * 1000,
    };
    const row = {
      sessionId: index ? crypto.randomUUID() : "main",
      ...timestamps,
      chatType: "direct",
      ...counters,
      model: "mock",
    };
    return [index ? `agent:main:telegram:direct:${index}` : key, row];
  });
  writeFileSync(join(sessionsDirectory, "sessions.json"), JSON.stringify(Object.fromEntries(rows), null, 2));
}
