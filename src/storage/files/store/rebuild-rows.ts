import { readdir, stat } from "node:fs/promises";
import { join, win32 } from "node:path";
import type { Header } from "../../../transcript/entry.ts";
import { validateRow } from "../../row.ts";
import type { KeyedRow } from "../../storage.ts";
import { isLiveTranscript } from "../state-layout.ts";
import { readHeader } from "../transcripts/read-header.ts";

/**
 * Builds a row for each session with a transcript in `directory`, newest first, so that a key's first row is its
 * current one. If a header has no key (other programs write none), the key comes from `corruptStoreText` or, with
 * `adoptAll`, is generated.
 */
export async function rebuildRows(
  directory: string,
  agentId: string,
  { corruptStoreText, adoptAll }: { corruptStoreText: string; adoptAll: boolean },
): Promise<KeyedRow[]> {
  const keysBySessionId = new Map<string | undefined, string | undefined>();
  for (const [, key, id] of corruptStoreText.matchAll(/"(agent:[^"\\]{1,999})":\s*\{\s*"sessionId":\s*"([^"]+)"/g)) {
    keysBySessionId.set(id, key);
  }
  const headers = new Map<string, Header>();
  const entries = await readdir(directory, { withFileTypes: true });
  for (const { name } of entries.filter((entry) => entry.isFile() && isLiveTranscript(entry.name))) {
    const header = await readHeader(join(directory, name)).catch(() => undefined);
    if (header) headers.set(name, header);
  }
  for (const { tidemark, parentSession } of [...headers.values()]) {
    if (tidemark?.continuesAfter !== undefined && parentSession) headers.delete(win32.basename(parentSession));
  }
  const rows: KeyedRow[] = [];
  for (const [name, header] of headers) {
    const generatedKey = adoptAll ? `agent:${agentId}:recovered:${header.id}` : undefined;
    const key = header.tidemark?.sessionKey ?? keysBySessionId.get(header.id) ?? generatedKey;
    const sessionFile = join(directory, name);
    const updatedAt = Math.round((await stat(sessionFile)).mtimeMs);
    const sessionStartedAt = Date.parse(header.timestamp) || updatedAt;
    const fields = { sessionId: header.id, updatedAt, sessionStartedAt, lastInteractionAt: updatedAt, sessionFile };
    const { row } = validateRow(fields, {});
    if (row && key?.startsWith(`agent:${agentId}:`)) rows.push({ key, row });
  }
  return rows.sort((a, b) => (b.row.sessionStartedAt ?? 0) - (a.row.sessionStartedAt ?? 0));
}
