import type { Config } from "../config/config.ts";
import type { MeasuredContext } from "../context/measured-context.ts";
import { type Clock, formatLocalDate } from "../platform/clock.ts";
import { resolveAudience } from "../sessions/audience.ts";
import type { Snapshot } from "../sessions/session.ts";
import type { Fence } from "../storage/fence.ts";
import type { SearchIndex, SearchScope } from "../storage/search.ts";
import { interceptWrites } from "../storage/shared/intercept-writes.ts";
import type { WorkspaceStore } from "../storage/storage.ts";
import type { ToolContext } from "./tool.ts";

export interface ToolContextDependencies {
  config: Config;
  storage: WorkspaceStore & { search: SearchIndex };
  clock: Clock;
}

/** The audience always comes from `session`, never from the model's arguments. */
export function createToolContext(
  { config, storage, clock }: ToolContextDependencies,
  session: Snapshot,
  { budget, ratio }: MeasuredContext,
  capabilities: Pick<ToolContext, "signal" | "hasUnprivilegedSender" | "input" | "pin" | "spawn" | "turnEntryIds">,
  fence: Fence = { claimedKey: session.key },
): ToolContext {
  const { key, agent, audience } = session;
  return {
    ...capabilities,
    sessionKey: key,
    audience,
    directory: interceptWrites(storage.getDirectory(agent.id, audience, fence), async (write) => {
      capabilities.signal.throwIfAborted();
      await write();
    }),
    searchIndex: storage.search,
    scope: resolveSearchScope(config, session),
    timeZone: agent.userTimezone,
    today: formatLocalDate(clock.now(), agent.userTimezone),
    // About a quarter of the window.
    maxChars: Math.max(1000, Math.min(Math.floor((budget.window * 0.8) / ratio), 60_000)),
  };
}

/**
 * The audience derived from `key` overrides the stored one unless it is inherited, since a row can be copied manually.
 */
export function resolveSearchScope(config: Config, { key, agent, audience }: Snapshot): SearchScope {
  const keyAudience = resolveAudience(config, key);
  const isInherited = keyAudience === "owner" || keyAudience.startsWith("session:");
  return {
    agentId: agent.id,
    audience: isInherited ? audience : keyAudience,
    excludeNotes: agent.workspaceAccess === "none",
  };
}
