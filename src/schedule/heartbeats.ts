import type { LeaseProvider } from "../cluster/coordinator.ts";
import type { Agent, Config } from "../config/config.ts";
import { type Clock, DAY_MS, formatLocalTime } from "../platform/clock.ts";
import { isFutureTimestamp } from "../platform/clock-step-filter.ts";
import { describeError } from "../platform/error.ts";
import type { Log } from "../platform/log.ts";
import type { RunRegistry } from "../queue/run-registry.ts";
import type { SessionQueueRegistry } from "../queue/session-queue-registry.ts";
import { resolveAudience } from "../sessions/audience.ts";
import { HEARTBEAT_TOKEN } from "../sessions/heartbeat-token.ts";
import { canonicalizeKey, getMainKey } from "../sessions/key.ts";
import { parseAgentId } from "../storage/key.ts";
import type { Records } from "../storage/records.ts";
import type { RecordStore, RowStore, WorkspaceStore } from "../storage/storage.ts";
import { resolveRecipient } from "./recipient.ts";
import { startSystemRun } from "./start-system-run.ts";

type HeartbeatSettings = NonNullable<Agent["heartbeat"]>;

const POLL_INTERVAL_MS = 60_000;
const MAX_BACKOFF_MS = DAY_MS;
const DEFAULT_PROMPT = `This is a regular check that nobody asked for. See to the checklist and the system events, if there \
are any. Your reply is sent to the person. If nothing needs their attention, reply with ${HEARTBEAT_TOKEN} alone.`;
/** Matches a blank line, a heading, an empty list item or a code fence. */
const EMPTY_LINE_PATTERN = /^(#+(\s.*)?|[-*+]\s*(\[.?\])?|```.*)?$/s;

export interface HeartbeatDependencies {
  config: Config;
  storage: RowStore & RecordStore & WorkspaceStore;
  coordinator: LeaseProvider;
  queues: Pick<SessionQueueRegistry, "accept" | "isRunning">;
  runs: Pick<RunRegistry, "waitForOutcome">;
  clock: Clock;
  log: Log;
}

/**
 * Runs periodic agent turns. By default, unless a system event is pending, each runs in an isolated session with only
 * the notes and pins: the main session could cost 100,000 tokens per run, and would fill with empty checks.
 */
export class Heartbeats {
  readonly #dependencies: HeartbeatDependencies;
  readonly #closeController = new AbortController();
  readonly #pendingPolls = new Set<Promise<void>>();

  constructor(dependencies: HeartbeatDependencies) {
    this.#dependencies = dependencies;
  }

  start(term?: AbortSignal): void {
    for (const agent of this.#dependencies.config.agents.values())
      if (agent.heartbeat?.every) this.#pollAgent(agent, agent.heartbeat, term);
  }

  get pendingWork(): Promise<void> | undefined {
    return this.#pendingPolls.values().next().value;
  }

  close(): void {
    this.#closeController.abort();
  }

  #pollAgent(agent: Agent, settings: HeartbeatSettings, term?: AbortSignal): void {
    const { clock, log, config } = this.#dependencies;
    if (this.#closeController.signal.aborted || term?.aborted || !config.agents.has(agent.id)) return;
    const runIfDue = (records: Records): Promise<void> => this.#runIfDue(records, agent, settings);
    const poll = this.#dependencies.coordinator
      .runWithLease(`heartbeat ${agent.id}`, this.#closeController.signal, runIfDue)
      .catch((error: unknown) => {
        if (!this.#closeController.signal.aborted)
          log.error({ agentId: agent.id }, `A heartbeat failed: ${describeError(error)}`);
      })
      .finally(() => {
        this.#pendingPolls.delete(poll);
        clock.startTimer(Math.min(POLL_INTERVAL_MS, settings.every), () => this.#pollAgent(agent, settings, term));
      });
    this.#pendingPolls.add(poll);
  }

  async #runIfDue(records: Records, agent: Agent, settings: HeartbeatSettings): Promise<void> {
    const { clock, config, queues } = this.#dependencies;
    const mainKey = getMainKey(config, agent.id);
    const now = clock.now();
    const saveState = (failures: number): Promise<void> =>
      records.change({ put: [{ kind: "heartbeat", key: mainKey, id: "", value: { lastAt: now, failures } }] });
    const [lastRecord] = await records.list("heartbeat", mainKey);
    if (!lastRecord) return saveState(0);
    const { lastAt, failures } = lastRecord.value;
    if (isFutureTimestamp(lastAt, now)) return saveState(failures);
    const intervalMs = Math.min(settings.every * 2 ** failures, Math.max(settings.every, MAX_BACKOFF_MS));
    if (now < lastAt + intervalMs || !isInActiveHours(agent, settings, now)) return;
    const sessionKey = canonicalizeKey(config, settings.session ?? mainKey, agent.id);
    if (queues.isRunning(sessionKey)) return;
    // Record a failure first, so that an exception or a crash also causes a backoff.
    await saveState(failures + 1);
    if (await this.#runHeartbeat(agent, settings, sessionKey, `heartbeat:${lastAt}`)) await saveState(0);
  }

  /** Returns whether the run succeeded. `sessionKey` is the session to use unless the run is isolated. */
  async #runHeartbeat(agent: Agent, settings: HeartbeatSettings, sessionKey: string, runId: string): Promise<boolean> {
    const dependencies = this.#dependencies;
    const { storage, config, runs } = dependencies;
    const mainKey = getMainKey(config, agent.id);
    if (parseAgentId(sessionKey) !== agent.id || resolveAudience(config, sessionKey) !== "owner")
      throw new Error(
        `heartbeat.session must be one of the owner's sessions with the agent ${agent.id}. Otherwise use a cron job.`,
      );
    const notices = settings.isolatedSession ? [] : await storage.records.list("notice", sessionKey);
    const hasEvents = notices.some(({ id }) => !id.startsWith("sent:"));
    const isIsolated = settings.isolatedSession ?? !(settings.session || hasEvents);
    const checklist = await storage.readInstructions(agent.id, "HEARTBEAT.md");
    const isEmpty = checklist?.split(/[\r\n]/).every((line) => EMPTY_LINE_PATTERN.test(line.trim()));
    if (isEmpty && !hasEvents) return true;
    const runKey = isIsolated ? `${mainKey}:heartbeat` : sessionKey;
    const { target: channel, to, accountId, model, ackMaxChars, prompt = DEFAULT_PROMPT } = settings;
    const recipient =
      channel === "none" ? undefined : await resolveRecipient(dependencies, mainKey, { channel, to, accountId });
    // The reply may reveal the owner's checklist and notes, so only an owner may receive it.
    if (recipient && resolveAudience(config, recipient.key) !== "owner")
      throw new Error(`heartbeat.to names a chat that is not an owner's. Add it to session.owners, or use a job.`);
    await startSystemRun(dependencies, runKey, {
      ...{ runId, source: "heartbeat", isTrusted: true, timeoutMs: settings.timeoutSeconds },
      text: checklist && !isEmpty ? `${prompt}\n\n# HEARTBEAT.md\n\n${checklist.trim()}` : prompt,
      machine: { kind: "heartbeat", to: recipient, ackMaxChars, ...(isIsolated && { isolatedFor: "owner", model }) },
    });
    return (await runs.waitForOutcome(runKey, runId, this.#closeController.signal)).kind !== "failed";
  }
}

function isInActiveHours({ userTimezone }: Agent, { activeHours }: HeartbeatSettings, now: number): boolean {
  if (!activeHours) return true;
  const time = formatLocalTime(now, activeHours.timezone ?? userTimezone).slice(15, 20);
  const [start = "", end = ""] = [activeHours.start, activeHours.end].map((text) => text.padStart(5, "0"));
  return start < end ? time >= start && time < end : time >= start || time < end;
}
