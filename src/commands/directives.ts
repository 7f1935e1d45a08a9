import { type Config, getAgent } from "../config/config.ts";
import type { Catalog } from "../models/catalog.ts";
import { canModifySession, resolveAudience } from "../sessions/audience.ts";
import type { Input } from "../storage/input.ts";
import { parseAgentId } from "../storage/key.ts";
import type { Storage } from "../storage/storage.ts";
import { parseCommand, parseLeadingSettings } from "./parse.ts";

export type NewInput = Omit<Input, "receivedAt" | "queueMode"> & Partial<Input>;

/**
 * Moves the leading settings of a message, as in `/think high Why?`, from its text into directives for that turn only.
 * If any is invalid, returns `input` unchanged, which is then handled as a command and gets an error reply.
 */
export function extractDirectives(config: Config, catalog: Catalog, key: string, input: NewInput): NewInput {
  const { settings, remainingText: text } = parseLeadingSettings(input.text);
  const message = { ...input, text };
  if (settings.length === 0 || !(text || input.images?.length) || parseCommand(config, message)) return input;
  if (!canModifySession(resolveAudience(config, key), input.sender)) return input;
  const context = { catalog, agent: getAgent(config, parseAgentId(key)), sender: input.sender, text };
  for (const { command, args } of settings) {
    const directive = command.parseDirective?.(args, context);
    if (!directive) return input;
    if (directive.queueMode) message.queueMode = directive.queueMode;
    else message.directives = { ...message.directives, ...directive };
  }
  return message;
}

/** Excludes "wait" and "exit", which are often answers instead of commands. */
const STOP_WORD_PATTERN =
  /^\s*(please |bitte )?(stop|abort|halt|stopp|anhalten|aufhören|abbrechen|arr[êe]te|detente|стоп|停止|やめて)(,? please| bitte)?[\s.!。！]*$/iu;

/** Whether `input` is a bare stop word from a sender who may use `/stop`, while the inbox has an open run. */
export async function isStopRequest(
  config: Config,
  storage: Pick<Storage, "listInbox">,
  key: string,
  input: NewInput,
): Promise<boolean> {
  const { text, images, sender } = input;
  if (text.length > 40 || images?.length || !STOP_WORD_PATTERN.test(text)) return false;
  if (parseCommand(config, input) || !canModifySession(resolveAudience(config, key), sender)) return false;
  return (await storage.listInbox(key)).some(({ outcome }) => !outcome);
}
