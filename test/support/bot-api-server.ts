import { EventEmitter, once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { onTestFinished } from "vitest";

export const BOT_TOKEN = "7000:AAsecret-of_the-bot";
export const BOT_USER = { id: 7000, is_bot: true, first_name: "Tide", username: "Tide_bot" };

export function throwApiError(error_code, description, parameters) {
  throw { error_code, description, parameters };
}

/** Validates a text as sendMessage does. There is no markup parser, so styles are accepted only as entities. */
export function validateText({ text = "", entities = [], parse_mode }) {
  if (parse_mode) throwApiError(400, "Bad Request: can't parse entities");
  if (!text.isWellFormed()) throwApiError(400, "Bad Request: text must be encoded in UTF-8");
  if (!text.trim()) throwApiError(400, "Bad Request: message text is empty");
  if (text.length > 4096) throwApiError(400, "Bad Request: message is too long");
  for (const { offset, length, url } of entities) {
    if (!(offset >= 0 && length > 0 && offset + length <= text.length))
      throwApiError(400, "Bad Request: can't parse entities: entity ends after the end of the text");
    if (![offset, offset + length].every((index) => text.slice(0, index).isWellFormed()))
      throwApiError(400, "Bad Request: can't parse entities: entity begins in a middle of a UTF-16 symbol");
    if (url && !URL.parse(url)?.hostname.includes("."))
      throwApiError(400, `Bad Request: entity URL '${url}' is invalid: Wrong HTTP URL`);
  }
  return { text: text.trim(), entities };
}

/** Starts a loopback mock of the parts of Telegram's Bot API that Tidemark uses, with their limits and errors. */
export async function startBotApi({ now = Date.now } = {}) {
  const callEvents = new EventEmitter().setMaxListeners(0);
  const limitedUntil = new Map();
  let [lastUpdateId, lastMessageId] = [500, 0];
  let endPoll = (_conflict) => {};
  const api = {
    apiRoot: "",
    calls: [],
    /** The updates that the bot has not confirmed. */
    updates: [],
    /** The bot's messages in all chats. */
    messages: [],
    blocked: new Set(),
    files: new Map(),
    /** Runs before each call, and may delay or reject it. */
    before: (_method, _body) => {},
    isDown: false,
    listTexts: (chat) => api.messages.filter(({ chat_id }) => chat_id === String(chat)).map(({ text }) => text),
    listCalls: (method) => api.calls.filter((call) => call.method === method),
    setRateLimit: (chat, seconds) => limitedUntil.set(String(chat), now() + seconds * 1000),
    /** Delivers a user's message, in a direct chat unless `fields` has a `chat`. */
    write(id, text, fields = {}) {
      const entities = [...(text ?? "").matchAll(/(?<=^|\s)@\w+/g)].map((match) => ({
        ...{ type: "mention", offset: match.index, length: match[0].length },
      }));
      const from = { id, is_bot: false, first_name: `User ${id}` };
      const message = { message_id: ++lastMessageId, from, chat: { id, type: "private" }, text, entities, ...fields };
      api.deliver(message);
      return message;
    },
    deliver(message) {
      api.updates.push({ update_id: ++lastUpdateId, message });
      endPoll();
    },
    async waitUntil(condition) {
      while (!condition()) await once(callEvents, "call");
    },
  };
  const findMessage = ({ chat_id, message_id }, verb) =>
    api.messages.find((message) => message.chat_id === String(chat_id) && message.message_id === message_id) ??
    throwApiError(400, `Bad Request: message to ${verb} not found`);
  const methods = {
    getMe: () => BOT_USER,
    async getUpdates({ offset = 0, timeout = 0 }) {
      endPoll({ error_code: 409, description: "Conflict: terminated by other getUpdates request" });
      api.updates = api.updates.filter(({ update_id }) => update_id >= offset);
      callEvents.emit("call");
      if (api.updates.length === 0)
        await new Promise((resolve, reject) => {
          endPoll = (conflict) => (conflict ? reject(conflict) : resolve());
          setTimeout(resolve, timeout * 1000).unref();
        });
      return api.updates.slice(0, 100);
    },
    sendMessage(body) {
      const { chat_id, message_thread_id: thread } = body;
      if (thread === 1) throwApiError(400, "Bad Request: message thread not found");
      api.messages.push({ message_id: ++lastMessageId, chat_id: String(chat_id), thread, ...validateText(body) });
      return api.messages.at(-1);
    },
    editMessageText(body) {
      const [message, content] = [findMessage(body, "edit"), validateText(body)];
      if (JSON.stringify(content) === JSON.stringify(validateText(message)))
        throwApiError(400, "Bad Request: message is not modified");
      return Object.assign(message, content);
    },
    deleteMessage: (body) => Boolean(api.messages.splice(api.messages.indexOf(findMessage(body, "delete")), 1)),
    sendChatAction: () => true,
    getFile: ({ file_id }) =>
      api.files.has(file_id) ? { file_id, file_path: file_id } : throwApiError(400, "Bad Request: file is too big"),
  };

  const server = createServer(async (request, response) => {
    if (api.isDown) return void request.socket.destroy();
    const [, isFile, token, method] = /^(\/file)?\/bot([^/]*)\/(.*)$/.exec(request.url) ?? [];
    try {
      if (token !== BOT_TOKEN) throwApiError(401, "Unauthorized");
      if (isFile) return void response.end(api.files.get(method));
      const body = await json(request);
      api.calls.push({ method, ...body });
      callEvents.emit("call");
      await api.before(method, body);
      if (api.blocked.has(Number(body.chat_id))) throwApiError(403, "Forbidden: bot was blocked by the user");
      const retry_after = Math.ceil((limitedUntil.get(String(body.chat_id)) - now()) / 1000);
      if (retry_after > 0) throwApiError(429, `Too Many Requests: retry after ${retry_after}`, { retry_after });
      const result = await (methods[method] ?? throwApiError(404, "Not Found"))(body);
      response.end(JSON.stringify({ ok: true, result }));
    } catch (error) {
      response.writeHead(error.error_code ?? 500).end(JSON.stringify({ ok: false, ...error }));
    }
    callEvents.emit("call");
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  api.apiRoot = `http://127.0.0.1:${server.address().port}`;
  return api;
}
