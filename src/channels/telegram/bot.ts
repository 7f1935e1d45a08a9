import { Api, GrammyError, HttpError, type RawApi } from "grammy";
import type { ResponseParameters } from "grammy/types";
import { getErrorCode } from "../../platform/error.ts";
import type { SendErrorFields } from "../../sessions/channel.ts";

/** Must exceed the long-poll timeout. */
const REQUEST_TIMEOUT_S = 40;

const HINT_BY_STATUS: Record<number, string> = {
  401: "Check channels.telegram.botToken against the token that @BotFather shows.",
  404: "Check channels.telegram.botToken and apiRoot.",
  409: "Another program is using this bot, by polling or through a webhook. Stop it, or give Tidemark its own bot.",
};

/** Has no `cause`, because the underlying errors quote the URL, which contains the token. */
export class TelegramError extends Error implements SendErrorFields {
  override readonly name = "TelegramError";
  /** Undefined if there was no response. */
  readonly status?: number;
  readonly retryAfterMs?: number;
  readonly isPermanent: boolean;
  /** The id of the supergroup that the chat has become. */
  readonly migratedChatId?: string;

  constructor(
    message: string,
    status?: number,
    { retry_after: retryAfterS, migrate_to_chat_id }: ResponseParameters = {},
  ) {
    super(message);
    this.status = status;
    this.retryAfterMs = retryAfterS && retryAfterS * 1000;
    this.migratedChatId = migrate_to_chat_id?.toString();
    // 403 is not permanent, because the user may unblock the bot.
    this.isPermanent = status === 400;
  }
}

/** Bot API client. Only this class holds the token, and its errors never contain it. */
export class Bot {
  readonly #api: Api;
  readonly #secret: string;
  readonly #fileBaseUrl: string;

  constructor(token: string, apiRoot: string) {
    this.#api = new Api(token, { apiRoot, timeoutSeconds: REQUEST_TIMEOUT_S });
    this.#secret = token.slice(token.indexOf(":") + 1);
    this.#fileBaseUrl = `${apiRoot}/file/bot${token}`;
  }

  async call<Name extends keyof RawApi>(
    method: Name,
    payload: Name extends "getMe" ? undefined : Parameters<RawApi[Name]>[0],
    signal: AbortSignal,
  ): Promise<Awaited<ReturnType<RawApi[Name]>>> {
    // grammY's types name a polyfill of AbortSignal, and a method without parameters takes the signal first.
    const apiMethod = this.#api.raw[method] as (...args: unknown[]) => ReturnType<RawApi[Name]>;
    try {
      return await (payload === undefined ? apiMethod(signal) : apiMethod(payload, signal));
    } catch (error) {
      if (!(error instanceof GrammyError)) throw createNetworkError(error instanceof HttpError ? error.error : error);
      const { error_code: status, description, parameters } = error;
      const reason = String(description).replaceAll(this.#secret, "…");
      const message = `Telegram refused ${method} (${status}: ${reason}). ${HINT_BY_STATUS[status] ?? ""}`;
      throw new TelegramError(message.trim(), status, parameters);
    }
  }

  /** Returns the file in base64. Telegram's download limit is 20 MB. */
  async downloadFile(fileId: string, callerSignal: AbortSignal): Promise<string> {
    const signal = AbortSignal.any([callerSignal, AbortSignal.timeout(REQUEST_TIMEOUT_S * 1000)]);
    const { file_path: path } = await this.call("getFile", { file_id: fileId }, signal);
    const throwNetworkError = (error: Error): never => {
      throw createNetworkError(error.cause);
    };
    const response = await fetch(`${this.#fileBaseUrl}/${path}`, { signal }).catch(throwNetworkError);
    const bytes = await response.arrayBuffer().catch(throwNetworkError);
    if (!response.ok) throw new TelegramError(`Telegram refused a download (${response.status}).`, response.status);
    return Buffer.from(bytes).toString("base64");
  }
}

function createNetworkError(cause: unknown): TelegramError {
  const code = getErrorCode(cause);
  return new TelegramError(`Telegram cannot be reached (${code && code !== "undefined" ? code : "no valid answer"}).`);
}
