import { type Agent, type Config, findRetiredKeys } from "../config/config.ts";
import { removeFromConfig } from "../config/edit-config.ts";
import { readConfig } from "../config/read-config.ts";
import { systemClock } from "../platform/clock.ts";
import { sum } from "../platform/record.ts";
import { formatCount } from "../platform/text.ts";
import { FileStorage } from "../storage/files/file-storage.ts";
import { type Finding, inspectSessions } from "../storage/files/inspect.ts";

const MIN_WINDOW_TOKENS = 8000;

interface ContextStats {
  window: number;
  compactAt: number;
  parts: { tokens: number }[];
}

export function inspectConfig({ warnings }: Config, path: string): Finding[] {
  const retiredKeys = findRetiredKeys(readConfig(path, process.env).settings);
  return warnings.map((warning) => {
    const key = retiredKeys.find((key) => warning.startsWith(`${key.join(".")} `));
    return key
      ? { problem: `${key.join(".")} is no longer used.`, fix: () => removeFromConfig(path, [key]) }
      : { problem: warning };
  });
}

/** Finds the usual causes of constant compaction, given the context figures of an empty session. */
export function inspectWindow({ id, compaction }: Agent, { window, compactAt, parts }: ContextStats): Finding[] {
  const fixedTokens = sum(parts, ({ tokens }) => tokens);
  const reserveTokens = Math.max(compaction.reserveTokens ?? 0, compaction.reserveTokensFloor ?? 0);
  const windowSuffix = `of its window of ${formatCount(window)} tokens`;
  const checks: [isWrong: boolean, problem: string, advice: string][] = [
    [
      window < MIN_WINDOW_TOKENS,
      `its model's window is only ${formatCount(window)} tokens.`,
      "Raise the server's context size, contextWindow or contextTokens.",
    ],
    [
      reserveTokens > window / 2,
      `the reserve takes more than half ${windowSuffix}.`,
      "Lower compaction.reserveTokens and reserveTokensFloor, or leave them unset.",
    ],
    [
      (compaction.keepRecentTokens ?? 0) > compactAt / 2,
      `keepRecentTokens leaves a compaction little to gain, out ${windowSuffix}.`,
      "Lower it, or leave it unset.",
    ],
    [
      fixedTokens > compactAt / 2,
      `the prompt and the tools take ${formatCount(fixedTokens)} ${windowSuffix}.`,
      "Shorten the instruction files, or deny tools.",
    ],
  ];
  return checks
    .filter(([hasProblem]) => hasProblem)
    .map(([, problem, advice]) => ({ problem: `Agent ${id}: ${problem}`, advice }));
}

export async function inspectStores(config: Config): Promise<Finding[]> {
  const storage = await FileStorage.open({ config, clock: systemClock, log: console, readOnly: true });
  try {
    return (
      await Array.fromAsync(config.agents.keys(), async (id) =>
        inspectSessions(config, await storage.retention.listInventory(id)),
      )
    ).flat();
  } finally {
    await storage.close();
  }
}
