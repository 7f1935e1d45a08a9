import type { IncomingTranscript } from "../../storage/session-importer.ts";
import { FORMAT_VERSION } from "../../transcript/entry.ts";
import type { SourceSession } from "../source.ts";
import type { SourceDirectory } from "../source-directory.ts";

/** One agent in the source state directory. */
export interface AgentSource {
  directory: SourceDirectory;
  agentId: string;
  mainKey: string;
  leftOut: string[];
}

export function removeAgentPrefix(key: string): string {
  return key.trim().replace(/^agent:[^:]*:/i, "");
}

export function createEmptyTranscript(id: string): IncomingTranscript {
  const header = { type: "session", version: FORMAT_VERSION, id, timestamp: new Date(0).toISOString() } as const;
  return { header, endedAt: 0, readBody: () => [] };
}

/** `orphans` have no session key, so they become archives of the owner's main session. */
export function attachOrphanTranscripts(
  { agentId, mainKey }: AgentSource,
  sessions: SourceSession[],
  orphans: IncomingTranscript[],
): SourceSession[] {
  const [firstOrphan] = orphans;
  if (!firstOrphan) return sessions;
  const mainSession: SourceSession = sessions.find(({ name }) => name === mainKey) ?? {
    ...{ agentId, name: mainKey, fields: { updatedAt: firstOrphan.endedAt } },
    transcripts: [createEmptyTranscript(`after-${firstOrphan.header.id}`)],
  };
  const [currentTranscript, ...mainArchives] = mainSession.transcripts;
  const archives = [...mainArchives, ...orphans].sort((a, b) => b.endedAt - a.endedAt);
  return [
    { ...mainSession, transcripts: [currentTranscript, ...archives] },
    ...sessions.filter((session) => session !== mainSession),
  ];
}
