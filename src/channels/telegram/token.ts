import { readFileSync } from "node:fs";
import { botTokenSchema, type TelegramSettings } from "../../config/channel-schema.ts";
import { resolvePath } from "../../config/config.ts";
import { createConfigError } from "../../config/read-config.ts";
import type { Env } from "../../config/state-dir.ts";
import { getErrorCode } from "../../platform/error.ts";

/** Returns the bot token, and the name of its `source` for error messages. */
export function findToken(settings: TelegramSettings, stateDir: string, env: Env): { token: string; source: string } {
  const { botToken: token, tokenFile } = settings;
  if (token) return { token, source: "the bot token" };
  const source = tokenFile ? "channels.telegram.tokenFile" : "TELEGRAM_BOT_TOKEN";
  const text = tokenFile ? readTokenFile(resolvePath(tokenFile, stateDir), source) : env.TELEGRAM_BOT_TOKEN;
  if (text === undefined)
    throw createConfigError("the config", [
      "channels.telegram.botToken: needed, or else tokenFile or TELEGRAM_BOT_TOKEN",
    ]);
  const { data, error } = botTokenSchema.safeParse(text);
  if (error)
    throw createConfigError(
      source,
      error.issues.map(({ message }) => message),
    );
  return { token: data, source };
}

function readTokenFile(path: string, source: string): string {
  try {
    return readFileSync(path, "utf8");
  } catch (error) {
    // Omit `path`, which is the token if `botToken` and `tokenFile` were swapped.
    throw createConfigError(source, [`the file cannot be read (${getErrorCode(error)})`]);
  }
}
