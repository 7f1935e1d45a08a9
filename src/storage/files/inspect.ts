import { chmodSync, lstatSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import type { Config } from "../../config/config.ts";
import { describeError } from "../../platform/error.ts";
import { type Entry, getEntryMetadata, getFormatVersion } from "../../transcript/entry.ts";
import { parseLine, toEntry } from "../../transcript/line.ts";
import type { Inventory } from "../retention.ts";
import type { Line } from "../shared/transcript.ts";
import { statIfExists } from "./disk.ts";
import { StateLayout } from "./state-layout.ts";
import { readLinesForward } from "./transcripts/lines.ts";
import { readHeader } from "./transcripts/read-header.ts";
import { isStaleLock } from "./transcripts/write-lock.ts";

export interface Finding {
  problem: string;
  /** The manual action to take if there is no safe automatic fix. */
  advice?: string;
  fix?(): void;
}

/** Checks the modes of paths that expose conversations or the owner's credentials. */
export function inspectPermissions({ stateDir, agents }: Config): Finding[] {
  const layout = new StateLayout(stateDir);
  const statePaths = ["", "tidemark.json", "gateway-token", "journal.sqlite", "search.sqlite", "cron", "agents"].map(
    (name) => join(stateDir, name),
  );
  const paths = [
    ...statePaths,
    ...agents.keys().flatMap((id) => [layout.getSessionsDirectory(id), layout.getStorePath(id)]),
  ];
  return (process.platform === "win32" ? [] : paths).flatMap((path): Finding[] => {
    const stats = statIfExists(path);
    const expectedMode = stats?.isDirectory() ? 0o700 : 0o600;
    const mode = (stats?.mode ?? expectedMode) & 0o777;
    // An intentionally read-only config file is valid.
    const isModeWrong = path.endsWith("tidemark.json") ? (mode & 0o077) !== 0 : mode !== expectedMode;
    return isModeWrong
      ? [
          {
            problem: `${path} has the mode ${mode.toString(8)}, not ${expectedMode.toString(8)}.`,
            fix: () => chmodSync(path, expectedMode),
          },
        ]
      : [];
  });
}

export async function inspectSessions(config: Config, { agentId, sessions, orphans }: Inventory): Promise<Finding[]> {
  const directory = new StateLayout(config.stateDir).getSessionsDirectory(agentId);
  const findings: Finding[] = [];
  const addFinding = (names: string[], problem: string, advice: string): void => {
    const nameList = `${names.slice(0, 5).join(", ")}${names.length > 5 ? ` and ${names.length - 5} more` : ""}`;
    if (names.length > 0) findings.push({ problem: `${problem}: ${nameList}.`, advice });
  };
  addFinding(
    sessions.filter(({ files }) => files.length === 0).map(({ key }) => key),
    "Rows without a transcript",
    "Restore the files, or drop the rows with tidemark sessions cleanup --fix-missing.",
  );
  addFinding(
    orphans.filter(({ kind }) => kind === "transcript").map(({ name }) => name),
    `Transcripts without a row, in ${directory}`,
    "Add a row to sessions.json to continue one. tidemark sessions cleanup --enforce removes the old ones.",
  );
  for (const { name } of new Set(
    sessions.flatMap(({ files }) => files.filter(({ kind, time }) => kind !== "sidecar" && time > 0)),
  )) {
    const errors = await findTranscriptErrors(join(directory, name)).catch((error: unknown) => [describeError(error)]);
    addFinding(
      errors,
      `${join(directory, name)} is damaged`,
      "The session continues with the readable entries. Restore the others from a backup.",
    );
  }
  for (const name of (statIfExists(directory) ? readdirSync(directory) : []).filter((name) =>
    name.endsWith(".jsonl.lock"),
  )) {
    const path = join(directory, name);
    const isStale = (): boolean =>
      lstatSync(path, { throwIfNoEntry: false }) !== undefined && isStaleLock(path, config.session.writeLock.staleMs);
    if (isStale()) findings.push({ problem: `${path} is a stale lock.`, fix: () => isStale() && rmSync(path) });
  }
  return findings;
}

function isMalformed(fields: Record<string, unknown>): boolean {
  return toEntry({ id: "", ...fields })?.type === "other";
}

const MAX_COMPARED_CHARACTERS = 4096;
/** Fields that differ between two attempts to write one message. The last match may be truncated. */
const ATTEMPT_FIELDS_PATTERN = /"(?:id|parentId|timestamp)":(?:"[^"]*"?|\d+|null)?,?/g;

/**
 * Returns whether `fragment`, the invalid line between `previousEntry` and `nextEntry`, provably comes from an
 * interrupted write and not an acknowledged entry: `nextEntry` continues the same run or stores the same message.
 */
function isRetriedWrite(
  fragment: string,
  previousEntry: Entry | undefined,
  nextEntry: Entry | undefined,
  nextText: string,
): boolean {
  if (!nextEntry || nextEntry.parentId !== (previousEntry?.id ?? null) || !fragment.startsWith("{")) return false;
  const runId = previousEntry && getEntryMetadata(previousEntry).runs?.[0];
  if (runId !== undefined && getEntryMetadata(nextEntry).runs?.includes(runId)) return true;
  const message = fragment.replace(ATTEMPT_FIELDS_PATTERN, "");
  // Without any of the content, the fragment would match every message.
  const hasContent = /"(?:content|text)":"[^"]/.test(message);
  // The write may have ended inside a multi-byte character.
  return hasContent && nextText.replace(ATTEMPT_FIELDS_PATTERN, "").startsWith(message.replace(/\uFFFD$/, ""));
}

async function findTranscriptErrors(path: string): Promise<string[]> {
  const header = await readHeader(path);
  const errors = header ? [] : ["it has no header"];
  const ids = new Set<unknown>([null, undefined]);
  let previousEntry: Entry | undefined;
  let fragments: Line[] = [];
  const reportFragment = ({ start }: Line): void => void errors.push(`the line at byte ${start} is not JSON`);
  for await (const line of readLinesForward(path, 0)) {
    const { text, start } = line;
    const fields = parseLine(text);
    if (!fields && text.trim()) fragments.push({ ...line, text: text.slice(0, MAX_COMPARED_CHARACTERS) });
    if (fields) {
      const nextEntry = toEntry(fields);
      for (const fragment of fragments)
        if (!isRetriedWrite(fragment.text, previousEntry, nextEntry, text)) reportFragment(fragment);
      [previousEntry, fragments] = [nextEntry, []];
    }
    if (fields?.type === "message" && isMalformed(fields))
      errors.push(`the message at byte ${start} has the wrong shape`);
    if (fields && getFormatVersion(header) > 1 && !ids.has(fields.parentId))
      errors.push(`the parent ${fields.parentId} of the entry ${fields.id} is missing`);
    ids.add(fields?.id);
  }
  fragments.forEach(reportFragment);
  return errors;
}
