import { dirname } from "node:path";
import { toContextMessage } from "../../../transcript/context-messages.ts";
import { type Entry, getEntryMetadata } from "../../../transcript/entry.ts";
import { getContentText, getToolCalls } from "../../../transcript/message.ts";
import type { Pin } from "../../storage.ts";
import type { FileStorageDependencies } from "../dependencies.ts";
import { statIfExists } from "../disk.ts";
import { rebuildRows } from "../store/rebuild-rows.ts";
import type { StoreFile } from "../store/store-file.ts";
import { walkSessions } from "../transcripts/lineage.ts";
import { readPins, savePins } from "./pin-table.ts";
import type { SalvageReport, TableName } from "./salvage-journal.ts";

/** A transcript can be created during a write of sessions.json that does not include it. */
const STORE_WRITE_MARGIN_MS = 10_000;

const LOSS_DESCRIPTIONS: Record<TableName, string> = {
  inputs: "messages in the inbox, and the run ids that deduplicate retries",
  rows: "the last changes to sessions' names, settings and counters",
  pins: "pins made or removed since a session's last turn",
  records: "undelivered channel replies, system events and job states",
  spending: "spending totals",
};

/** Restores a salvaged journal's lost rows from the other files. Returns the report for the operator. */
export async function rebuildJournalRows(
  dependencies: FileStorageDependencies,
  stores: ReadonlyMap<string, StoreFile>,
  { cause, aside: quarantinePath, incomplete: incompleteTables }: SalvageReport,
): Promise<{ text: string; unansweredKeys: string[] }> {
  const { journal, layout, rows, inbox, transcripts } = dependencies;
  for (const [agentId, store] of stores) {
    const writtenAt = statIfExists(layout.getStorePath(agentId))?.mtimeMs;
    await store.refresh();
    if (writtenAt && incompleteTables.includes("rows"))
      await recoverRecentRows(dependencies, agentId, writtenAt - STORE_WRITE_MARGIN_MS);
  }
  const unansweredKeys: string[] = [];
  const recoveredPins = new Map<string, Pin[]>();
  const shouldReadTranscripts = incompleteTables.includes("pins") || incompleteTables.includes("inputs");
  for (const { key, row } of shouldReadTranscripts ? rows.list({ limit: -1 }).rows : []) {
    const path = layout.resolveTranscriptPath(key, row);
    // An unreadable transcript must not prevent the recovery of other sessions' pins.
    const entries = (await transcripts.open(path).catch(() => undefined))?.entries ?? [];
    if (hasUnansweredMessage(entries) && inbox.listPending(key).length === 0) unansweredKeys.push(key);
    if (!incompleteTables.includes("pins") || readPins(journal, key).length > 0) continue;
    const pins = await recoverPins(dependencies, path).catch(() => []);
    if (pins.length > 0) recoveredPins.set(key, pins);
  }
  await journal.write(() => {
    for (const [key, pins] of recoveredPins) savePins(journal, key, pins);
  });
  const losses = incompleteTables.map((table) => LOSS_DESCRIPTIONS[table]).join("; ");
  const text = [
    `${layout.journalPath} ${quarantinePath ? `was damaged (${cause}) and was quarantined as ${quarantinePath}` : "was missing"}.`,
    `The new journal has ${rows.count()} sessions, and the pins of ${recoveredPins.size} were recovered from the transcripts.`,
    losses ? `What may have been lost: ${losses}.` : "Every row was salvaged.",
    ...(unansweredKeys.length > 0
      ? [`${unansweredKeys.length} sessions end in a message that will get no answer.`]
      : []),
  ].join(" ");
  return { text, unansweredKeys };
}

/** sessions.json lags behind the journal, so it may lack a key's first session, reset or successor. */
async function recoverRecentRows(
  { journal, layout, rows, clock }: FileStorageDependencies,
  agentId: string,
  sinceTime: number,
): Promise<void> {
  const rebuiltRows = await rebuildRows(dirname(layout.getStorePath(agentId)), agentId, {
    corruptStoreText: "",
    adoptAll: false,
  });
  const livePaths = new Set(rebuiltRows.map(({ row }) => row.sessionFile));
  await journal.write(() => {
    for (const { key, row } of rebuiltRows) {
      const existingRow = rows.get(key);
      const isOutdated = existingRow
        ? !livePaths.has(layout.resolveTranscriptPath(key, existingRow))
        : !rows.getRecord(key);
      if (isOutdated && row.updatedAt >= sinceTime) rows.change(key, () => ({ ...existingRow, ...row }), clock.now());
    }
  });
}

function hasUnansweredMessage(entries: readonly Entry[]): boolean {
  const lastMessage = entries.findLast((entry) => entry.type === "message");
  if (!lastMessage || !getEntryMetadata(lastMessage).runs) return false;
  return lastMessage.message.role !== "assistant" || getToolCalls(lastMessage.message).length > 0;
}

/** Returns the pins last injected into the prompt. Skips sessions without a turn, which have no injection. */
async function recoverPins({ transcripts }: FileStorageDependencies, currentPath: string): Promise<Pin[]> {
  for await (const { path } of walkSessions(currentPath, transcripts.getHeader)) {
    const { entries } = await transcripts.open(path);
    const injectionEntries = entries.filter((entry) => getEntryMetadata(entry).briefed);
    if (injectionEntries.length === 0 && !entries.some(({ type }) => type === "message")) continue;
    const { pins = [], modelPinIndexes } = getEntryMetadata(injectionEntries.at(-1) ?? {}).briefed ?? {};
    // An entry without `modelPinIndexes` marks the model's pins only in its prompt text.
    const promptText = modelPinIndexes
      ? ""
      : injectionEntries.map((entry) => getContentText(toContextMessage(entry)?.content ?? "")).join("\n");
    return pins.map((text, index) =>
      (modelPinIndexes?.includes(index) ?? promptText.includes(`- ${text} (pinned by you)`))
        ? { text, byModel: true }
        : { text },
    );
  }
  return [];
}
