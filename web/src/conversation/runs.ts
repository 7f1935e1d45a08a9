import type { ChatState } from "../../../src/gateway/protocols/openclaw/protocol.ts";
import { describeError, getErrorCode } from "../../../src/platform/error.ts";
import { gateway } from "../gateway-client.ts";
import { Store } from "../store.ts";

export interface Attachment {
  mimeType: string;
  /** A data URL. */
  content: string;
}

/** The client-side state of a run, which supplements the stored history. */
export interface Run {
  id: string;
  /** Set if this page sent the run's message. */
  submission?: { text: string; attachments: Attachment[]; isAcknowledged: boolean };
  isRunning?: boolean;
  text?: string;
  thinking?: string;
  notices?: string[];
  finalState?: ChatState;
}

const RETRY_DELAY_MS = 1000;
const runStores = new Map<string, Store<Run[]>>();

/** The store outlives the session's view, so a pending message is still sent after the user navigates away. */
export function getRunStore(key: string): Store<Run[]> {
  const store = runStores.get(key) ?? new Store<Run[]>([]);
  runStores.set(key, store);
  return store;
}

/** Loads the partial reply streamed before this client subscribed. State from a later event takes precedence. */
export async function loadDraft(key: string): Promise<void> {
  const { draft } = await gateway.call("sessions.draft", { key }).catch(() => ({ draft: undefined }));
  if (!draft) return;
  updateRun(key, draft.runId, ({ isRunning, finalState }) =>
    isRunning || finalState ? {} : { text: draft.text, isRunning: true },
  );
}

export function sendMessage(key: string, text: string, attachments: Attachment[]): void {
  // `crypto.randomUUID` exists only on localhost and HTTPS.
  const run: Run = {
    id: crypto.getRandomValues(new Uint32Array(4)).join("-"),
    submission: { text, attachments, isAcknowledged: false },
  };
  getRunStore(key).set([...getRunStore(key).value.filter(({ finalState }) => !finalState), run]);
  void submitRun(key, run);
}

/** Safe to retry: the gateway deduplicates by `id`, and returns the outcome if the run has finished. */
async function submitRun(sessionKey: string, { id, submission }: Run): Promise<void> {
  if (!submission) return;
  try {
    const { text: message, attachments } = submission;
    const { result } = await gateway.call("chat.send", { sessionKey, message, attachments, idempotencyKey: id });
    updateRun(sessionKey, id, (run) => ({
      submission: { ...submission, isAcknowledged: true },
      finalState: result ?? run.finalState,
    }));
  } catch (error) {
    if (getErrorCode(error) === "unavailable") setTimeout(submitRun, RETRY_DELAY_MS, sessionKey, { id, submission });
    else
      updateRun(sessionKey, id, () => ({
        finalState: { state: "error", errorMessage: describeError(error), errorKind: "unknown" },
      }));
  }
}

function updateRun(key: string, id: string, computePatch: (run: Run) => Partial<Run>): void {
  const store = runStores.get(key);
  if (!store) return;
  const runs = store.value.some((run) => run.id === id)
    ? store.value
    : [...store.value.filter((run) => !run.finalState || isLocalOnly(run)), { id }];
  store.set(runs.map((run) => (run.id === id ? { ...run, ...computePatch(run) } : run)));
}

/** Command replies and rejected messages are not in the history, so they are retained until the next send. */
function isLocalOnly({ submission, text }: Run): boolean {
  return submission !== undefined && (!submission.isAcknowledged || (submission.text.startsWith("/") && !text));
}

gateway.on(({ event, payload }) => {
  if (event === "chat") {
    const patch: Partial<Run> =
      payload.state === "delta"
        ? { text: payload.message.content[0].text, isRunning: true }
        : { finalState: payload, isRunning: false };
    updateRun(payload.sessionKey, payload.runId, () => patch);
  } else if (event === "agent") {
    const { stream, data } = payload;
    updateRun(payload.sessionKey, payload.runId, ({ thinking = "", notices = [] }) => {
      if (stream === "thinking") return { thinking: thinking + data.delta };
      if (stream === "notice") return { notices: [...notices, String(data.text)] };
      // Text streamed before a tool call is already in the history.
      return data.phase === "start" ? { isRunning: true, text: undefined, thinking: undefined } : {};
    });
  } else if (event === "sessions.changed" && payload.reason === "delete") {
    // Without their history entries, finished runs would be rendered as unstored.
    const store = runStores.get(payload.sessionKey);
    store?.set(store.value.filter(({ finalState }) => !finalState));
  } else if (event === "connected") {
    for (const [key, store] of runStores) {
      store.set(
        store.value.flatMap(({ id, submission, finalState }) => (submission ? [{ id, submission, finalState }] : [])),
      );
      for (const run of store.value) if (!run.finalState) void submitRun(key, run);
    }
  }
});
