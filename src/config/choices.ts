/** The enumerations that the config, session rows, the protocol and slash commands share. */
export const THINKING_LEVELS = ["off", "minimal", "low", "medium", "high", "xhigh", "max"] as const;
export const VERBOSE_LEVELS = ["off", "on", "full"] as const;
export const REASONING_LEVELS = ["off", "on", "stream"] as const;
export const ELEVATED_LEVELS = ["off", "on", "ask", "full"] as const;
export const SEND_POLICIES = ["allow", "deny"] as const;
export const QUEUE_MODES = ["followup", "steer", "collect", "interrupt"] as const;
export const CHAT_TYPE_NAMES = ["direct", "dm", "group", "channel", "room"] as const;

export type ThinkingLevel = (typeof THINKING_LEVELS)[number];
export type QueueMode = (typeof QUEUE_MODES)[number];
export type ChatType = "direct" | "group" | "channel";

export function normalizeChatType(name: (typeof CHAT_TYPE_NAMES)[number]): ChatType {
  if (name === "dm") return "direct";
  return name === "room" ? "channel" : name;
}
