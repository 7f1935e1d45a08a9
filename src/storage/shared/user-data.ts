import type { Audience } from "../../transcript/entry.ts";
import type { AudienceSelector, InboxStore, RecordStore, RowStore, SessionStore, UserData } from "../storage.ts";

export interface UserDataIndex<Transcript> {
  keys: string[];
  audiences: Audience[];
  transcripts: Transcript[];
}

/**
 * Selects what to export or erase. Every transcript is tested, because deleted sessions, archives and orphans have no
 * row. `index.audiences` finds a person without a key, who wrote only in groups or whose transcripts have expired.
 */
export function selectUserData<Transcript extends { key: string; audience?: Audience | null }>(
  selector: AudienceSelector,
  index: UserDataIndex<Transcript>,
): UserDataIndex<Transcript> {
  const isKeySelected = (key: string): boolean => selector.includes(selector.resolveAudience(key));
  const keys = new Set(index.keys.filter(isKeySelected));
  const audiences = new Set([
    ...selector.knownAudiences,
    ...keys.values().map((key) => selector.resolveAudience(key)),
    ...index.audiences.filter((audience) => selector.includes(audience)),
  ]);
  // A key may have had another audience when the transcript was written, as an owner or under an identity link.
  const transcripts = index.transcripts.filter(
    ({ key, audience }) => (audience && selector.includes(audience)) || isKeySelected(key),
  );
  for (const { key, audience } of transcripts) {
    keys.add(key);
    if (audience) audiences.add(audience);
  }
  // A transcript written by another program names no audience, and belongs to its key.
  const foreignTranscripts = index.transcripts.filter(
    ({ key, audience }) => !audience && keys.has(key) && !isKeySelected(key),
  );
  audiences.delete("owner");
  return { keys: [...keys], audiences: [...audiences], transcripts: [...transcripts, ...foreignTranscripts] };
}

/** Reads what an export contains of each key, apart from its transcripts. */
export function readSessionData(
  storage: InboxStore & RecordStore & RowStore & SessionStore,
  keys: readonly string[],
): Promise<UserData["sessions"]> {
  return Array.fromAsync(keys, async (key) => ({
    key,
    row: await storage.getRow(key),
    pins: await storage.listPins(key),
    waiting: (await storage.listInbox(key)).map(({ input }) => input),
    records: [...(await storage.records.list("notice", key)), ...(await storage.records.list("outbound", key))],
  }));
}
