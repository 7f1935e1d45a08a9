import { escapeMarkers } from "../context/escape-markers.ts";
import { type Clock, formatLocalTime } from "../platform/clock.ts";
import { TidemarkError } from "../platform/error.ts";
import type { Notice, RecordChange, Records } from "../storage/records.ts";
import type { RecordStore } from "../storage/storage.ts";
import type { EntryDraft } from "../transcript/entry.ts";
import type { Snapshot } from "./session.ts";

export interface NoticeDependencies {
  storage: RecordStore;
  clock: Clock;
  newId(): string;
}

const MAX_PENDING_NOTICES = 100;

/**
 * Returns the record change that queues a system event for the next turn of `key`. It replaces earlier notices with the
 * same `topic`, so that a job's notices do not accumulate in an idle session.
 */
export async function buildNoticeChange(
  { storage, clock, newId }: NoticeDependencies,
  key: string,
  { topic, ...notice }: Omit<Notice, "at"> & { topic?: string },
): Promise<Required<RecordChange>> {
  const pendingNotices = await storage.records.list("notice", key);
  if (!topic && pendingNotices.length >= MAX_PENDING_NOTICES)
    throw new TidemarkError(
      "queue_full",
      `The system event was rejected: ${key} has reached the limit of ${MAX_PENDING_NOTICES} pending events.`,
    );
  return {
    drop: pendingNotices.filter(({ id }) => topic && id.startsWith(`${topic} `)),
    put: [{ kind: "notice", key, id: `${topic ?? ""} ${newId()}`, value: { ...notice, at: clock.now() } }],
  };
}

/** Returns the pending notices as entries. Their records are dropped when the turn that stores them ends. */
export async function buildNoticeEntries(records: Records, { key, agent }: Snapshot): Promise<EntryDraft[]> {
  return (await records.list("notice", key)).map(
    ({ id, value: { at, source, text } }): EntryDraft => ({
      type: "custom_message",
      customType: "tidemark.notice",
      content: `[${formatLocalTime(at, agent.userTimezone)}, not a person but the system: ${source}] ${escapeMarkers(text)}`,
      display: true,
      details: { tidemark: { noticeId: id } },
    }),
  );
}
