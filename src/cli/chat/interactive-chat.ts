import { resolveStateDir } from "../../config/state-dir.ts";
import { describeError } from "../../platform/error.ts";
import { formatCount } from "../../platform/text.ts";
import { EXIT_CODES } from "../exit.ts";
import { InputHistory } from "../terminal/input-history.ts";
import { LineEditor } from "../terminal/line-editor.ts";
import { installConsoleSanitizer } from "../terminal/print.ts";
import { applyStyle, createUsageBar } from "../terminal/table.ts";
import { completeCommand } from "./completion.ts";
import type { Conversation } from "./conversation.ts";
import { createWrappingView } from "./reply-view.ts";
import { sendMessage } from "./send-message.ts";

/** Resolves with the exit code. `stopTurn` handles Ctrl-C while a reply is pending. */
export async function runInteractiveChat(conversation: Conversation, stopTurn: () => void): Promise<number> {
  const { stdin: input, stdout: output } = process;
  const history = new InputHistory(resolveStateDir(process.env));
  const [commands, historyEntries] = await Promise.all([conversation.listCommands(), history.load()]);
  const initialContext = await conversation.getContextReport().catch(describeError);
  const pendingTurns = new Set<Promise<unknown>>();
  let usageRatio = typeof initialContext === "string" ? undefined : initialContext.tokens / initialContext.window;
  let exitCode = EXIT_CODES.ok;

  const editor = new LineEditor({
    input,
    output,
    history: historyEntries,
    getCompletion: (prefix) => completeCommand(commands, prefix),
    onMessage(message) {
      history.add(message, typeof initialContext === "string" ? undefined : initialContext.key);
      // Send immediately: the queue mode determines how a message is handled during a turn.
      const turn = sendMessage(conversation, view, message).then(() => {
        pendingTurns.delete(turn);
        if (pendingTurns.size === 0) editor.print("\n");
        return refreshUsage();
      });
      pendingTurns.add(turn);
      showPrompt();
    },
    onInterrupt() {
      if (conversation.isWaiting) return stopTurn();
      if (editor.clear()) return;
      exitCode = EXIT_CODES.interrupted;
      editor.close();
    },
  });
  const getColumnCount = (): number => output.columns || 80;
  const view = createWrappingView((lines, partialLine) => editor.print(lines, partialLine), getColumnCount);
  const showPrompt = (): void => editor.setPrompt(formatPrompt(usageRatio, conversation.isWaiting));
  const refreshUsage = async (): Promise<void> => {
    showPrompt();
    // On failure the prompt omits the usage, and the next message reports the error.
    const context = await conversation.getContextReport().catch(() => undefined);
    usageRatio = context && context.tokens / context.window;
    showPrompt();
  };

  process.once("exit", () => editor.close());
  installConsoleSanitizer((text, stream) => {
    if (!stream.isTTY) return void stream.write(text);
    const consoleView = createWrappingView((lines) => editor.print(lines), getColumnCount);
    consoleView.write(text, stream === output ? "reply" : "aside");
  });
  if (typeof initialContext === "string") console.error(`Warning: ${initialContext}`);
  else console.log(`${initialContext.key} on ${initialContext.model}, window ${formatCount(initialContext.window)}`);
  console.error("Type a message, or / and Tab for commands. Ctrl-C stops a reply, and Ctrl-D leaves.\n");
  showPrompt();
  try {
    // A compaction in the background, or another client, changes the context too.
    conversation.onChange((key) => {
      if (typeof initialContext !== "string" && key === initialContext.key && !conversation.isWaiting)
        void refreshUsage();
    });
    await conversation.followOutbox();
    await editor.closed;
    await Promise.all(pendingTurns);
  } finally {
    editor.close();
    installConsoleSanitizer();
  }
  return exitCode;
}

function formatPrompt(usageRatio: number | undefined, isWaiting: boolean): string {
  const gauge =
    usageRatio === undefined ? "" : `${applyStyle(createUsageBar(usageRatio, 5))} ${Math.round(100 * usageRatio)}% `;
  return `${gauge}${isWaiting ? "…" : ">"} `;
}
