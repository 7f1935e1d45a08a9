import { win32 } from "node:path";
import { isLiveTranscript } from "../../storage/files/state-layout.ts";
import type { IncomingTranscript } from "../../storage/session-importer.ts";
import { formatNameList, getFields } from "../lenient-fields.ts";
import type { Fields, SourceSession } from "../source.ts";
import { openTranscript } from "../source-directory.ts";
import { type AgentSource, attachOrphanTranscripts, createEmptyTranscript, removeAgentPrefix } from "./agent-source.ts";

const ARCHIVE_NAME_PATTERN = /\.jsonl\.(reset|deleted)\.(\d{4}-\d\d-\d\d)T(\d\d)-(\d\d)-(\d\d(?:\.\d{3})?)Z$/;

/** Reads the `sessions.json` and transcripts of OpenClaw 2026.5. */
export function readFileSessions(agent: AgentSource): SourceSession[] {
  const { directory, agentId, leftOut } = agent;
  const sessionsPath = `agents/${agentId}/sessions`;
  const { transcripts, skippedNames } = readTranscripts(agent, sessionsPath);
  const assignedTranscripts = new Set<IncomingTranscript>();
  const keysWithoutTranscript: string[] = [];
  const sessions = Object.entries(directory.readJson(sessionsPath, "sessions.json") ?? {}).map(
    ([key, row]): SourceSession => {
      const fields = getFields(row);
      const storedTranscript = listCandidateFileNames(key, fields)
        .map((name) => transcripts.get(name))
        .find(Boolean);
      if (storedTranscript) assignedTranscripts.add(storedTranscript);
      else keysWithoutTranscript.push(key);
      const currentTranscript = storedTranscript ?? createEmptyTranscript(String(fields.sessionId));
      return { agentId, name: removeAgentPrefix(key), fields, transcripts: [currentTranscript] };
    },
  );
  // `parentSession` names the predecessor transcript, except in a fork, where it belongs to another session.
  for (const { fields, transcripts: sessionTranscripts } of sessions) {
    if (fields.forkedFromParent || fields.parentSessionKey || fields.spawnedBy) continue;
    for (const { header } of sessionTranscripts) {
      const predecessor = transcripts.get(win32.basename(String(header.parentSession)));
      if (predecessor && !assignedTranscripts.has(predecessor) && assignedTranscripts.add(predecessor))
        sessionTranscripts.push(predecessor);
    }
  }
  leftOut.push(
    ...formatNameList(
      "Transcripts that are missing or unreadable, so that their sessions start empty",
      keysWithoutTranscript,
    ),
    ...formatNameList(`Checkpoints, backups and other files in ${sessionsPath}`, skippedNames),
  );
  return attachOrphanTranscripts(agent, sessions, [
    ...transcripts.values().filter((transcript) => !assignedTranscripts.has(transcript)),
  ]);
}

/** Uses only the base name of `sessionFile`, because its directory may be stale or outside the source. */
function listCandidateFileNames(key: string, { sessionId, sessionFile }: Fields): string[] {
  const topicId = /:(?:topic|thread):([^:]+)$/.exec(key)?.[1];
  return [win32.basename(String(sessionFile)), `${sessionId}.jsonl`, `${sessionId}-topic-${topicId}.jsonl`];
}

function readTranscripts(
  { directory }: AgentSource,
  sessionsPath: string,
): { transcripts: Map<string, IncomingTranscript>; skippedNames: string[] } {
  const transcripts = new Map<string, IncomingTranscript>();
  const skippedNames: string[] = [];
  for (const name of directory.listNames(sessionsPath)) {
    if (name === "sessions.json" || name.endsWith(".lock")) continue;
    const [, reason, day, ...timeParts] = ARCHIVE_NAME_PATTERN.exec(name) ?? [];
    const path = (reason || isLiveTranscript(name)) && directory.resolvePath(sessionsPath, name);
    const transcript = path && openTranscript(path);
    if (!transcript) skippedNames.push(name);
    else {
      const endedAt = (reason && Date.parse(`${day}T${timeParts.join(":")}Z`)) || transcript.endedAt;
      transcripts.set(name, { ...transcript, endedAt, isDeleted: reason === "deleted" });
    }
  }
  return { transcripts, skippedNames };
}
