import type { ChatState } from "../../gateway/protocols/openclaw/protocol.ts";
import { describeError } from "../../platform/error.ts";
import { createTextAppender } from "../../platform/text.ts";
import { EXIT_CODES, getExitCode } from "../exit.ts";
import type { Conversation } from "./conversation.ts";
import type { ReplyView } from "./reply-view.ts";

const NO_REPLY_MESSAGES: Record<string, string> = {
  silent: "(The model chose not to reply.)",
  empty: "(The model's reply was empty.)",
  withheld: "(The send policy withheld the reply. /send on allows replies here.)",
  merged: "(Answered together with the message before.)",
};

/** Sends `message` and displays the reply. Resolves with the exit code for the run's outcome. */
export async function sendMessage(conversation: Conversation, view: ReplyView, message: string): Promise<number> {
  let hasWritten = false;
  const write: ReplyView["write"] = (text, kind) => {
    hasWritten = true;
    view.write(text, kind);
  };
  const appendReply = createTextAppender((delta) => write(delta, "reply"));
  try {
    const state = await conversation
      .send(message, view.isStreaming ? appendReply : () => {}, (text) => write(text, "aside"))
      .then((state) => {
        const text = state.state === "final" && state.message?.content[0].text;
        // A command's reply is not streamed, and can arrive while another reply is streaming.
        if (text) (hasWritten ? appendReply : console.log)(text);
        return state;
      })
      .finally(() => hasWritten && view.endLine());
    return reportFinalState(state);
  } catch (error) {
    console.error(`Error: ${describeError(error)}`);
    return getExitCode(error);
  }
}

function reportFinalState(state: ChatState): number {
  if (state.state === "error") {
    console.error(`Error: ${state.errorMessage}`);
    return EXIT_CODES.failed;
  }
  if (state.state === "final" && !state.message) console.error(NO_REPLY_MESSAGES[state.stopReason] ?? "(No reply.)");
  if (state.state !== "aborted") return EXIT_CODES.ok;
  console.error("(Stopped.)");
  return EXIT_CODES.interrupted;
}
