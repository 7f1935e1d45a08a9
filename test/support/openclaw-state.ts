import { createTempDirectory } from "./scratch.ts";

export function createUserLine(id: string, parentId: string | null, content: string, extraFields: object = {}): string {
  const timestamp = "2026-01-01T00:00:00.000Z";
  return JSON.stringify({
    type: "message",
    id,
    parentId,
    timestamp,
    message: { role: "user", content },
    ...extraFields,
  });
}

export function createChatLines(id: string, text: string): string[] {
  return [JSON.stringify({ type: "session", version: 3, id }), createUserLine("a", null, text)];
}

/** Creates an OpenClaw 2026.5 state directory with `rows`. Each transcript contains "said in <key>". */
export function createFileState(rows: Record<string, object>, files: Record<string, string> = {}): string {
  const sessions = Object.entries(rows).map(([key, row], index) => ({
    key,
    row: { sessionId: `s${index}`, updatedAt: 1, ...row },
  }));
  const transcripts = sessions.map(({ key, row: { sessionId } }) => [
    `agents/main/sessions/${sessionId}.jsonl`,
    createChatLines(sessionId, `said in ${key}`).join("\n"),
  ]);
  return createTempDirectory({
    "agents/main/sessions/sessions.json": JSON.stringify(
      Object.fromEntries(sessions.map(({ key, row }) => [key, row])),
    ),
    ...Object.fromEntries(transcripts),
    ...files,
  });
}
