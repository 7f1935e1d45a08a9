import { readFileSync } from "node:fs";
import {
  createLocalReply,
  createTextBlock,
  type Message,
  type StoredMessage,
  type ToolCall,
} from "../src/transcript/message.ts";
import { getDataPath } from "../test/support/test-data.ts";

/** A line of a transcript in format 1, which needs no ids. */
export interface TranscriptLine {
  type: string;
  message?: StoredMessage;
  [field: string]: unknown;
}

/** A real coding session from badlogic/pi-mono (MIT, © 2025 Mario Zechner). */
export function loadCodingSession(): TranscriptLine[] {
  return readFileSync(getDataPath("pi-coding-session.jsonl"), "utf8")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
}

interface ChatMessage {
  role: string;
  content: string | null;
  tool_calls?: { id: string; function: { name: string; arguments: string } }[];
  tool_call_id?: string;
  name?: string;
}

/** Real agent runs from sierra-research/tau-bench (MIT, © Sierra), as transcripts. */
export function loadAirlineRuns(): TranscriptLine[][] {
  const runs: { traj: ChatMessage[] }[] = JSON.parse(readFileSync(getDataPath("tau-airline-25.json"), "utf8"));
  return runs.map(({ traj }) => buildTranscript(traj.filter(({ role }) => role !== "system").map(toMessage)));
}

interface LocomoTurn {
  speaker: string;
  dia_id: string;
  text: string;
  blip_caption?: string;
}

export interface Conversation {
  turns: { id: string; text: string; time: number; isUser: boolean }[];
  questions: { question: string; evidence: string[]; category: number }[];
}

/** Long conversations from snap-research/locomo (CC BY-NC 4.0, Maharana et al. 2024), with evidence turn ids. */
export function loadLocomoConversations(): Conversation[] {
  const samples: { conversation: Record<string, unknown>; qa: Conversation["questions"] }[] = JSON.parse(
    readFileSync(getDataPath("locomo-5.json"), "utf8"),
  );
  return samples.map(({ conversation, qa }) => {
    const sessionNames = Object.keys(conversation).filter((name) => /^session_\d+$/.test(name));
    const turns = sessionNames.flatMap((name) => {
      const [hour, day] = String(conversation[`${name}_date_time`]).split(" on ");
      return (conversation[name] as LocomoTurn[]).map(({ speaker, dia_id, text, blip_caption }, index) => ({
        id: dia_id,
        text: `${speaker}: ${text}${blip_caption ? ` [image: ${blip_caption}]` : ""}`,
        time: Date.parse(`${day} ${hour} UTC`) + index * 1000,
        isUser: speaker === conversation.speaker_a,
      }));
    });
    const questions = qa
      .map((item) => ({ ...item, evidence: item.evidence.flatMap((ids) => ids.match(/D\d+:\d+/g) ?? []) }))
      .filter(({ category, evidence }) => category <= 4 && evidence.length > 0);
    return { turns: turns.sort((a, b) => a.time - b.time), questions };
  });
}

export function buildTranscript(messages: readonly Message[]): TranscriptLine[] {
  const lines = messages.map((message) => ({
    type: "message",
    timestamp: new Date(message.timestamp).toISOString(),
    message,
  }));
  return [{ type: "session", id: "s", timestamp: new Date(0).toISOString() }, ...lines];
}

function toMessage({ role, content, tool_calls = [], tool_call_id = "", name = "" }: ChatMessage): Message {
  const blocks = content ? [createTextBlock(content)] : [];
  if (role === "user") return { role, content: blocks, timestamp: 0 };
  if (role === "tool")
    return {
      role: "toolResult",
      toolCallId: tool_call_id,
      toolName: name,
      content: blocks,
      isError: false,
      timestamp: 0,
    };
  const calls = tool_calls.map(
    ({ id, function: call }): ToolCall => ({
      type: "toolCall",
      id,
      name: call.name,
      arguments: JSON.parse(call.arguments),
    }),
  );
  return createLocalReply(
    { api: "none", provider: "none", id: "none" },
    { content: [...blocks, ...calls], stopReason: "stop", timestamp: 0 },
  );
}
