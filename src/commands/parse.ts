import type { Config } from "../config/config.ts";
import type { Input } from "../storage/input.ts";
import type { CommandCall } from "./command.ts";
import { combineSettings, SETTING_COMMANDS, type SettingCall } from "./settings.ts";
import { COMMANDS } from "./table.ts";

/** In groups, Telegram adds the bot's name to a command. */
const COMMAND_NAME_PATTERN = /^\/([a-z]{1,16})(?:@\w{1,64})?:?(?=\s|$)/i;
const MAX_SETTINGS = 8;

/** Returns undefined unless the text starts with a known command: `/etc/hosts is broken` is an ordinary message. */
export function parseCommand(
  config: Config,
  { text, images }: Pick<Input, "text" | "images">,
): CommandCall | undefined {
  const trimmedText = text.trim();
  const trigger = config.session.resetTriggers.find(
    (phrase) =>
      trimmedText.slice(0, phrase.length).toLowerCase() === phrase.toLowerCase() &&
      !/\S/.test(trimmedText[phrase.length] ?? ""),
  );
  const [nameMatch = "", name] = trigger ? [trigger, "new"] : (COMMAND_NAME_PATTERN.exec(trimmedText) ?? []);
  const command = name && COMMANDS.find(({ names }) => names.includes(name.toLowerCase()));
  // No other command would store an image.
  if (!command || (images?.length && !command.takesMessage)) return undefined;
  const { settings, remainingText } = parseLeadingSettings(trimmedText);
  if (settings.length > 1 && !remainingText) return { command: combineSettings(settings), args: "" };
  return { command, args: trimmedText.slice(nameMatch.length).trim() };
}

/** Parses the settings at the start of `text`, each with one argument, as in `/think high /verbose on`. */
export function parseLeadingSettings(text: string): { settings: SettingCall[]; remainingText: string } {
  const settings: SettingCall[] = [];
  let remainingText = text.trimStart();
  while (settings.length < MAX_SETTINGS) {
    const [nameMatch, name = ""] = COMMAND_NAME_PATTERN.exec(remainingText) ?? [];
    if (!nameMatch) break;
    const command = SETTING_COMMANDS.find(({ names }) => names.includes(name.toLowerCase()));
    const [argsMatch, args] = /^\s+(\S+)/.exec(remainingText.slice(nameMatch.length)) ?? [];
    if (command?.permission !== "sessionOwner" || !argsMatch || !args) break;
    settings.push({ command, args });
    remainingText = remainingText.slice(nameMatch.length + argsMatch.length).trimStart();
  }
  return { settings, remainingText };
}
