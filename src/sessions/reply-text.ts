import { type AssistantMessage, getContentText } from "../transcript/message.ts";
import { getVisiblePrefix, getVisibleText } from "./silent-token.ts";

export const TRUNCATION_NOTICE = "The reply was truncated at the model's output token limit.";

/** The text of all `replies` of a turn and of the `partialText` of the next one, without silent tokens. */
export function joinVisibleText(replies: readonly AssistantMessage[], partialText = ""): string {
  return joinParagraphs([
    ...replies.map(({ content }) => getVisibleText(getContentText(content))),
    getVisiblePrefix(partialText),
  ]);
}

/** The same for an API caller. Its model is never offered the silent token, so the token is ordinary text. */
export function joinVerbatimText(replies: readonly AssistantMessage[], partialText = ""): string {
  return joinParagraphs([...replies.map(({ content }) => getContentText(content)), partialText]);
}

function joinParagraphs(texts: readonly string[]): string {
  return texts.filter((text) => /\S/.test(text)).join("\n\n");
}
