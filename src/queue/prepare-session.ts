import type { SessionLifecycle } from "../sessions/lifecycle/session-lifecycle.ts";
import type { Session } from "../sessions/session.ts";
import type { SessionLoader } from "../sessions/session-loader.ts";
import type { Claim } from "../storage/storage.ts";
import type { CrashLoopDetector } from "./crash-loop-detector.ts";
import type { QueuedItem, RunHandler } from "./run-handler.ts";
import type { RunOutcomeTracker } from "./run-outcome-tracker.ts";
import { getRunProgress } from "./run-progress.ts";

interface PrepareContext {
  sessionLoader: SessionLoader;
  lifecycle: SessionLifecycle;
  handler: RunHandler;
  crashLoopDetector: CrashLoopDetector;
  tracker: RunOutcomeTracker;
  claim: Claim;
  items: QueuedItem[];
}

interface PrepareResult {
  session?: Session;
  failure?: unknown;
  isUnreadable?: true;
}

const MAX_LOAD_ATTEMPTS = 5;

/** Loads the session, and stores the inputs at the head of the inbox whose runs have ended. */
export async function prepareSession(context: PrepareContext, hasTask: () => boolean): Promise<PrepareResult> {
  const { lifecycle, handler, crashLoopDetector, tracker, items } = context;
  let session: Session | undefined;
  try {
    const loadedSession = await loadSession(context);
    session = loadedSession;
    await lifecycle.resetOnAudienceMismatch(session);
    // Waits for another process's write lock only if a message still needs a reply.
    const shouldWaitForLock = tracker.filterOpenInputs(items).some(({ command }) => !command);
    const signal = shouldWaitForLock ? new AbortController().signal : AbortSignal.abort();
    // `/new <message>` may have overtaken other inputs. Only the last turn is resumable, so it is closed first.
    const { entries } = session.snapshot;
    const startedItems = items.filter(({ input }) => getRunProgress(entries, input));
    for (const { input, outcome } of new Set([...startedItems, ...items])) {
      if (!outcome) break;
      await crashLoopDetector.runOrQuarantine(loadedSession.key, input, {
        run: () => handler.storeEndedInput(loadedSession, { input, outcome }, signal),
        quarantine: () => handler.quarantineInput(loadedSession, { input, outcome }),
        entries: loadedSession.snapshot.entries,
      });
      tracker.markRetired({ runId: input.runId, outcome });
    }
    return { session };
  } catch (failure) {
    const canReset = hasTask() || tracker.filterOpenInputs(items)[0]?.command;
    return { ...(canReset ? await prepareForReset(context) : { session }), failure };
  }
}

function loadSession({ sessionLoader, crashLoopDetector, claim }: PrepareContext): Promise<Session> {
  return crashLoopDetector.guardLoad(claim.key, () => sessionLoader.loadSession(claim));
}

/** Retries the load, because a reset abandons an unreadable transcript and the error may be transient. */
async function prepareForReset(context: PrepareContext): Promise<PrepareResult> {
  for (let attempt = 0; attempt < MAX_LOAD_ATTEMPTS; attempt++) {
    const session = await loadSession(context).catch(() => undefined);
    if (session) return { session: await retireStoredInputs(context, session).catch(() => undefined) };
  }
  return { isUnreadable: true };
}

/** Retires the ended inputs that are already in the transcript. After a reset they would be stored again. */
async function retireStoredInputs({ lifecycle, tracker, items }: PrepareContext, session: Session): Promise<Session> {
  await lifecycle.resetOnAudienceMismatch(session);
  const completions = items.flatMap(({ input, outcome }) =>
    outcome && getRunProgress(session.snapshot.entries, input) ? [{ runId: input.runId, outcome }] : [],
  );
  if (completions.length > 0) await session.commit({ completions });
  for (const completion of completions) tracker.markRetired(completion);
  return session;
}
