import { createInputError } from "../../platform/error.ts";
import type { HistoryStore, RowStore } from "../../storage/storage.ts";
import { FORMAT_VERSION } from "../../transcript/entry.ts";
import { formatLine } from "../../transcript/line.ts";

export interface ExportPage {
  /** Complete lines. The concatenated pages form one transcript in format 3. */
  jsonl: string;
  nextCursor?: string;
}

const MAX_PAGE_LENGTH = 1024 * 1024;

/** Reads a page of session `sessionId` (default: the current one), with all branches and predecessor transcripts. */
export async function readExportPage(
  storage: RowStore & HistoryStore,
  key: string,
  { cursor, sessionId }: { cursor?: string; sessionId?: string },
): Promise<ExportPage> {
  const row = await storage.getRow(key);
  if (!row) throw createInputError(`There is no session ${key}. tidemark sessions lists them.`);
  const formatHeader = (timestamp: string): string =>
    formatLine({ type: "session", version: FORMAT_VERSION, id: sessionId ?? row.sessionId, timestamp, cwd: "" });
  let jsonl = "";
  for await (const step of storage.readEntries(key, cursor, sessionId)) {
    if (jsonl.length > MAX_PAGE_LENGTH) return { jsonl, nextCursor: step.getCursor() };
    if (!jsonl && cursor === undefined) jsonl = formatHeader(step.entry.timestamp);
    jsonl += formatLine(step.entry);
  }
  return { jsonl: jsonl || formatHeader(new Date(row.updatedAt).toISOString()) };
}
