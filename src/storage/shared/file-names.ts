import { createHash } from "node:crypto";
import { win32 } from "node:path";
import type { Audience } from "../../transcript/entry.ts";

// File names in a state directory. Transcript headers link to each other by these names, and every back end's backup
// is a state directory, so they are part of the stored format.

export type ArchiveReason = "reset" | "deleted";

const ARCHIVE_PATTERN = /\.jsonl\.(reset|deleted|bak)\.(\d{4}-\d\d-\d\d)T(\d\d)-(\d\d)-(\d\d(?:\.\d{3})?)Z$/;

/** A hash, so that no id has to be a valid or a case-sensitive file name. */
export function getAudienceDirectoryName(audience: Audience): string {
  return createHash("sha256").update(audience).digest("hex").slice(0, 32);
}

export function buildTranscriptName(key: string, sessionId: string): string {
  const topic = /:topic:([^:]+)$/.exec(key)?.[1];
  // Escaped ids can be longer than a file name may be. The session id keeps the name unique.
  const suffix = topic === undefined ? "" : `-topic-${topic.replace(/[^\w.%-]/gu, escapeCharacter).slice(0, 100)}`;
  return `${sessionId}${suffix}.jsonl`;
}

export function buildSuccessorName(sessionId: string, now: number): string {
  return `${new Date(now).toISOString().replace(/[:.]/g, "-")}_${sessionId}.jsonl`;
}

function escapeCharacter(character: string): string {
  return encodeURIComponent(character.toWellFormed());
}

export function buildArchiveName(path: string, reason: ArchiveReason | "damaged", now: number): string {
  return `${path}.${reason}.${new Date(now).toISOString().replaceAll(":", "-")}`;
}

export function parseArchiveName(name: string): { kind: ArchiveReason; time?: number } | undefined {
  const [, reason, day, ...timeParts] = ARCHIVE_PATTERN.exec(name) ?? [];
  if (!reason) return undefined;
  return {
    kind: reason === "reset" ? reason : "deleted",
    time: Date.parse(`${day}T${timeParts.join(":")}Z`) || undefined,
  };
}

/** Returns the file name without its archive suffix, which is constant for the life of the transcript. */
export function getTranscriptStem(path: string): string {
  return win32.basename(path).replace(/(?<=\.jsonl)\.(reset|deleted)\.[^/]*$/, "");
}

/** Whether `path`, relative to an audience's directory, is a memory note. */
export function isNote(path: string): boolean {
  return /^(MEMORY|memory\/[^/]+)\.md$/.test(path);
}
