import type { QueuedItem } from "../../queue/run-handler.ts";
import { getRunProgress } from "../../queue/run-progress.ts";
import type { SessionLifecycle } from "../../sessions/lifecycle/session-lifecycle.ts";
import type { Session } from "../../sessions/session.ts";
import { type EntryDraft, getEntryMetadata } from "../../transcript/entry.ts";

const PLACEHOLDER_TEXT = "[A message was set aside here, as it could not be processed.]";

/** Completes an input that crashed the process, and bypasses the normal write path to do so. */
export async function quarantineInput(
  lifecycle: SessionLifecycle,
  session: Session,
  { input, outcome }: Required<QueuedItem>,
): Promise<void> {
  const { runId, text, images, sender, program } = input;
  const completions = [{ runId, outcome }];
  const progress = getRunProgress(session.snapshot.entries, input);
  if (progress) return session.commit({ entries: buildHidingEdits(session, progress.runIds), completions });
  await lifecycle.ensureWritable(session);
  const data = { text, images, sender, messages: program?.messages };
  // The entry records `runId`, so that a crash before the input is completed does not store it twice.
  const details = { tidemark: { runs: [runId] } };
  await session.commit({
    entries: [{ type: "custom", customType: "tidemark.set-aside", data, details }],
    completions,
  });
}

/** The `context_edit` entries that exclude the turn of `runIds` from later requests. */
export function buildHidingEdits(session: Session, runIds: readonly string[]): EntryDraft[] {
  return session.snapshot.entries.flatMap((entry): EntryDraft[] => {
    if (entry.type !== "message" || getEntryMetadata(entry).runs?.[0] !== runIds[0]) return [];
    const replacement = entry.message.role === "user" ? { content: PLACEHOLDER_TEXT } : null;
    return [{ type: "context_edit", targetId: entry.id, replacement }];
  });
}
