import type { OutcomeReporter, QueuedCommand, QueuedInput } from "../queue/run-handler.ts";
import { canModifySession, resolveAudience } from "../sessions/audience.ts";
import { getSourcePolicy, INPUT_POLICIES } from "../sessions/input-policy.ts";
import { canSend } from "../sessions/send-policy.ts";
import type { Session } from "../sessions/session.ts";
import type { Input, Outcome } from "../storage/input.ts";
import type { BackgroundCommand, Command, CommandContext, CommandResult, CommandServices } from "./command.ts";
import { parseCommand } from "./parse.ts";

/** Determines the kind of `input`. A slash command is parsed here and nowhere later. */
export function classifyInput(services: CommandServices, key: string, input: Input): QueuedInput {
  const policy = getSourcePolicy(input);
  const call = policy.parsesCommands ? parseCommand(services.config, input) : undefined;
  if (!call) return { ...input, policy };
  const command = bindCommand({ services, key, input, args: call.args }, call.command);
  return { ...input, policy: INPUT_POLICIES.command, command };
}

function bindCommand(context: CommandContext, command: Command): QueuedCommand {
  const { args, input } = context;
  const permissionError = getPermissionError(context, command);
  return {
    message: command.takesMessage && (args || input.images?.length) ? args : undefined,
    isInterrupting: command.isInterrupting === true && !permissionError,
    resetsSession: command.resetsSession,
    stopsRuns: command.stopsRuns,
    runImmediately:
      command.isImmediate && (async () => buildReplyOutcome(context, permissionError ?? (await command.run(context)))),
    runQueued: (session, tracker) => runQueued(context, command, session, tracker),
    async applySilently(session) {
      if (!permissionError && "run" in command) await command.run(context, session);
      return !permissionError;
    },
  };
}

async function runQueued(
  context: CommandContext,
  command: Command,
  session: Session,
  tracker: OutcomeReporter,
): Promise<boolean> {
  if (command.isImmediate) return false;
  const { services, input } = context;
  const permissionError = getPermissionError(context, command);
  let result: CommandResult;
  if (permissionError) result = { reply: permissionError };
  else if ("run" in command) result = await command.run(context, session);
  else return startBackgroundCommand(context, tracker, session, command).then(() => true);
  if (result === "message") return false;
  const { reply, row: rowChanges, pins } = result;
  if (rowChanges && !session.storedSession) await services.lifecycle.ensureWritable(session);
  const completions = [{ runId: input.runId, outcome: await buildReplyOutcome(context, reply) }];
  await session.commit({ row: rowChanges && ((row) => ({ ...row, ...rowChanges })), pins, completions });
  tracker.announce(completions);
  if (rowChanges) services.emit({ type: "session", key: session.key, change: "patch" });
  return true;
}

/** The input stays in the inbox after the claim is released, so a lease stops other processes from running it. */
async function startBackgroundCommand(
  context: CommandContext,
  tracker: OutcomeReporter,
  session: Session,
  command: BackgroundCommand,
): Promise<void> {
  const { services, key, input } = context;
  const leaseName = `command ${key} ${input.runId}`;
  const lease = await services.coordinator.tryAcquireLease(leaseName);
  if (!lease) {
    const leaseReleased = services.coordinator.runWithLease(leaseName, undefined, async () => {});
    return void tracker.deferInput(input, leaseReleased);
  }
  let completion: Promise<void> | undefined;
  try {
    // Another process may have finished it since the inbox was read.
    if (await services.storage.getOutcome(key, input.runId)) return;
    const { reply } = await command.start(context, session);
    completion = tracker.runConcurrently(input, async () => buildReplyOutcome(context, await reply));
  } finally {
    void Promise.allSettled([completion]).then(lease.release);
  }
}

function getPermissionError(
  { services, key, input: { sender } }: CommandContext,
  { permission, names }: Command,
): string | undefined {
  if (permission === "anyone" || sender.isOwner) return undefined;
  if (permission === "sessionOwner" && canModifySession(resolveAudience(services.config, key), sender))
    return undefined;
  return `Only an owner can use /${names[0]} here.`;
}

/** An owner gets the reply regardless of the send policy. Otherwise `/send` could not confirm a change. */
async function buildReplyOutcome({ services, key, input }: CommandContext, text: string): Promise<Outcome> {
  const subject = { key, row: await services.storage.getRow(key), address: input.address };
  return input.sender.isOwner || canSend(services.config.session.sendPolicy, subject)
    ? { kind: "replied", text }
    : { kind: "withheld" };
}
