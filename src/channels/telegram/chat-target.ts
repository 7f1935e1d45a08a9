import type { Address } from "../../storage/input.ts";
import { GENERAL_TOPIC_ID } from "./parse-message.ts";

export function toChatTarget({ chatType, chatId, threadId }: Omit<Address, "channel">): {
  chat_id: string;
  message_thread_id?: number;
} {
  const isGeneralTopic = chatType !== "direct" && threadId === GENERAL_TOPIC_ID;
  return { chat_id: chatId, message_thread_id: threadId && !isGeneralTopic ? Number(threadId) : undefined };
}
