import type { WireSession } from "../gateway/protocols/openclaw/wire-types.ts";
import { formatCount } from "../platform/text.ts";
import { createUsageBar, printTable } from "./terminal/table.ts";

export function printSessions(sessions: readonly WireSession[]): void {
  const rows = sessions.map((session) => [
    session.kind,
    session.key,
    formatAge(session.ageMs),
    session.model ?? "",
    formatContext(session),
    session.totalTokens !== undefined && session.contextTokens
      ? createUsageBar(session.totalTokens / session.contextTokens)
      : "",
    formatFlags(session),
  ]);
  printTable(rows, {
    header: ["Kind", "Key", "Age", "Model", "Tokens (ctx %)", "Used", "Flags"],
    alignRight: [2, 4],
    optionalColumns: [0, 3, 6, 2, 4],
  });
}

function formatAge(ageMs: number): string {
  const minutes = Math.floor(ageMs / 60_000);
  if (minutes < 60) return minutes === 0 ? "now" : `${minutes}m`;
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)}h` : `${Math.floor(minutes / 1440)}d`;
}

function formatContext({ totalTokens: usedTokens, contextTokens: window, totalTokensFresh }: WireSession): string {
  if (usedTokens === undefined) return "-";
  const usedText = `${totalTokensFresh ? "" : "~"}${formatCount(usedTokens)}`;
  return window ? `${usedText}/${formatCount(window)} (${Math.round((100 * usedTokens) / window)}%)` : usedText;
}

function formatFlags(session: WireSession): string {
  const name = session.label ?? session.displayName;
  const flags = [
    name && JSON.stringify(name),
    session.hasActiveRun && "running",
    session.compactionCount && `compactions:${session.compactionCount}`,
    session.thinkingLevel && `think:${session.thinkingLevel}`,
    session.verboseLevel && `verbose:${session.verboseLevel}`,
    session.sendPolicy && `send:${session.sendPolicy}`,
    session.abortedLastRun && "aborted",
  ];
  return flags.filter(Boolean).join(" ");
}
