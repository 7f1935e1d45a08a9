import type { CompactionResult } from "../compaction/background/commit-compaction.ts";
import { formatContextReport } from "../context/context-report.ts";
import { formatCount } from "../platform/text.ts";
import { RunAbortedError } from "../queue/run-outcome.ts";
import type { Command } from "./command.ts";
import { PIN_COMMANDS } from "./pins.ts";
import { RECALL_COMMANDS } from "./recall.ts";
import { SETTING_COMMANDS } from "./settings.ts";
import { statusCommand } from "./status.ts";
import { usageCommand } from "./usage.ts";

const resetCommand: Command = {
  names: ["new", "reset"],
  usage: "[first message]",
  summary: "Archive this conversation and start a new one (also /reset)",
  permission: "sessionOwner",
  takesMessage: true,
  isInterrupting: true,
  resetsSession: true,
  async run({ services, input, args }, session) {
    // After a crash the command may run a second time.
    if (session.snapshot.row.startedByRun !== input.runId) {
      await services.lifecycle.resetSession(session, { row: { startedByRun: input.runId } });
    }
    return args || input.images?.length ? "message" : { reply: "A new session was started." };
  },
};

const compactCommand: Command = {
  names: ["compact"],
  usage: "[instructions]",
  summary: "Summarise the conversation now",
  permission: "sessionOwner",
  async start({ services, args }, session) {
    const { result } = await services.compactions.requestCompaction(session, args || undefined);
    return { reply: result.then(describeCompaction) };
  },
};

function describeCompaction(result: CompactionResult): string {
  if (result.compacted)
    return `Compacted: ${formatCount(result.tokensBefore)} → ${formatCount(result.tokensAfter)} tokens.`;
  return `${result.hasFailed ? "Compaction failed, and the conversation is unchanged." : "Nothing was compacted."} ${result.reason}`;
}

const stopCommand: Command = {
  names: ["stop"],
  summary: "Stop the running turn and those that wait",
  permission: "sessionOwner",
  stopsRuns: true,
  isImmediate: true,
  async run({ services, key, input }) {
    const reason = new RunAbortedError("stop");
    const { length: abortedCount } = await services.queues.cancel(key, reason, { beforeRunId: input.runId });
    const wasCompacting = services.compactions.discard(key, reason);
    if (abortedCount > 1) return `Stopped ${abortedCount} messages.`;
    return abortedCount > 0 || wasCompacting ? "Stopped." : "Nothing was running.";
  },
};

const contextCommand: Command = {
  names: ["context"],
  summary: "Show what the model gets, with tokens for each part",
  permission: "anyone",
  isImmediate: true,
  run: async ({ services, key }) => formatContextReport(await services.reportContext(key)),
};

const helpCommand: Command = {
  names: ["help", "commands"],
  summary: "List the commands",
  permission: "anyone",
  isImmediate: true,
  run: async () =>
    COMMANDS.map(({ names, usage, summary }) => `/${names[0]}${usage ? ` ${usage}` : ""}: ${summary}`).join("\n"),
};

export const COMMANDS: readonly Command[] = [
  statusCommand,
  contextCommand,
  usageCommand,
  resetCommand,
  compactCommand,
  stopCommand,
  ...RECALL_COMMANDS,
  ...PIN_COMMANDS,
  ...SETTING_COMMANDS,
  helpCommand,
];
