import { basename, join } from "node:path";
import { formatNameList } from "./lenient-fields.ts";
import type { Source } from "./source.ts";
import { openTranscript, type SourceDirectory } from "./source-directory.ts";

export function readPiFile(path: string): Source | undefined {
  const transcript = openTranscript(path);
  if (!transcript) return undefined;
  const { header, endedAt } = transcript;
  const label = basename(path, ".jsonl");
  const name = `pi-${header.id.replace(/[^\w.-]/g, "-")}`;
  return {
    format: "pi",
    sessions: [{ name, fields: { label, updatedAt: endedAt }, transcripts: [transcript] }],
    leftOut: [],
  };
}

/** `directory` is `~/.pi`, its `agent` or `sessions` subdirectory, or the session directory of one project. */
export function readPiDirectory(directory: SourceDirectory): Source | undefined {
  const sessionsPath = ["agent/sessions", "sessions"].find((path) => directory.resolvePath(path)) ?? "";
  const files = ["", ...directory.listNames(sessionsPath)]
    .flatMap((project) => directory.listNames(sessionsPath, project).map((name) => join(sessionsPath, project, name)))
    .filter((name) => name.endsWith(".jsonl"))
    .map((name) => {
      const path = directory.resolvePath(name);
      return { name, sessions: (path && readPiFile(path)?.sessions) || [] };
    });
  const sessions = files.flatMap((file) => file.sessions);
  const unreadableNames = files.filter((file) => file.sessions.length === 0).map(({ name }) => name);
  return sessions.length > 0
    ? { format: "pi", sessions, leftOut: formatNameList("Files that are not transcripts", unreadableNames) }
    : undefined;
}
