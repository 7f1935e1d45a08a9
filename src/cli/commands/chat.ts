import { createInterface } from "node:readline";
import { text as readAll } from "node:stream/consumers";
import { waitWithTimeout } from "../../platform/wait-with-timeout.ts";
import { Conversation } from "../chat/conversation.ts";
import { createPlainView } from "../chat/reply-view.ts";
import { sendMessage } from "../chat/send-message.ts";
import { createUsageError, EXIT_CODES } from "../exit.ts";
import { type GatewayOptions, openGateway } from "../open-gateway.ts";
import { onStopSignal } from "../signals.ts";

interface ChatOptions extends GatewayOptions {
  message?: string;
  session: string;
  agent?: string;
  model?: string;
}

/** The maximum wait for the gateway to abort the turn after SIGTERM. */
const ABORT_TIMEOUT_MS = 2000;

export async function runChat(options: ChatOptions): Promise<void> {
  const { session: sessionKey, agent: agentId, model } = options;
  const message = options.message === "-" ? await readAll(process.stdin) : options.message;
  if (message?.trim() === "") throw createUsageError("The message is empty.");
  const gateway = await openGateway(options, "write");
  const conversation = new Conversation(gateway, options, { sessionKey, agentId });
  // Ctrl-C aborts the turn. It exits the process only if there is no turn, or the turn was already aborted.
  const exitInterrupted = (): never => process.exit(EXIT_CODES.interrupted);
  const onInterrupt = (): void => {
    if (conversation.canStop) conversation.abortRuns().catch(exitInterrupted);
    else exitInterrupted();
  };
  onStopSignal((_count, signal) => {
    if (signal === "SIGINT") onInterrupt();
    else
      void waitWithTimeout(ABORT_TIMEOUT_MS, conversation.abortRuns()).finally(() =>
        process.exit(EXIT_CODES.terminated),
      );
  });
  try {
    if (model) await gateway.call("sessions.patch", { key: sessionKey, agentId, model });
    if (message !== undefined) process.exitCode = await sendMessage(conversation, createPlainView(), message);
    else if (!process.stdin.isTTY || !process.stdout.isTTY || process.env.TERM === "dumb")
      process.exitCode = await runScriptedChat(conversation);
    else
      process.exitCode = await (await import("../chat/interactive-chat.ts")).runInteractiveChat(
        conversation,
        onInterrupt,
      );
  } finally {
    await conversation.close();
  }
}

/** Sends each line of standard input as its own turn. Returns the exit code of the first line that fails. */
async function runScriptedChat(conversation: Conversation): Promise<number> {
  await conversation.followOutbox();
  const view = createPlainView();
  let exitCode = EXIT_CODES.ok;
  for await (const line of createInterface({ input: process.stdin })) {
    const lineExitCode = line.trim() ? await sendMessage(conversation, view, line) : EXIT_CODES.ok;
    if (lineExitCode === EXIT_CODES.interrupted || lineExitCode === EXIT_CODES.unreachable) return lineExitCode;
    exitCode ||= lineExitCode;
  }
  return exitCode;
}
